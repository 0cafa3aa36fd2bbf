import _thread
import signal
import threading

import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, i64, noise, parse


def test_a_condition_on_data_flips_between_cached_stages(device):
    session = device.session(
        parse("""g (float[n] x) => (y) <float zero = {0}> {
            total = ReduceSum<keepdims=0>(x)
            positive = Greater(total, zero)
            chosen = If(positive) <then_branch = t () => (a) { a = Exp(x) },
                                   else_branch = e () => (b) { b = Concat<axis=0>(x, x) }>
            y = Add(chosen, total)
        }""")
    )
    for seed in range(12):
        x = noise(3 + seed, seed=seed)
        expected = (np.exp(x) if x.sum() > 0 else np.tile(x, 2)) + x.sum()
        assert_close(session.run(None, {"x": x})[0], expected, atol=1e-5)
    assert session.stats()["traces"] == 3
    first, _ = session.explain({"x": x}).stages
    assert first.ending == 'node "chosen" (If) needs a value that is computed from data'


def test_a_condition_on_shapes_is_a_guard_and_the_dead_branch_is_never_evaluated(device):
    session = device.session(
        parse("""g (float[n] x) => (y) <int64 four = {4}, int64[2] square = {2, 2}> {
            n = Size(x)
            fits = Equal(n, four)
            y = If(fits) <then_branch = t () => (a) { a = Reshape(x, square) },
                          else_branch = e () => (b) { b = Neg(x) }>
        }""")
    )
    for size in (3, 4, 5):
        feeds = {"x": noise(size)}
        assert_close(
            session.run(None, feeds)[0], feeds["x"].reshape(2, 2) if size == 4 else -feeds["x"], 0
        )
        assert len(session.explain(feeds).stages) == 1


COUNTED = """g (int64 trips, float[3] x, float[3] step) => (last, all) {
    last, all = Loop(trips, , x)
    <body = b (int64 i, bool go, float[3] s) => (go, next, float[3] seen) {
        f = Cast<to=1>(i)
        moved = Mul(step, f)
        next = Add(s, moved)
        seen = Neg(next)
    }>
}"""


def test_a_counted_loop_is_traced_once(device):
    session = device.session(parse(COUNTED))
    x, step = np.float32([1, 2, 3]), np.float32([1, -1, 0])
    for trips in (1, 2, 7, 7, 300, 0, 5000):
        last, stacked = session.run(None, {"trips": np.int64(trips), "x": x, "step": step})
        states = x + np.outer(np.cumsum(np.arange(trips)), step)
        assert_close(stacked, -states, ulps=0)
        assert_close(last, states[-1] if trips else x, ulps=0)
        if trips == 300:
            assert session.stats()["traces"] == 1


def test_a_loop_that_decides_from_data_and_grows_its_state(device):
    session = device.session(
        parse("""g (float[1] x, float limit) => (y) <bool yes = {1}> {
            y = Loop(, yes, x) <body = b (int64 i, bool go, float[n] s) => (more, next) {
                total = ReduceSum(s)
                next = Concat<axis=0>(s, total)
                more = Less(total, limit)
            }>
        }""")
    )
    for doublings in (20, 3, 25):
        (y,) = session.run(None, {"x": np.float32([1]), "limit": np.float32(2**doublings)})
        assert_close(y, np.array([1, *(2.0 ** np.arange(doublings + 1))]), ulps=0)
    assert session.stats()["traces"] <= 5


def test_a_scan_along_other_axes_and_backwards(device):
    model = parse("""g (float[2] start, float[2,n] x) => (total, sums) {
        total, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] s, float[2] item) => (next, copy) {
                next = Add(s, item) copy = Identity(next) }>
    }""")
    x = noise((2, 9))
    total, sums = device.run(model, {"start": np.zeros(2, np.float32), "x": x})
    assert_close(total, x.sum(1), atol=1e-6)
    assert_close(sums, np.cumsum(x[:, ::-1], 1)[:, ::-1], atol=1e-6)


def test_a_shape_computed_from_data_enters_the_next_stage_as_a_size(device):
    session = device.session(
        parse("""g (float[n] x) => (y) <int64[1] zero = {0}> {
            best = ArgMax(x)
            head = Slice(x, zero, best)
            y = Exp(head)
        }""")
    )
    for seed in range(10):
        x = noise(50, seed=seed)
        assert_close(session.run(None, {"x": x})[0], np.exp(x[: x.argmax()].astype(float)))
    assert session.stats()["traces"] == 2


def test_sequences_and_optionals_come_and_go(device):
    session = device.session(
        parse("""g (seq(float[n]) items, optional(float[1]) extra) => (y) {
            has = OptionalHasElement(extra)
            y = If(has) <then_branch = t () => (a) {
                e = OptionalGetElement(extra) a = SequenceInsert(items, e) },
                         else_branch = f () => (b) { b = SequenceErase(items) }>
        }""")
    )
    items = [noise(2), noise(5)]
    assert [y.size for y in session.run(None, {"items": items, "extra": noise(1)})[0]] == [2, 5, 1]
    (only,) = session.run(None, {"items": items})[0]
    assert_close(only, items[0], ulps=0)


def test_ctrl_c_interrupts_a_long_loop(device, request):
    # A shell starts its background jobs with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    session = onnxfuse.Session(parse(COUNTED), device.session(parse(COUNTED)).device)
    feeds = {"x": noise(3), "step": noise(3)}
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(["last"], feeds | {"trips": i64(2**62)[0]})
    assert_close(session.run(["last"], feeds | {"trips": np.int64(1)})[0], feeds["x"], ulps=0)
