"""Attention beside the peers: PyTorch's kernels on a GPU, and ONNX Runtime's on the CPU.

python -m benchmarks.attention --device cuda [--sets prompts masks decoding workspace]
python -m benchmarks.attention --device cpu
"""

import argparse

import numpy as np

import onnxfuse
from benchmarks import report
from benchmarks.attention_models import CAUSAL, WINDOW, Shape, model_of

SETS = ["prompts", "masks", "decoding", "workspace"]


def print_workspaces(device: str) -> None:
    rows = []
    for name, body in {"causal": CAUSAL, "window, from Range and comparisons": WINDOW}.items():
        sizes = []
        for length in (2048, 20480):
            shape = Shape(1, 4, length, 64)
            feeds = dict.fromkeys("qkv", np.zeros(shape.of_queries(), "float16"))
            session = onnxfuse.Session(model_of(body, shape, "float16"), "cpu")
            sizes.append(sum(stage.arena_bytes for stage in session.explain(feeds, device).stages))
        rows.append([name, *map(str, sizes)])
    report.print_table(["Workspace, bytes", "2,048", "20,480"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.sets:
        print()
        if name == "workspace":
            print_workspaces(arguments.device)
            continue
        if arguments.device == "cuda":
            from benchmarks import attention_gpu

            times = getattr(attention_gpu, name)()
        else:
            from benchmarks import attention_cpu

            times = getattr(attention_cpu, name)(arguments.threads)
        report.print_times(times, "µs" if arguments.device == "cuda" else "ms")
        print()
        report.print_ratios(times)


if __name__ == "__main__":
    main()
