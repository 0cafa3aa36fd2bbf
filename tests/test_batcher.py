"""Batches are made certain by holding the batcher up with a request that runs until it is told."""

import asyncio
import concurrent.futures
import contextlib
import gc
import os
import signal
import threading
import time

import numpy as np
import pytest

import onnxfuse
from support import transformer
from support.models import assert_close, i64, noise, parse
from support.programs import in_own_process

PAD = {"ids": 0, "mask": 0}

# `hold` is no part of any row. Its loop never ends if it is true.
HELD = """g ({inputs}, bool hold) => ({outputs}, float held) {{
    {body}
    one = Constant<value_float=1.0>()
    held = Loop("", hold, one) <body = trip (int64 i, bool c, float a) => (bool d, float b) {{
        d = Identity(c)  b = Neg(a) }}> }}"""
GO, HOLD = {"hold": np.array(False)}, {"hold": np.array(True)}


def holdable(inputs, outputs, body, **initializers):
    return parse(HELD.format(inputs=inputs, outputs=outputs, body=body), initializers=initializers)


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@contextlib.contextmanager
def held_up(batcher, session, feeds):
    """Keeps every runner busy, so that the requests of the scope wait together."""
    blockers = []
    for _ in range(1 if session.device == "cpu" else 2):
        blockers.append(batcher.submit(["held"], feeds | HOLD))
        wait_until(lambda: batcher.stats()["waiting"] == 0)
    try:
        yield
    finally:
        for blocker in blockers:
            blocker.cancel()


def together(session, requests, output_names=("y",), **options):
    """The futures of requests that all waited at once, and the batcher's counters."""
    with onnxfuse.Batcher(session, **options) as batcher, held_up(batcher, session, requests[0]):
        futures = [batcher.submit(list(output_names), feeds | GO) for feeds in requests]
    return futures, batcher.stats()


def assert_as_alone(session, requests, futures, output_names=("y",), atol=1e-5):
    for feeds, future in zip(requests, futures, strict=True):
        expected = onnxfuse.Session.run(session, list(output_names), feeds | GO)
        for actual, wanted in zip(future.result(), expected, strict=True):
            assert actual.dtype == wanted.dtype
            assert_close(actual, wanted, atol=atol)


def encoder():
    model = transformer.model()
    held = holdable("float unused", "float none", "none = Identity(unused)").graph
    model.graph.input.append(held.input[1])
    model.graph.node.extend(held.node[1:])
    for node in model.graph.node[-2:]:
        for names in (node.input, node.output):
            names[:] = ["unit" if name == "one" else name for name in names]
    return model


def sentences(lengths, rows=1):
    rng = np.random.default_rng(0)
    return [
        {"ids": rng.integers(0, 50, (rows, n)), "mask": np.ones((rows, n), np.int64)}
        for n in lengths
    ]


def lookup():
    table = noise((50, 3))
    return holdable("int64[b,n] ids", "y", "y = Gather(table, ids)", table=table)


def lookups(*lengths):
    return [{"ids": feeds["ids"]} for feeds in sentences(lengths)]


@pytest.mark.parametrize("round_sizes", [False, True])
def test_waiting_requests_run_as_one_and_get_their_own_results(device, round_sizes):
    session = device.session(encoder())
    requests = sentences([7, 3, 12, 1, 9]) + sentences([5, 11], rows=3)
    futures, stats = together(session, requests, ["y", "x"], pad=PAD, round_sizes=round_sizes)
    assert (stats["batches"], stats["largest_batch"], stats["answered"]) == (1, 7, 7)
    assert_as_alone(session, requests, futures, ["y", "x"])


def test_results_are_cut_to_sizes_that_the_model_computes(device):
    body = "y = MaxPool<kernel_shape=[2, 2], strides=[2, 3], ceil_mode=1>(x)"
    session = device.session(holdable("float[b,2,h,w] x", "y", body))
    requests = [{"x": noise((1, 2, h, w), seed=h)} for h, w in [(5, 4), (2, 7), (6, 5)]]
    futures, stats = together(session, requests, pad={"x": -np.inf})
    assert stats["largest_batch"] == 3
    assert_as_alone(session, requests, futures)


