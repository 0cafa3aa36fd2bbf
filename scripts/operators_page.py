"""Prints docs/operators.md, from the operator table."""

import onnxfuse

INTRODUCTION = """\
# Operators

Every operator here runs on the CPU and on the GPU. A model that needs any other is refused when it
is loaded, with each such node listed. `python scripts/operators_page.py` writes this page.

In a signature, `?` marks what is optional, `...` what repeats, and `none?` an input that must be
left out; `index` is int32 or int64, and `A` is any tensor or sequence. `U=@to|T` is the type that
attribute `to` names, or else `T`, and `#` is the type of the node's attribute. An attribute marked
`!` is required, and one that lists values takes only those.

*floats* are float16, bfloat16, float32 and float64; *signed* and *unsigned* are the integers of 8
to 64 bits; *narrow* are the float8, float6, float4, 4-bit and 2-bit types.

| Operator | Opsets | Signature | Types | Attributes |
|---|---|---|---|---|"""

GROUPS = {
    "floats": {"float16", "bfloat16", "float32", "float64"},
    "signed": {"int8", "int16", "int32", "int64"},
    "unsigned": {"uint8", "uint16", "uint32", "uint64"},
}


def describe_types(names: set[str]) -> str:
    words = [word for word, members in GROUPS.items() if members <= names]
    rest = names.difference(*(GROUPS[word] for word in words))
    if "int2" in rest:
        rest = rest & {"bool"} | {"narrow"}
    return ", ".join(words + sorted(rest))


def main() -> None:
    print(INTRODUCTION)
    for row in onnxfuse.operators():
        types = [
            f"{key}: {describe_types({t.name for t in value})}" for key, value in row.types.items()
        ]
        cells = [
            f"{row.domain}.{row.name}".lstrip("."),
            f"{row.first_opset} to {row.last_opset}",
            f"`{row.signature}`",
            "; ".join(types),
            row.attributes and f"`{row.attributes}`",
        ]
        print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|")


if __name__ == "__main__":
    main()
