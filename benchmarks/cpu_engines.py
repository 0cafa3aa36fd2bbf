"""The engines that run an ONNX model on the CPU, behind one interface."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import onnxfuse

Feeds = dict[str, Any]
Run = Callable[[Feeds], list[Any]]
Source = str | bytes  # A model's path, or its content.


def open_onnxfuse(model: Source, threads: int) -> Run:
    session = onnxfuse.Session(model, "cpu", threads)
    return lambda feeds: session.run(None, feeds)


def open_onnxruntime(model: Source, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def open_openvino(model: Source, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    # It would otherwise compute in bfloat16 wherever the processor can.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


def open_nxrt(model: Source, threads: int) -> Run:
    """It takes no thread count, so the process's affinity has to limit it."""
    import nxrt

    session = nxrt.InferenceSession(model)
    return lambda feeds: list(map(np.asarray, session.run(None, feeds)))


ENGINES: dict[str, Callable[[Source, int], Run]] = {
    "onnxfuse": open_onnxfuse,
    "ONNX Runtime": open_onnxruntime,
    "OpenVINO": open_openvino,
    "nxrt": open_nxrt,
}


def seconds_in_turns(calls: dict[str, Callable[[], object]], budget: float) -> dict[str, float]:
    """Each call's best of three turns, for a shared machine's speed drifts."""
    turns = [[seconds_per_call(call, budget / 3) for call in calls.values()] for _ in range(3)]
    return dict(zip(calls, np.min(turns, 0).tolist(), strict=True))


def seconds_per_call(call: Callable[[], object], budget: float = 0.4) -> float:
    """The median of five batches that fill `budget` seconds, or one call if that fills it."""
    time.sleep(0.1)  # The last engine's threads may still be spinning.
    for _ in range(2):
        start = time.perf_counter()
        call()
        if (once := time.perf_counter() - start) > budget:
            return once
    count = max(1, int(budget / 5 / once))
    batches = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(count):
            call()
        batches.append((time.perf_counter() - start) / count)
    return statistics.median(batches)