def test_a_model_that_looks_at_its_data_is_cut_as_it_declares():
    body = """top = ReduceMax<keepdims=0>(x)  any = Greater(top, low)
        y = If(any) <then_branch = t () => (a) { a = Neg(x) },
                     else_branch = e () => (b) { b = Abs(x) }>"""
    requests = [{"x": noise((1, n))} for n in (3, 5, 4)]
    for declared, largest in [("float[b,n] y", 3), ("float[b,?] y", 1)]:
        model = holdable("float[b,n] x", declared, body, low=np.float32(-99))
        session = onnxfuse.Session(model, "cpu")
        futures, stats = together(session, requests, pad={"x": 0})
        assert stats["largest_batch"] == largest
        assert_as_alone(session, requests, futures)


@pytest.mark.parametrize(
    "body", ["y = ReduceSum<keepdims=0>(x)", "y = ReduceSum(x, first)", "y = Transpose(x)"]
)
def test_results_without_rows_make_requests_run_alone(body):
    session = onnxfuse.Session(holdable("float[b,1] x", "y", body, first=i64(0)), "cpu")
    requests = [{"x": noise((1, 1), seed=seed)} for seed in range(4)]
    futures, stats = together(session, requests)
    assert stats["largest_batch"] == 1
    assert_as_alone(session, requests, futures)


def test_requests_join_only_if_all_that_is_not_padded_agrees():
    session = onnxfuse.Session(holdable("float[b,n] x, float k", "y", "y = Mul(x, k)"), "cpu")
    forms = [(3, 2), (4, 2), (3, 5)] * 3
    requests = [{"x": noise((1, n), seed=i), "k": np.float32(k)} for i, (n, k) in enumerate(forms)]
    futures, stats = together(session, requests)
    assert (stats["batches"], stats["largest_batch"]) == (3, 3)
    assert_as_alone(session, requests, futures)


@pytest.mark.parametrize(
    ("lengths", "bounds", "batches", "largest"),
    [
        ([4] * 10, {"max_batch": 4}, 3, 4),
        ([4] * 10, {"max_positions": 20}, 2, 5),
        ([4, 30, 4], {"max_positions": 20}, 2, 2),
        ([500, 4, 490, 5, 6], {}, 2, 3),
    ],
)
def test_a_batch_is_bounded_and_mostly_not_padding(lengths, bounds, batches, largest):
    session, requests = onnxfuse.Session(lookup(), "cpu"), lookups(*lengths)
    futures, stats = together(session, requests, pad={"ids": 0}, **bounds)
    assert (stats["batches"], stats["largest_batch"]) == (batches, largest)
    assert_as_alone(session, requests, futures)


def test_rounded_sizes_repeat_and_stay_within_what_the_model_took(device):
    session = onnxfuse.Session(encoder(), device.session(encoder()).device)
    requests = sentences([500, *range(400, 500, 7), *range(1, 17)])
    with onnxfuse.Batcher(session, PAD, round_sizes=True) as batcher:
        futures = [batcher.submit(["y"], feeds | GO) for feeds in requests[:1]]
        for feeds in requests[1:]:
            futures[-1].result()
            futures.append(batcher.submit(["y"], feeds | GO))
    assert session.stats()["bindings"] == 2
    assert_as_alone(session, requests, futures)


BAD = [
    ({"ids": np.array([[1, 50, 2]])}, "index 50 is out of range"),
    ({"ids": np.ones((1, 3), "f4")}, "convert it to int64"),
    ({"ids": np.ones(3, "i8")}, "rank 2, not 1"),
    ({"idz": np.ones((1, 3), "i8")}, 'no input "idz"'),
    ({}, '"ids" is missing'),
    ({"ids": np.array([["a"]])}, "not a number"),
    ({"ids": None}, "must be an array"),
]


