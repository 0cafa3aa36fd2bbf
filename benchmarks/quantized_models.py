"""The zoo's models as ONNX Runtime's quantiser writes them.

python -m benchmarks.quantized_models [resnet50 ...] [--batches 1 8] [--device cuda]

On the CPU they run beside ONNX Runtime, and on a GPU beside their own float16 exports.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization

import onnxfuse
from benchmarks import cpu_engines, report, zoo
from benchmarks.gpu_timing import seconds_with_wait

STATIC = ("QDQ", "QOperator")
FORMS = {
    "resnet18": STATIC,
    "resnet50": STATIC,
    "mobilenet_v3_large": STATIC,
    "minilm": ("dynamic",),
    "bert_base": ("dynamic",),
}


def feeds_of(workload: zoo.Workload, batch: int) -> cpu_engines.Feeds:
    return {name: x.numpy() for name, x in workload.inputs(batch, 128).items()}


def quantized(name: str, form: str, workload: zoo.Workload, folder: Path) -> str:
    floats, path = folder / f"{name}-legacy.onnx", folder / f"{name}-{form}.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    if not floats.exists():
        zoo.write(workload, floats, dynamo=False, half=False)
    if not path.exists() and form == "dynamic":
        quantization.quantize_dynamic(floats, path, per_channel=True)
    elif not path.exists():
        samples = iter([feeds_of(workload, 8)])
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(
            floats, path, reader, quantization.QuantFormat[form], **options
        )
    return str(path)


def check(path: str, feeds: cpu_engines.Feeds, ours: Any, floats: Any) -> None:
    """A code that rounds the other way grows from layer to layer, so engines agree only roughly.

    The result must therefore be as near to the float model's as ONNX Runtime's exact one is.
    """
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    theirs = onnxruntime.InferenceSession(path, options).run(None, feeds)[0]
    if not np.linalg.norm(ours - floats) <= 1.25 * np.linalg.norm(theirs - floats):
        raise ValueError(f"the engines disagree on {path}")


def in_half(name: str, folder: Path) -> str:
    path = folder / f"{name}-half.onnx"
    if not path.exists():
        zoo.export(name, path, dynamo=True, half=True)
    return str(path)


def seconds_on_gpu(session: onnxfuse.Session, feeds: cpu_engines.Feeds) -> float:
    tensors = {
        port.name: torch.from_numpy(feeds[port.name].astype(port.dtype)).cuda()
        for port in session.get_inputs()
    }
    return seconds_with_wait(
        partial(session.run, None, tensors, stream=torch.cuda.current_stream())
    )


def measure(
    name: str, path: str, workload: zoo.Workload, batch: int, arguments: argparse.Namespace
) -> dict[str, float]:
    feeds = feeds_of(workload, batch)
    floats = workload.module(*workload.inputs(batch, 128).values())[0].numpy()
    ours = onnxfuse.Session(path, arguments.device, arguments.threads)
    check(path, feeds, ours.run(None, feeds)[0], floats)
    if arguments.device == "cuda":
        halves = onnxfuse.Session(in_half(name, arguments.output), "cuda")
        return {"onnxfuse": seconds_on_gpu(ours, feeds), "float16": seconds_on_gpu(halves, feeds)}
    theirs = cpu_engines.ENGINES["ONNX Runtime"](path, arguments.threads)
    calls = {"onnxfuse": partial(ours.run, None, feeds), "ONNX Runtime": partial(theirs, feeds)}
    return cpu_engines.seconds_in_turns(calls, 1.5)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=list(FORMS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    times: report.Times = {}
    for name in arguments.models:
        workload = zoo.MODELS[name]()
        for form in FORMS[name]:
            path = quantized(name, form, workload, arguments.output)
            for batch in arguments.batches:
                case = f"{name}, {form}, batch {batch}"
                times[case] = measure(name, path, workload, batch, arguments)
    report.print_times(times, "ms")
    report.print_ratios(times)


if __name__ == "__main__":
    main()
