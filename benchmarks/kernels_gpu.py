"""One memory-bound workload on a GPU."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import onnxfuse
from benchmarks.gpu_timing import device_seconds, seconds_per_queued_call, synchronize
from benchmarks.workloads import Shape, Workload

Call = Callable[[], Any]
Feeds = dict[str, torch.Tensor]

# Below this, a call takes longer on the host than on the device, so it is timed in a CUDA graph.
SMALL_BYTES = 200 << 20


def _random(shape: Shape, dtype: str, layout: str) -> torch.Tensor:
    def dense(sizes: Shape) -> torch.Tensor:
        if "float" in dtype:
            return torch.randn(sizes, dtype=getattr(torch, dtype), device="cuda")
        return torch.randint(100, sizes, dtype=getattr(torch, dtype), device="cuda")

    if layout == "unaligned":
        return dense((math.prod(shape) + 1,))[1:].view(shape)
    if layout == "stepped" and len(shape) > 1:
        return dense((2 * shape[0], *shape[1:]))[::2]
    if layout == "transposed":
        return dense(shape[::-1]).permute(*reversed(range(len(shape))))
    return dense(shape)


def _check(engine: str, result: torch.Tensor, expected: torch.Tensor) -> None:
    if not result.is_floating_point():
        is_right = torch.equal(result, expected.to(result.dtype))
    else:
        # The peers round after every operator.
        tolerance = max((2 if engine == "onnxfuse" else 8) * torch.finfo(result.dtype).eps, 1e-4)
        typical = expected.square().mean().sqrt().item()
        is_right = torch.allclose(
            result.double(), expected.double(), tolerance, tolerance * typical
        )
    if not is_right:
        raise ValueError(f"{engine} gave a wrong result")


def _onnxfuse(workload: Workload, feeds: Feeds) -> Call:
    session = onnxfuse.Session(workload.onnx(), "cuda")
    return lambda: session.run(None, feeds, stream=torch.cuda.current_stream())[0]


def _pytorch(workload: Workload, feeds: Feeds) -> Call:
    return partial(workload.expression, torch, *feeds.values())


def _compiled(workload: Workload, feeds: Feeds) -> Call:
    torch.compiler.reset()
    return partial(torch.compile(workload.expression, dynamic=False), torch, *feeds.values())


def _xla(workload: Workload, feeds: Feeds) -> Call:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    arrays = [jax.dlpack.from_dlpack(x) for x in feeds.values()]
    return partial(jax.jit(partial(workload.expression, jax.numpy)), *arrays)


ENGINES = {"onnxfuse": _onnxfuse, "PyTorch": _pytorch, "torch.compile": _compiled, "XLA": _xla}


class GpuBench:
    def __init__(self, engines: list[str]) -> None:
        self.engines = engines or list(ENGINES)
        source = torch.randn(1 << 27, device="cuda")
        copy = partial(torch.empty_like(source).copy_, source)
        self.copy_rate = 2 * source.nbytes / seconds_per_queued_call(copy)

    def measure(self, workload: Workload) -> dict[str, float]:
        torch.manual_seed(0)
        feeds = {
            name: _random(shape, workload.dtype, workload.layout if name == "x" else "dense")
            for name, shape in workload.shapes.items()
        }
        exact = [x.double() if x.is_floating_point() else x for x in feeds.values()]
        expected = workload.expression(torch, *exact)
        del exact

        times = {}
        for engine in self.engines:
            call = ENGINES[engine](workload, feeds)
            result = torch.from_dlpack(call())
            _check(engine, result, expected)
            size = result.nbytes + sum(x.nbytes for x in feeds.values())
            del result
            times.setdefault("floor", size / self.copy_rate)
            if times["floor"] * self.copy_rate >= SMALL_BYTES:
                wait = (lambda array: array.block_until_ready()) if engine == "XLA" else synchronize
                times[engine] = seconds_per_queued_call(call, wait)
            elif engine != "XLA":  # Which runs on a stream of its own, and cannot be captured.
                times[engine] = device_seconds(call, 20)
        return times
