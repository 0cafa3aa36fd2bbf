"""What the first result, and then each shape not seen before, cost on a GPU in float16.

python -m benchmarks.new_shapes minilm resnet50

The kernel cache starts empty, and the new shapes follow the first result without a pause.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import onnxfuse
from benchmarks import report, zoo

SHAPES = 300


def exported(name: str, folder: Path) -> Path:
    """With the sizes of images dynamic too."""
    path = folder / f"{name}-any-size.onnx"
    if not path.exists():
        workload = zoo.MODELS[name]()
        axes = dict(workload.dynamic_axes)
        has_images = "pixel_values" in axes
        if has_images:
            axes["pixel_values"] = {0: "batch", 2: "height", 3: "width"}
        folder.mkdir(parents=True, exist_ok=True)
        zoo.write(replace(workload, dynamic_axes=axes), path, dynamo=not has_images, half=True)
    return path


def milliseconds(session: onnxfuse.Session, shape: tuple[int, ...]) -> float:
    feeds = {port.name: np.ones(shape, port.dtype) for port in session.get_inputs()}
    start = time.perf_counter()
    session.run(None, feeds)
    return (time.perf_counter() - start) * 1e3


def measure(path: Path) -> list[Any]:
    start = time.perf_counter()
    session = onnxfuse.Session(path, "cuda")
    has_images = len(session.get_inputs()[0].shape or ()) == 4
    milliseconds(session, (1, 3, 224, 224) if has_images else (1, 128))
    first_result = time.perf_counter() - start
    compiled = session.stats()["compilations"]

    rng = np.random.default_rng(0)
    low, high = ([1, 3, 64, 64], [2, 4, 800, 800]) if has_images else ([1, 2], [33, 257])
    shapes = dict.fromkeys(map(tuple, rng.integers(low, high, (SHAPES, len(low))).tolist()))
    # A shape's second run records a graph, and its third replays that.
    runs = np.array([[milliseconds(session, shape) for _ in range(3)] for shape in shapes])
    extra = runs[:, 0] - runs[:, 2]
    figures = [first_result * 1e3, *np.percentile(extra, [50, 99, 100])]
    return [*(f"{x:.2f}" for x in figures), str(session.stats()["compilations"] - compiled)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=zoo.MODELS)
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC would else use the driver's cache.
    onnxfuse.Tensor(np.zeros(1), "cuda")  # CUDA's own initialisation is not ours to count.
    rows = []
    for name in arguments.models:
        path = exported(name, arguments.output)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            os.environ["ONNXFUSE_CACHE_DIR"] = folder
            rows.append([name, *measure(path)])
    header = ["ms", "first result", "new shape, median", "99%", "worst", "kernels waited for"]
    report.print_table(header, rows)


if __name__ == "__main__":
    main()
