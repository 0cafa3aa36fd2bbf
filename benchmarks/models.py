"""Whole models, beside the peers.

python -m benchmarks.models --device cpu --batches 1 8 minilm
python -m benchmarks.models --device cuda --half --batches 1 32 minilm
"""

import argparse
import copy
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

import onnxfuse
from benchmarks import cpu_engines, report, zoo
from benchmarks.gpu_timing import seconds_with_wait

Inputs = dict[str, torch.Tensor]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=zoo.MODELS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--half", action="store_true", help="export in float16")
    parser.add_argument("--legacy", action="store_true", help="use the TorchScript exporter")
    parser.add_argument("--engines", nargs="+", default=[], help="by default, all")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    return parser.parse_args()


def exported(name: str, arguments: argparse.Namespace) -> str:
    suffix = "-half" * arguments.half + "-legacy" * arguments.legacy
    path = arguments.output / f"{name}{suffix}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        zoo.export(name, path, not arguments.legacy, arguments.half)
    return str(path)


def check(engine: str, results: Any, expected: list[Any], half: bool) -> None:
    """Against PyTorch in float32, relative to the largest value."""
    for result, wanted in zip(results, expected, strict=True):
        error = (torch.from_dlpack(result) - wanted).abs().max() / wanted.abs().max()
        if not error <= (3e-2 if half else 1e-4):
            raise ValueError(f"{engine} is off by {error:.2g}")


def cpu_calls(path: str, module: torch.nn.Module, inputs: Inputs, threads: int) -> dict[str, Any]:
    """For each engine, a function that makes its call."""
    feeds = {name: tensor.numpy() for name, tensor in inputs.items()}
    makers = {
        name: lambda load=load: partial(load(path, threads), feeds)
        for name, load in cpu_engines.ENGINES.items()
        if name != "nxrt"
    }
    return makers | {"PyTorch": lambda: partial(module, *inputs.values())}


def gpu_calls(path: str, module: torch.nn.Module, feeds: Inputs) -> dict[str, Any]:
    def compiled() -> Any:
        torch.compiler.reset()
        return partial(
            torch.compile(module, mode="reduce-overhead", dynamic=False), *feeds.values()
        )

    return {
        "onnxfuse": lambda: partial(
            onnxfuse.Session(path, "cuda").run, None, feeds, stream=torch.cuda.current_stream()
        ),
        "PyTorch": lambda: partial(module, *feeds.values()),
        "torch.compile": compiled,
    }


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    torch.backends.cudnn.allow_tf32 = False
    times: report.Times = {}
    first_results: report.Times = {}
    for name in arguments.models:
        path, workload = exported(name, arguments), zoo.MODELS[name]()
        exact = workload.module.to(arguments.device)
        module = copy.deepcopy(exact).half() if arguments.half else exact
        # Rounded rotary frequencies make another model, which drifts away over a long input.
        exact = copy.deepcopy(module).float()
        for batch in arguments.batches:
            inputs = workload.inputs(batch, arguments.length)
            inputs = {key: x.to(arguments.device) for key, x in inputs.items()}
            expected = exact(*inputs.values())
            if arguments.half:
                inputs = {k: x.half() if x.is_floating_point() else x for k, x in inputs.items()}
            on_gpu = arguments.device == "cuda"
            makers = (
                gpu_calls(path, module, inputs)
                if on_gpu
                else cpu_calls(path, module, inputs, arguments.threads)
            )
            key = f"{name}, batch {batch}"
            calls = {}
            for engine in arguments.engines or makers:
                start = time.perf_counter()
                calls[engine] = makers[engine]()
                check(engine, calls[engine](), expected, arguments.half)
                first_results.setdefault(key, {})[engine] = time.perf_counter() - start
            times[key] = (
                {engine: seconds_with_wait(call) for engine, call in calls.items()}
                if on_gpu
                else cpu_engines.seconds_in_turns(calls, 1)
            )
            print(key, times[key], file=sys.stderr)

    print("\nA call, with the wait for its results:\n")
    report.print_times(times, "ms")
    if not arguments.engines or "onnxfuse" in arguments.engines:
        print()
        report.print_ratios(times)
    print("\nFrom opening the model to its first result:\n")
    report.print_times(first_results, "ms")
    report.write_json(
        arguments.output / f"models-{arguments.device}.json",
        {"seconds": times, "first_result_seconds": first_results},
    )


if __name__ == "__main__":
    main()
