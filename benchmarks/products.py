"""Products and convolutions on a GPU, in float16, beside NVIDIA's libraries and the floor.

python -m benchmarks.products [bare epilogues few_rows int4 float8 convolutions depthwise]

Every call is replayed from a CUDA graph. The libraries run through the table's rows for them, so
each is followed by one fused pointwise kernel where it cannot take the epilogue itself.
"""

import argparse
import itertools
import math
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import onnxfuse
from benchmarks import product_models as models
from benchmarks import report
from benchmarks.gpu_timing import device_seconds, seconds_per_queued_call

# Weights that few rows read are cycled through this many bytes, so that none comes from the cache.
COLD_BYTES = 150 << 20

Call = Callable[[], Any]
Feeds = dict[str, Tensor]


def session_with(model: bytes, row: str = "") -> onnxfuse.Session:
    with mock.patch.dict(os.environ, ONNXFUSE_IMPLEMENTATIONS=row):
        return onnxfuse.Session(model, "cuda")


def call_of(sessions: list[onnxfuse.Session], feeds: Feeds) -> Call:
    """The sessions take turns."""
    for session in sessions:
        session.run(None, feeds)
    turns = itertools.cycle(sessions)
    return lambda: next(turns).run(None, feeds, stream=torch.cuda.current_stream())[0]


def random(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.half, device="cuda")


def measure(calls: dict[str, Call], count: int = 10) -> dict[str, float]:
    """Each call's better of two turns, for a hot GPU slows down."""
    first, *others = (torch.from_dlpack(call()) for call in calls.values())
    for other in others:
        torch.testing.assert_close(first, other, rtol=1e-2, atol=2e-2)
    turns = [{name: device_seconds(call, count) for name, call in calls.items()} for _ in range(2)]
    return {name: min(turn[name] for turn in turns) for name in calls}


@cache
def copy_rate() -> float:
    source, target = (torch.zeros(1 << 28, dtype=torch.half, device="cuda") for _ in range(2))
    return float(2 * source.nbytes / seconds_per_queued_call(lambda: target.copy_(source)))


def layers(name: str, body: str, sizes: list[tuple[int, int]]) -> report.Times:
    times = {}
    for depth, columns in sizes:
        model = models.dense(body, depth, columns)
        sessions = {"onnxfuse": session_with(model), "cuBLASLt": session_with(model, "cublaslt")}
        for rows in models.ROWS:
            feeds = {"x": random(rows, depth)}
            calls = {engine: call_of([session], feeds) for engine, session in sessions.items()}
            times[f"{name}{rows} x {depth} x {columns}"] = measure(calls)
    return times


def bare() -> report.Times:
    return layers("", models.BARE, models.LAYERS)


def epilogues() -> report.Times:
    widening = [(depth, columns) for depth, columns in models.LAYERS if columns == 4 * depth]
    return layers("GELU, ", models.GELU, widening) | layers("SwiGLU, ", models.SWIGLU, widening)


def cold_sessions(
    make: Callable[[int], bytes], size: float, row: str = ""
) -> list[onnxfuse.Session]:
    return [session_with(make(seed), row) for seed in range(math.ceil(COLD_BYTES / size))]


def few_rows() -> report.Times:
    times = {}
    for depth, columns in models.LARGE_WEIGHTS:
        make, size = cache(partial(models.dense, models.BARE, depth, columns)), 2 * depth * columns
        sessions = {
            "onnxfuse": cold_sessions(make, size),
            "cuBLASLt": cold_sessions(make, size, "cublaslt"),
        }
        for rows in (2, 8, 16, 32, 64):
            feeds = {"x": random(rows, depth)}
            calls = {engine: call_of(each, feeds) for engine, each in sessions.items()}
            floor = {"floor": size / copy_rate()}
            times[f"{rows} x {depth} x {columns}"] = measure(calls, 30) | floor
    return times


def int4() -> report.Times:
    times = {}
    for depth, columns in models.LARGE_WEIGHTS[2:]:
        size = depth * columns * (1 / 2 + 2 / 32)
        sessions = {
            "onnxfuse": cold_sessions(partial(models.quantized, depth, columns), size),
            "float16": cold_sessions(
                partial(models.dequantized, depth, columns), 2 * depth * columns
            ),
        }
        for rows in (1, 4, 8, 16, 32, 512, 4096):
            feeds = {"x": random(rows, depth)}
            calls = {engine: call_of(each, feeds) for engine, each in sessions.items()}
            floor = {"floor": size / copy_rate()} if rows <= 16 else {}
            times[f"{rows} x {depth} x {columns}"] = measure(calls, 30 if floor else 5) | floor
    return times


def float8() -> report.Times:
    """The rows arrive as codes, as they do from the epilogue of the layer before."""
    times = {}
    for rows, depth, columns in [(4096, 3072, 768), (4096, 768, 3072), (8192, 4096, 4096)]:
        narrow, wide = models.float8(depth, columns)
        codes = random(rows, depth).to(torch.float8_e4m3fn)
        times[f"{rows} x {depth} x {columns}"] = measure(
            {
                "onnxfuse": call_of([session_with(narrow)], {"x": codes}),
                "float16": call_of([session_with(wide)], {"x": codes.half()}),
            }
        )
    return times


def time_convolution(layer: models.Convolution, batch: int = 32) -> dict[str, float]:
    model, feeds = (
        models.convolution(layer),
        {"x": random(batch, *[layer.side] * 2, layer.channels)},
    )
    if layer.has_residual:
        feeds["r"] = random(batch, *[layer.side] * 2, layer.filters)
    rows = {"onnxfuse": "", "cuDNN": "cudnn"}
    return measure({name: call_of([session_with(model, row)], feeds) for name, row in rows.items()})


def convolutions() -> report.Times:
    """Those of ResNet-50, at batch 32."""
    each = {layer: time_convolution(layer) for layer in models.resnet50()}
    total = {
        engine: sum(layer.times * row[engine] for layer, row in each.items())
        for engine in ("onnxfuse", "cuDNN")
    }
    return {str(layer): row for layer, row in each.items()} | {"the network's total": total}


def depthwise() -> report.Times:
    times = {}
    for layer in models.DEPTHWISE:
        pixels = 32 * (layer.side**2 + (layer.side // layer.stride) ** 2)
        floor = {"floor": 2 * pixels * layer.channels / copy_rate()}
        times[str(layer)] = time_convolution(layer) | floor
    return times


SECTIONS = {
    section.__name__: section
    for section in (bare, epilogues, few_rows, int4, float8, convolutions, depthwise)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    for name in parser.parse_args().sections:
        times = SECTIONS[name]()
        print(f"\n{name}\n")
        report.print_times(times, "µs")
        print()
        report.print_ratios(times)


if __name__ == "__main__":
    main()