def test_a_bad_request_fails_alone(device):
    session, good = device.session(lookup()), lookups(*range(2, 2 + len(BAD)))
    requests = [feeds for pair in zip(good, BAD, strict=True) for feeds in (pair[0], pair[1][0])]
    futures, stats = together(session, requests, pad={"ids": 0})
    assert stats["largest_batch"] > 1
    assert_as_alone(session, good, futures[::2])
    for future, (_, message) in zip(futures[1::2], BAD, strict=True):
        with pytest.raises(onnxfuse.InputError, match=message):
            future.result()


def test_shapes_that_fail_alone_fail_in_a_batch_where_padding_would_hide_them():
    session, good = onnxfuse.Session(encoder(), "cpu"), sentences([500, 501])
    uneven = {"ids": good[1]["ids"], "mask": good[0]["mask"]}
    futures, stats = together(session, [*sentences([513, 0]), uneven, *good], pad=PAD)
    assert (stats["largest_batch"], stats["failed"]) == (2, 3)
    assert_as_alone(session, good, futures[3:])


def test_empty_requests_get_empty_results():
    session = onnxfuse.Session(lookup(), "cpu")
    requests = [*lookups(3, 0, 2), {"ids": np.zeros((0, 3), "i8")}]
    futures, _ = together(session, requests, pad={"ids": 0})
    assert_as_alone(session, requests, futures)


def test_padding_that_the_model_refuses_costs_only_time():
    session, requests = onnxfuse.Session(lookup(), "cpu"), lookups(2, 3, 4)
    futures, _ = together(session, requests, pad={"ids": 99})
    assert_as_alone(session, requests, futures)


def test_inputs_are_copied_and_may_be_strided():
    session = onnxfuse.Session(lookup(), "cpu")
    ids = np.arange(12).reshape(2, 6)
    expected = session.run(["y"], {"ids": ids[:, ::-2]} | GO)[0]
    with onnxfuse.Batcher(session) as batcher, held_up(batcher, session, {"ids": ids}):
        futures = [batcher.submit(["y"], {"ids": ids[:, ::-2]} | GO) for _ in range(2)]
        ids[:] = 0
    for future in futures:
        assert_close(future.result()[0], expected, ulps=0)
    assert not np.shares_memory(futures[0].result()[0], futures[1].result()[0])


def test_a_full_queue_refuses_at_once_and_cancelling_makes_room():
    session, (feeds,) = onnxfuse.Session(lookup(), "cpu"), lookups(3)
    with onnxfuse.Batcher(session, max_queue=2) as batcher, held_up(batcher, session, feeds):
        first, second = (batcher.submit(["y"], feeds | GO) for _ in range(2))
        with pytest.raises(onnxfuse.QueueFullError, match="2 requests are waiting"):
            batcher.submit(["y"], feeds | GO)
        assert first.cancel()
        assert concurrent.futures.wait([first], 60).done == {first}
        third = batcher.submit(["y"], feeds | GO)
    assert_as_alone(session, [feeds, feeds], [second, third])
    assert not second.cancel()
    counts = {"accepted": 4, "refused": 1, "answered": 2, "cancelled": 2, "failed": 0, "waiting": 0}
    assert counts.items() <= batcher.stats().items()


def test_a_request_is_dropped_at_its_deadline_whether_it_waits_or_runs():
    session, (feeds,) = onnxfuse.Session(lookup(), "cpu"), lookups(3)
    with onnxfuse.Batcher(session) as batcher:
        endless = batcher.submit(["held"], feeds | HOLD, timeout=0.05)
        late, patient = (batcher.submit(["y"], feeds | GO, timeout=t) for t in (0, 600))
    for future in (endless, late):
        assert isinstance(future.exception(), onnxfuse.DeadlineError)
    assert_as_alone(session, [feeds], [patient])


