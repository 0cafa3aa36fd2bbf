"""Checks that each folder of C++ includes only the folders above it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENGINE = {"core", "model", "ir", "ops", "compiler", "backend", "backend/cpu", "backend/cuda"}
BACKEND = {"core", "ir", "compiler", "backend"}

# Besides itself and the public API. A folder that is not listed counts as its parent.
MAY_INCLUDE = {
    "include/onnxfuse": set(),
    "src/platform": set(),
    "src/core": set(),
    "src/model": {"core"},
    "src/ir": {"core"},
    "src/ops": {"core", "model", "ir"},
    "src/compiler": {"core", "ir"},
    "src/backend": BACKEND,
    "src/backend/cpu": BACKEND,
    "src/backend/cuda": BACKEND,
    "src/runtime": ENGINE,
    "src/ort": ENGINE | {"runtime"},
    "src/cli": set(),
    "python/native": set(),
}


def violations(file: Path) -> list[str]:
    layer = next((str(folder) for folder in file.parents if str(folder) in MAY_INCLUDE), None)
    if layer is None:
        return [f"{file}: its folder is not among the layers"]
    allowed = MAY_INCLUDE[layer] | {"onnxfuse", layer.removeprefix("src/")}
    if "core" in allowed:
        allowed.add("platform")
    text = (ROOT / file).read_text(encoding="utf-8")
    folders = re.findall(r'^#include "(.+)/[^/]+"', text, re.MULTILINE)
    return [f"{file}: {layer} may not include {name}" for name in folders if name not in allowed]


if __name__ == "__main__":
    files = [
        file.relative_to(ROOT)
        for top in ("include", "src", "python")
        for file in sorted((ROOT / top).rglob("*"))
        if file.suffix in (".h", ".cc")
    ]
    sys.exit("\n".join(line for file in files for line in violations(file)) or None)
