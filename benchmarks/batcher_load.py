"""Single requests through a batcher, from Python. `batcher_load.cc` does the same from C++."""

import itertools
import threading
import time
from collections import deque
from functools import partial

import numpy as np

import onnxfuse
from benchmarks.cpu_engines import Feeds

LONE_CALLS = 400


def requests_per_second(
    batcher: onnxfuse.Batcher, requests: list[Feeds], in_flight: int, seconds: float
) -> float:
    """With a new request for each one that is answered."""
    waiting, sent = deque(), 0
    start = time.perf_counter()
    for feeds in itertools.cycle(requests):
        waiting.append(batcher.submit(None, feeds))
        sent += 1
        if len(waiting) == in_flight:
            waiting.popleft().result()
        if time.perf_counter() > start + seconds:
            break
    for future in waiting:
        future.result()
    return sent / (time.perf_counter() - start)


def latencies(
    batcher: onnxfuse.Batcher, requests: list[Feeds], rate: float, seconds: float
) -> np.ndarray:
    """Of Poisson arrivals, each from when it was due, so that a stalled sender hides nothing."""
    gaps = np.random.default_rng(0).exponential(1 / rate, max(int(rate * seconds), 1))
    ends, answered = np.zeros(len(gaps)), threading.Semaphore(0)

    def note(index: int, future) -> None:
        ends[index] = time.perf_counter() if future.exception() is None else np.inf
        answered.release()

    due = (time.perf_counter() + gaps.cumsum()).tolist()
    for index, moment in enumerate(due):
        if (early := moment - time.perf_counter()) > 0:
            time.sleep(early)
        batcher.submit(None, requests[index % len(requests)]).add_done_callback(
            partial(note, index)
        )
    for _ in due:
        answered.acquire()
    return ends - due


def lone_extra_seconds(session: onnxfuse.Session, batcher: onnxfuse.Batcher, feeds: Feeds) -> float:
    """The median difference from a direct run, in turns, for it is less than a machine's drift."""
    differences = []
    for _ in range(LONE_CALLS):
        start = time.perf_counter()
        session.run(None, feeds)
        middle = time.perf_counter()
        batcher.submit(None, feeds).result()
        differences.append((time.perf_counter() - middle) - (middle - start))
    return float(np.median(differences))


def measure(
    session: onnxfuse.Session, requests: list[Feeds], in_flight: int, seconds: float
) -> dict[str, float]:
    """Each load is applied twice, and the first time only warms its shapes."""
    with onnxfuse.Batcher(session, dict.fromkeys(requests[0], 0), max_queue=1 << 20) as batcher:
        for _ in range(2):
            rate = requests_per_second(batcher, requests, in_flight, seconds)
        for _ in range(2):
            bindings = session.stats()["bindings"]
            times = latencies(batcher, requests, rate / 2, seconds)
        return {
            "rate": rate,
            "median": float(np.median(times)),
            "p99": float(np.percentile(times, 99)),
            "bindings": session.stats()["bindings"] - bindings,
            "lone_extra": lone_extra_seconds(session, batcher, requests[0]),
        }
