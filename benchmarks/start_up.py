"""What a server meets: start-up, new shapes, and the fixed cost of a call.

python -m benchmarks.start_up minilm.onnx --device cuda
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime

import onnxfuse
from benchmarks.cpu_engines import ENGINES, Feeds, seconds_per_call

ONE_NODE = '<ir_version: 10, opset_import: ["" : 20]> g (float[4] x) => (float[4] y) { y = Neg(x) }'


def milliseconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def token_feeds(names: list[str], batch: int, length: int) -> Feeds:
    return {name: np.ones((batch, length), np.int64) for name in names}


def start_up(model: str, device: str, threads: int, feeds: Feeds) -> None:
    if device == "cpu":
        for engine in ("onnxfuse", "ONNX Runtime"):
            times = [
                milliseconds(lambda e=engine: ENGINES[e](model, threads)(feeds)) for _ in range(5)
            ]
            print(f"to the first result, {engine}: {statistics.median(times):.0f} ms")
        return
    onnxfuse.Tensor(np.zeros(1), device)  # CUDA's own initialisation is not ours to count.
    for cache in ("cold", "cached"):
        elapsed = milliseconds(lambda: onnxfuse.Session(model, device).run(None, feeds))
        print(f"to the first result, {cache}: {elapsed:.0f} ms")


def new_shapes(session: onnxfuse.Session, names: list[str], most: tuple[int, int]) -> None:
    shapes = [(b, n) for b in range(1, most[0] + 1) for n in range(1, most[1] + 1)]
    extra, compiling = [], 0
    for batch, length in np.random.default_rng(0).permutation(shapes)[:1000]:
        call = partial(session.run, None, token_feeds(names, batch, length))
        compilations = session.stats()["compilations"]
        first, _, repeated = (milliseconds(call) for _ in range(3))
        extra.append(first - repeated)
        compiling += session.stats()["compilations"] > compilations
    print(
        f"{len(extra)} new shapes: {session.stats()['traces']} traces, {compiling} calls compiled, "
        f"median {statistics.median(extra):.2f} ms more than a repeated shape"
    )


def through_the_plugin(model: str, device: str, threads: int, feeds: Feeds) -> None:
    onnxruntime.register_execution_provider_library("onnxfuse", onnxfuse.get_library_path())
    session = onnxfuse.Session(model, device, threads)
    ours = [d for d in onnxruntime.get_ep_devices() if d.ep_name == onnxfuse.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(
        [d for d in ours if d.ep_metadata["device"] == session.device], {"threads": str(threads)}
    )
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    calls = [
        partial(s.run, None, feeds) for s in (session, onnxruntime.InferenceSession(model, options))
    ]
    # In turns, for the difference is smaller than a machine's drift.
    rounds = [[seconds_per_call(call, 0.1) for call in calls] for _ in range(9)]
    alone, hosted = np.median(rounds, 0) * 1e3
    print(f"a call: {alone:.3f} ms standalone, {hosted:.3f} ms through ONNX Runtime")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", help="one whose inputs are all int64[batch, length]")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--largest", type=int, nargs=2, default=(8, 128), metavar=("BATCH", "LENGTH")
    )
    arguments = parser.parse_args()
    names = [info.name for info in onnxfuse.Session(arguments.model, "cpu").get_inputs()]

    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC would else use the driver's cache.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONNXFUSE_CACHE_DIR"] = f"{folder}/start"
        start_up(arguments.model, arguments.device, arguments.threads, token_feeds(names, 1, 128))
        os.environ["ONNXFUSE_CACHE_DIR"] = f"{folder}/shapes"
        new_shapes(
            onnxfuse.Session(arguments.model, arguments.device, arguments.threads),
            names,
            arguments.largest,
        )

    through_the_plugin(
        arguments.model, arguments.device, arguments.threads, token_feeds(names, 1, 128)
    )

    one_node = onnx.parser.parse_model(ONE_NODE).SerializeToString()
    for engine in ("onnxfuse", "ONNX Runtime"):
        call = partial(ENGINES[engine](one_node, 1), {"x": np.ones(4, np.float32)})
        print(f"one node on the CPU, {engine}: {seconds_per_call(call) * 1e6:.2f} µs")


if __name__ == "__main__":
    main()
