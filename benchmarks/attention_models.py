"""The models and shapes of the attention benchmark."""

from typing import NamedTuple

import onnx

FULL = "y = Attention(q, k, v)"
CAUSAL = "y = Attention<is_causal=1>(q, k, v)"
FILLED = "y = Attention(q, k, v, , , , lengths)"

# These two are as an exporter writes them, with no thought for speed.
_MASKED = """kt = Transpose<perm=[0,1,3,2]>(k) raw = MatMul(q, kt)
    root = Constant<value_float=ROOT>() divisor = CastLike(root, q) x = Div(raw, divisor)
    low = Constant<value_float=-65504.0>()
    lowest = CastLike(low, q) none = CastLike(zero, q) bias = Where(visible, none, lowest)
    z = Add(x, bias) p = Softmax(z) y = MatMul(p, v)"""
_POSITIONS = """sizes = Shape<start=2, end=3>(k) length = Squeeze(sizes)
    zero = Constant<value_int=0>() one = Constant<value_int=1>() j = Range(zero, length, one)"""
WINDOW_KEYS = 512
WINDOW = f"""{_POSITIONS} last = Constant<value_ints=[-1]>() i = Unsqueeze(j, last) d = Sub(i, j)
    reach = Constant<value_int={WINDOW_KEYS}>() a = GreaterOrEqual(d, zero) b = Less(d, reach)
    visible = And(a, b) {_MASKED}"""
PADDED = f"""zero = Constant<value_int=0>() axes = Constant<value_ints=[1,2]>()
    m = Unsqueeze(mask, axes) visible = Cast<to=9>(m) {_MASKED}"""


class Shape(NamedTuple):
    batch: int
    heads: int
    keys: int
    size: int
    is_causal: bool = False
    group: int = 1
    queries: int | None = None  # By default, as many as keys.

    def of_queries(self) -> tuple[int, ...]:
        return self.batch, self.heads, self.queries or self.keys, self.size

    def of_keys(self) -> tuple[int, ...]:
        return self.batch, self.heads // self.group, self.keys, self.size

    def __str__(self) -> str:
        text = " x ".join(map(str, self[:4])) + ", causal" * self.is_causal
        return text + f", groups of {self.group}" * (self.group > 1)


def model_of(body: str, shape: Shape, dtype: str) -> bytes:
    kind = "float" if dtype == "float32" else dtype
    ports = [f"{kind}[b,{shape.heads},s,{shape.size}] q"]
    ports += [f"{kind}[b,{shape.heads // shape.group},t,{shape.size}] {name}" for name in "kv"]
    ports += ["int64[b] lengths"] * (body == FILLED) + ["int64[b,t] mask"] * (body == PADDED)
    return parsed(ports, body.replace("ROOT", str(shape.size**0.5)))


def parsed(ports: list[str], body: str, outputs: str = "y") -> bytes:
    head = '<ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]>'
    text = f"{head} g ({', '.join(ports)}) => ({outputs}) {{ {body} }}"
    return onnx.parser.parse_model(text).SerializeToString()
