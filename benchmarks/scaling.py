"""How the time to the first result grows with the size of a graph.

python -m benchmarks.scaling
"""

import time
from collections.abc import Callable

import numpy as np
import onnx

import onnxfuse
from benchmarks import report


def chain(*operators: str) -> Callable[[int], tuple[int, str]]:
    def make(nodes: int) -> tuple[int, str]:
        steps = (operators[i % len(operators)].format(f"x{i}") for i in range(nodes))
        body = " ".join(f"x{i + 1} = {step}" for i, step in enumerate(steps))
        return 1, f"{body} y = Identity(x{nodes})"

    return make


def wide(operator: str) -> Callable[[int], tuple[int, str]]:
    return lambda count: (count, f"y = {operator}({', '.join(f'x{i}' for i in range(count))})")


# Each gives its number of inputs and its nodes, for two sizes.
GRAPHS = {
    "A chain of pointwise nodes": (chain("Tanh({})", "Add({}, x0)"), (10_000, 100_000)),
    "A chain of products and softmaxes": (
        chain("MatMul({}, x0)", "Softmax({})"),
        (10_000, 100_000),
    ),
    "A chain of views": (chain("Transpose({})", "Flatten({})"), (10_000, 100_000)),
    "One Sum of many inputs": (wide("Sum"), (500, 5000)),
    "One Concat of many inputs": (wide("Concat<axis=0>"), (500, 5000)),
}


def seconds_to_first_result(inputs: int, body: str) -> float:
    feeds = {f"x{i}": np.eye(8, dtype=np.float32) for i in range(inputs)}
    ports = ", ".join(f"float[n,n] {name}" for name in feeds)
    text = f'<ir_version: 10, opset_import: ["" : 21]> g ({ports}) => (y) {{ {body} }}'
    model = onnx.parser.parse_model(text).SerializeToString()
    start = time.perf_counter()
    onnxfuse.Session(model, "cpu").run(None, feeds)
    return time.perf_counter() - start


if __name__ == "__main__":
    rows = []
    for name, (make, sizes) in GRAPHS.items():
        seconds = [seconds_to_first_result(*make(size)) for size in sizes]
        rows.append([name, *(f"{n:,}: {s:.2g} s" for n, s in zip(sizes, seconds, strict=True))])
    report.print_table(["Graph", "Smaller", "Ten times that"], rows)
