"""Checks that each folder of C++ includes only the folders above it, and that none is crowded."""

import re
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Top first. A folder's own files follow its parts, which they put together.
ORDER = """
    platform core report model ir ops
    compiler/plan compiler/passes compiler/attention compiler/padding compiler/memory
    compiler/fusion compiler
    backend
    backend/cpu/simd backend/cpu/jit backend/cpu/tile backend/cpu/gemm backend/cpu/conv
    backend/cpu/attention backend/cpu
    backend/cuda/driver backend/cuda/runtime backend/cuda/codegen backend/cuda/gemm
    backend/cuda/conv backend/cuda/libraries backend/cuda/attention backend/cuda
    runtime/script runtime/trace runtime/session
    serving c_api ort
""".split()  # noqa: SIM905 - the lines are the groups

# What a folder, with its parts, must not know although it stands above.
HIDDEN = {
    "ir": ("model",),
    "compiler": ("model", "ops"),
    "backend": ("model", "ops"),
    "backend/cuda": ("backend/cpu",),
}

# These see only themselves and the public API.
OUTSIDE = ["include/onnxfuse", "src/cli", "python/native"]

# A header and its source count as one.
MOST_MODULES = 20
FLAT = ["src/ops"]  # A file for each family of operators.


def layer_of(file: Path) -> str | None:
    """A folder that is not listed counts as its parent."""
    return next((str(folder) for folder in file.parents if str(folder) in ORDER), None)


def may_include(file: Path, header: Path) -> bool:
    if header.parts[0] == "onnxfuse":
        return True
    if str(file.parent) in OUTSIDE:
        return str(header.parent) in (".", file.parent.name)
    own, other = layer_of(file.relative_to("src")), layer_of(header)
    if own is None or other is None:
        return False
    hidden = [name for top, names in HIDDEN.items() if own.startswith(top) for name in names]
    is_generated = not (ROOT / "src" / header).exists()
    is_above = is_generated or ORDER.index(other) <= ORDER.index(own)
    return is_above and not other.startswith(tuple(hidden))


def violations(file: Path) -> list[str]:
    text = (ROOT / file).read_text(encoding="utf-8")
    headers = map(Path, re.findall(r'^#include "(.+)"', text, re.MULTILINE))
    return [f"{file} may not include {each}" for each in headers if not may_include(file, each)]


def crowded(files: list[Path]) -> list[str]:
    modules = Counter(str(stem.parent) for stem in {file.with_suffix("") for file in files})
    return [
        f"{folder} has {count} modules; divide it"
        for folder, count in modules.items()
        if count > MOST_MODULES and folder not in FLAT
    ]


if __name__ == "__main__":
    files = [
        file.relative_to(ROOT)
        for top in ("include", "src", "python")
        for file in sorted((ROOT / top).rglob("*"))
        if file.suffix in (".h", ".cc")
    ]
    problems = [line for file in files for line in violations(file)] + crowded(files)
    sys.exit("\n".join(problems) or None)
