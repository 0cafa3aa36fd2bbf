"""What the process goes through around a session: forks, signals, and limits on threads and memory.

Each scenario is a function that runs in a process of its own.
"""

import os
import pickle
import resource
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import onnxfuse
from support import provider
from support.models import assert_close, graph, noise, parse
from support.programs import in_own_process


def mapped_and_resident_bytes():
    return [int(pages) * 4096 for pages in Path("/proc/self/statm").read_text().split()[:2]]


def resident_bytes():
    return mapped_and_resident_bytes()[1]


def chain_of_products(layers, width):
    body = " ".join(f"m{i} = MatMul(x{i}, w)  x{i + 1} = Tanh(m{i})" for i in range(layers))
    text = f"g (float[n,{width}] x0) => (x{layers}) {{ {body} }}"
    return parse(text, initializers={"w": np.eye(width, dtype="f4")})


@in_own_process
def test_threads_that_cannot_start_are_done_without():
    session = onnxfuse.Session(chain_of_products(1, 256), "cpu", 256)
    x = noise((512, 256))
    resource.setrlimit(resource.RLIMIT_AS, (mapped_and_resident_bytes()[0] + (200 << 20),) * 2)
    assert_close(session.run(None, {"x0": x})[0], np.tanh(x))


@in_own_process
def test_a_child_forked_at_any_moment_can_run():
    session = onnxfuse.Session(chain_of_products(100, 8), "cpu", 2)
    done = threading.Event()

    def serve():
        while not done.is_set():
            for rows in range(1, 2000, 20):
                session.run(None, {"x0": np.ones((rows, 8), "f4")})

    server = threading.Thread(target=serve, daemon=True)
    server.start()
    for _ in range(40):
        time.sleep(0.003)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(int(session.run(None, {"x0": np.zeros((5000, 8), "f4")})[0].any()))
        assert os.waitpid(child, 0)[1] == 0
    done.set()
    server.join()


@pytest.mark.parametrize(
    ("device_name", "method"), [("cpu", "run"), ("cpu", "profile"), ("reference", "run")]
)
@in_own_process
def test_a_signal_stops_a_run_between_its_steps(device_name, method):
    width, rows = (512, 4096) if device_name == "cpu" else (32, 256)
    session = onnxfuse.Session(chain_of_products(600, width), device_name, 1)
    feeds = {"x0": np.ones((rows, width), "f4")}
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        session.profile(feeds) if method == "profile" else session.run(None, feeds)
    assert session.stats()["runs"] == 0
    assert session.run(None, {"x0": feeds["x0"][:1]})[0].shape == (1, width)


@in_own_process
def test_a_hosts_session_may_close_after_the_plugin_is_unregistered():
    with provider.registered():
        session = provider.open_session(chain_of_products(2, 4))
    litter = [bytes(size) for size in range(600, 100, -1)] + [
        bytearray(size) for size in range(600)
    ]
    del session
    assert onnxfuse.get_ep_stats()["groups_held"] == 0, len(litter)


@pytest.mark.parametrize("field", ["raw_data", "float_data"])
@in_own_process
def test_a_model_from_bytes_is_held_once(field):
    w, x = noise((2048, 4096)), noise((2, 2048))
    model = graph("y = MatMul(x, w)", {"x": x}, w=w)
    if field == "float_data":
        model.graph.initializer[0].ClearField("raw_data")
        model.graph.initializer[0].float_data.extend(w.ravel())
    before = resident_bytes()
    session = onnxfuse.Session(model, "cpu", 1)
    (y,) = session.run(None, {"x": x})
    assert resident_bytes() - before < 1.5 * w.nbytes
    assert_close(pickle.loads(pickle.dumps(session)).run(None, {"x": x})[0], y, ulps=0)