def test_closing_finishes_what_was_accepted_and_refuses_more(device):
    session, requests = device.session(lookup()), lookups(*[3] * 200)
    with onnxfuse.Batcher(session, max_batch=2) as batcher:
        futures = [batcher.submit(["y"], feeds | GO) for feeds in requests]
    assert all(future.done() for future in futures)
    assert_as_alone(session, requests, futures)
    with pytest.raises(onnxfuse.Error, match="closed"):
        batcher.submit(["y"], requests[0] | GO)
    batcher.close()


def test_a_callback_may_submit_close_or_drop_the_batcher():
    session, (feeds,) = onnxfuse.Session(lookup(), "cpu"), lookups(3)
    batchers, later = [onnxfuse.Batcher(session)], []

    def callback(_):
        later.append(batchers[0].submit(["y"], feeds | GO))
        batchers.pop().close()
        gc.collect()

    blocker = batchers[0].submit(["held"], feeds | HOLD)
    batchers[0].submit(["y"], feeds | GO).add_done_callback(callback)
    blocker.cancel()
    wait_until(lambda: later and later[0].done())
    assert_as_alone(session, [feeds], later)


def test_threads_and_coroutines_each_get_their_own(device):
    session = device.session(encoder())
    requests = sentences(np.random.default_rng(1).integers(1, 40, 300))

    async def gather(batcher):
        futures = [batcher.submit(["y"], feeds | GO) for feeds in requests]
        await asyncio.gather(*map(asyncio.wrap_future, futures))
        return futures

    def call(batcher, feeds):
        future = batcher.submit(["y"], feeds | GO)
        future.result()
        return future

    with (
        onnxfuse.Batcher(session, PAD) as batcher,
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        from_threads = pool.map(call, [batcher] * len(requests), requests)
        assert_as_alone(session, requests, asyncio.run(gather(batcher)))
        assert_as_alone(session, requests, list(from_threads))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": {"idz": 0}}, 'pad names "idz", but the model\'s inputs are "ids", "hold"'),
        ({"pad": {"ids": 0.5}}, "cannot be padded with 0.5"),
        ({"pad": {"hold": 0}}, "no dynamic first axis"),
        ({"pad": {"ids": "0"}}, "give a number"),
        ({"pad": ["ids"]}, "must be a dict"),
        ({"max_batch": 0}, "max_batch is 0"),
        ({"max_queue": -1}, "max_queue is -1"),
        ({"max_positions": 1.5}, "give an integer"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(onnxfuse.InputError, match=message):
        onnxfuse.Batcher(onnxfuse.Session(lookup(), "cpu"), **options)


def test_a_model_without_rows_is_refused():
    with pytest.raises(onnxfuse.InputError, match="dynamic batch"):
        onnxfuse.Batcher(onnxfuse.Session(parse("g (float[1,n] x) => (y) { y = Neg(x) }"), "cpu"))


@in_own_process
def test_a_signal_interrupts_waiting_and_the_request_goes_on():
    batcher = onnxfuse.Batcher(onnxfuse.Session(lookup(), "cpu"))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    future = batcher.submit(["held"], lookups(3)[0] | HOLD)
    with pytest.raises(KeyboardInterrupt):
        future.result()
    assert future.cancel()


@in_own_process
def test_the_interpreter_may_exit_or_fork_with_a_batcher_open():
    global batcher
    session, (feeds,) = onnxfuse.Session(lookup(), "cpu"), lookups(3)
    batcher = onnxfuse.Batcher(session)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        with pytest.raises(onnxfuse.Error, match="before a fork"):
            batcher.submit(["y"], feeds | GO)
        batcher = onnxfuse.Batcher(session)
        os._exit(batcher.submit(["y"], feeds | GO).result(20)[0].shape != (1, 3, 3))
    assert os.waitpid(child, 0)[1] == 0
    threading.Thread(
        target=lambda: [batcher.submit(["y"], feeds | GO) for _ in range(2000)]
    ).start()
