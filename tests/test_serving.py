"""Caches, memory and concurrency, by counts and not by times."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnxfuse
from support import transformer
from support.models import assert_close, graph, noise

X = {"x": noise((64, 1000))}
NEGATE = graph("y = Neg(x)", X, dynamic=True)


def test_a_repeated_shape_is_a_cache_hit(device):
    session = device.session(NEGATE)
    for rows in (1, 2, 1, 2, 1):
        session.run(None, {"x": X["x"][:rows]})
    stats = session.stats()
    assert (stats["runs"], stats["traces"], stats["bindings"], stats["cache_hits"]) == (5, 1, 2, 3)


def test_caches_and_memory_are_bounded(device):
    session = device.session(transformer.model())
    shapes = [(8, 64), *np.random.default_rng(0).integers(1, (9, 65), (400, 2))]
    held = []
    for shape in shapes:
        onnxfuse.Session.run(session, None, transformer.feeds(*shape))
        held.append(session.stats()["bytes_held"])
    assert session.stats()["bindings"] > 256
    assert session.stats()["bindings_held"] <= 256 * session.stats()["traces"]
    assert max(held) <= 1.2 * held[0]
    session.release_memory()
    assert session.stats()["bytes_held"] == session.stats()["weight_bytes"]


@pytest.mark.parametrize("reader", ["y = Add(image, grid)", "y = MatMul(image, grid)"])
def test_folded_constants_go_with_their_plans(device, reader):
    """Each size of image has a plan of its own, in which the resized table is a constant."""
    body = f"""shape = Shape(image)  sizes = Cast<to=1>(shape)  scales = Div(sizes, base)
        grid = Resize<mode="linear">(table, "", scales)  {reader}"""
    constants = {"table": noise((128, 128)), "base": np.float32([128, 128])}
    session = device.session(graph(body, {"image": X["x"]}, dynamic=True, **constants))
    for side in range(140, 40, -1):
        onnxfuse.Session.run(session, None, {"image": np.zeros((side, side), "f4")})
    session.release_memory()
    stats = session.stats()
    assert (stats["traces"], stats["plans_held"]) == (100, 32)
    assert 32 * 41 * 41 * 4 < stats["weight_bytes"] < 32 * 80 * 80 * 4


def test_a_result_belongs_to_the_caller(device):
    session = device.session(graph("y = Neg(x)", X, "y, x, y"))
    first = session.run(None, X)
    for _ in range(3):
        session.run(None, {"x": 2 * X["x"]})
    del session
    assert not np.shares_memory(first[0], first[2])
    assert not np.shares_memory(first[1], X["x"])
    for y, expected in zip(first, [-X["x"], X["x"], -X["x"]], strict=True):
        assert_close(y, expected, ulps=0)


def test_threads_get_the_bits_of_a_serial_run(device):
    feeds = [transformer.feeds(1 + i % 5, 10 + 7 * i % 60, i) for i in range(40)]
    serial = device.session(transformer.model(), threads=1)
    expected = [serial.run(None, f)[0].tobytes() for f in feeds]
    shared = onnxfuse.Session(transformer.model(), serial.device)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda f: shared.run(None, f)[0].tobytes(), feeds * 5)) == expected * 5
    assert shared.stats()["traces"] == 1


def _run_in_child(inherited):
    for session in (onnxfuse.Session(NEGATE, "cpu", 2), inherited):
        assert_close(session.run(None, {"x": noise((900, 900))})[0], -noise((900, 900)), ulps=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_cpu_sessions():
    parent = onnxfuse.Session(NEGATE, "cpu", 2)
    parent.run(None, {"x": noise((900, 900))})
    child = multiprocessing.get_context("fork").Process(
        target=_run_in_child, args=(parent,), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_preallocated_output_is_filled_and_returned():
    out = np.empty_like(X["x"])
    assert onnxfuse.Session(NEGATE, "cpu").run(None, X, outputs={"y": out})[0] is out
    assert_close(out, -X["x"], ulps=0)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.zeros((64, 1000)), "must be float32"),
        (np.zeros((64, 999), np.float32), r"will be float32\[64,1000\]"),
        (np.zeros((1000, 64), np.float32).T, "contiguous"),
        (np.broadcast_to(np.float32(0), (64, 1000)), "cannot be written"),
        (X["x"], 'overlaps input "x"'),
    ],
)
def test_a_wrong_output_is_refused_and_left_alone(output, message):
    before = output.copy()
    with pytest.raises(onnxfuse.InputError, match=message):
        onnxfuse.Session(NEGATE, "cpu").run(None, X, outputs={"y": output})
    np.testing.assert_array_equal(output, before)
