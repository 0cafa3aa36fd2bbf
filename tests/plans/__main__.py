import argparse
import hashlib
import os
import re
from pathlib import Path

import onnxfuse
import plans
from plans.models import MODELS

# The CPU's tiles follow its vectors and threads, which must not differ from machine to machine.
INSTRUCTION_SET, THREADS = "AVX2", 2


def digest(source):
    """Of what a compiler sees: comments and white space do not count."""
    tokens = re.sub(r"//.*|\s", "", source)
    return hashlib.sha256(tokens.encode()).hexdigest()[:16]


def plan_of(model, feeds):
    session = onnxfuse.Session(model, "cpu", THREADS)
    on_cpu, on_gpu = (session.explain(feeds, target) for target in ("cpu", "sm_90"))
    sources = [
        f"{number:5}  {digest(source)}\n"
        for number, step in enumerate(on_gpu.steps, 1)
        for source in dict.fromkeys(step.sources)
    ]
    return f"# cpu\n{on_cpu}\n# sm_90\n{on_gpu}\n# CUDA source\n{''.join(sources)}"


def main():
    parser = argparse.ArgumentParser(description=plans.__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(plans.__file__).parent)
    folder = parser.parse_args().folder
    os.environ["ONNXFUSE_SIMD"] = INSTRUCTION_SET
    os.environ["ONNXFUSE_IMPLEMENTATIONS"] = "simd_bytes,simd_byte_images"  # Even with AVX-VNNI.
    for stale in folder.glob("*.txt"):
        stale.unlink()
    for name, make in MODELS.items():
        (folder / f"{name}.txt").write_text(plan_of(*make()), encoding="utf-8")


if __name__ == "__main__":
    main()
