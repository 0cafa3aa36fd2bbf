"""Data that changes from run to run, or from trip to trip, is not traced again each time."""

import numpy as np
import pytest

from support.models import assert_close, graph, i64, noise, parse


def sequence_of(count):
    return [noise(1 + i % 5, seed=i) for i in range(count)]


def assert_same_tensors(actual, expected):
    assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


def loop_over(body):
    """Gives a sequence `y`, from `x` and `n` trips in which `held` becomes `next`."""
    return parse(f"""g (seq(float[?]) x) => (y) <int64 zero = {{0}}, int64 back = {{-1}}> {{
        n = SequenceLength(x)
        y = Loop(n, "", x) <body = b (int64 i, bool c, held) => (d, next) {{
            d = Identity(c)  {body} }}> }}""")


SEQUENCE_MODELS = {
    "map": (
        parse(
            "g (seq(float[?]) x) => (y) { y = SequenceMap<body = b (e) => (r) { r = Neg(e) }>(x) }"
        ),
        lambda x: [-e for e in x],
    ),
    "append": (
        loop_over("e = SequenceAt(x, i)  next = SequenceInsert(held, e)"),
        lambda x: x + x,
    ),
    "prepend": (
        loop_over("e = SequenceAt(x, i)  next = SequenceInsert(held, e, zero)"),
        lambda x: x[::-1] + x,
    ),
    "replace": (
        loop_over("""e = SequenceAt(held, i)  f = Neg(e)  rest = SequenceErase(held, i)
            next = SequenceInsert(rest, f, i)"""),
        lambda x: [-e for e in x],
    ),
    "repeat the last": (
        loop_over("e = SequenceAt(held, back)  next = SequenceInsert(held, e)"),
        lambda x: x + [x[-1]] * len(x),
    ),
    "drain": (loop_over("next = SequenceErase(held)"), lambda x: []),
}


@pytest.mark.parametrize("name", SEQUENCE_MODELS)
def test_a_loop_over_a_sequence_is_traced_for_no_position_or_length(device, name):
    model, function = SEQUENCE_MODELS[name]
    session = device.session(model)
    traces = []
    for count in (12, 12, 70, 3, 45):
        x = sequence_of(count)
        (y,) = session.run(None, {"x": x})
        assert_same_tensors(y, function(x))
        assert not any(np.shares_memory(result, given) for result in y[:3] for given in x)
        traces.append(session.stats()["traces"])
    assert traces[0] == traces[1] <= traces[2] == traces[-1] < 20


def test_a_position_in_a_long_split_is_not_traced_again(device):
    feeds = {"x": noise((50, 3)), "i": np.array(0)}
    session = device.session(
        graph("s = SplitToSequence<keepdims=0>(x)  y = SequenceAt(s, i)", feeds)
    )
    for i in range(-50, 50):
        assert_close(session.run(None, feeds | {"i": np.array(i)})[0], feeds["x"][i], ulps=0)
    assert session.stats()["traces"] == 2


def test_strided_tensors_pass_through_a_sequence(device):
    x = [noise((3, 4)).T, noise(9)[::-2]]
    (y,) = device.run(parse("g (seq(float[]) x) => (y) { y = Identity(x) }"), {"x": x})
    assert_same_tensors(y, x)


SIZES = {
    "end = ArgMax(ids)": lambda ids: ids.argmax(),
    "at = Slice(ids, zero, one)  end = Gather(ids, at)": lambda ids: ids[ids[0]],
    "end, at = TopK<largest=0>(ids, one)": lambda ids: ids.min(),
    "end = ReduceMax(ids)": lambda ids: ids.max(),
}


@pytest.mark.parametrize("body", SIZES)
def test_a_size_from_a_few_integers_is_not_traced_again(device, body):
    x = noise(40)
    feeds = {"ids": np.zeros(40, np.int64), "x": x}
    model = graph(f"{body}  y = Slice(x, zero, end)", feeds, zero=i64(0), one=i64(1))
    session = device.session(model)
    for ids in np.random.default_rng(0).integers(0, 40, (60, 40)):
        assert_close(session.run(None, feeds | {"ids": ids})[0], x[: SIZES[body](ids)], ulps=0)
    assert session.stats()["traces"] <= 3
