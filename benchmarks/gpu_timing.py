"""Timing on a GPU."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch


def synchronize(_result: object = None) -> None:
    torch.cuda.synchronize()


def seconds_per_queued_call(
    call: Callable[[], Any], wait: Callable[[Any], object] = synchronize, count: int = 40
) -> float:
    """The median of five batches, each of which is waited for once."""
    batches = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        batches.append((time.perf_counter() - start) / count)
    return statistics.median(batches[1:])


def device_seconds(call: Callable[[], Any], count: int = 100) -> float:
    """With no time on the host: the calls are replayed from one CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    call()
    with torch.cuda.graph(graph):
        for _ in range(count):
            call()
    return seconds_per_queued_call(graph.replay, count=5) / count


def seconds_with_wait(call: Callable[[], Any], count: int = 50) -> float:
    """The median latency, from the call until its results are ready."""
    latencies = []
    for _ in range(count + 5):
        start = time.perf_counter()
        call()
        synchronize()
        latencies.append(time.perf_counter() - start)
    return statistics.median(latencies[5:])
