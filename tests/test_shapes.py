"""A trace that is reused at other shapes gives what a fresh one would."""

import numpy as np
import onnxruntime
import pytest

import onnxfuse
from support import transformer
from support.models import assert_close, graph, i64, noise, parse


def test_an_encoder_is_traced_once_for_fifty_shapes(device):
    model = transformer.model()
    session = device.session(model)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    shapes = [(1, 1), *np.random.default_rng(0).integers(1, (9, 100), (49, 2))]
    for shape in shapes:
        feeds = transformer.feeds(*shape)
        assert_close(session.run(None, feeds)[0], peer.run(None, feeds)[0], atol=1e-5)
    # On a GPU, one row has a plan of its own, in which products are reductions.
    assert session.stats()["traces"] == (1 if session.device == "cpu" else 2)


GRAPHS = {
    "broadcast": "t = Transpose(x) c = ReduceMax(t, second) r = ReduceSum(t, first) y = Add(c, r)",
    "slice_from_one": "y = Slice(x, second, most, second)",
    "slice_to_four": "y = Slice(x, first, four, second)",
    "slice_last_four": "n = Neg(four) y = Slice(x, n, most, second)",
    "slice_backwards": "n = Neg(second) m = Neg(most) y = Slice(x, n, m, second, n)",
    "slice_by_other_axis": "n = Shape<end=1>(x) y = Slice(x, first, n, second)",
    "flatten": "e = Exp(x) y = Flatten<axis=0>(e)",
    "swap_sizes": "t = Transpose(x) s = Shape(x) r = Reshape<allowzero=1>(t, s) y = Add(r, x)",
    "grow": "c = Concat<axis=1>(x, x) d = Concat<axis=1>(c, x) y = Softmax(d)",
    "size_as_data": "n = Size(x) f = Cast<to=1>(n) r = Sqrt(f) y = Mul(x, r)",
    "mean": "y = ReduceMean(x, second)",
    "squeeze_any_ones": "y = Squeeze(x)",
    "product": "t = Transpose(x) y = MatMul(x, t)",
    "pad": "p = Concat<axis=0>(first, second, second, four) y = Pad(x, p)",
    "tile": "s = Shape(x) y = Tile(x, s)",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_reused_trace_matches_a_fresh_one(device, name):
    constants = {"first": i64(0), "second": i64(1), "four": i64(4), "most": i64(2**62)}
    model = graph(GRAPHS[name], {"x": noise((1, 1))}, dynamic=True, **constants)
    session = device.session(model)
    for shape in [(3, 5), (5, 3), (1, 7), (4, 1), (1, 1), (2, 0), (0, 3), (6, 6), (2, 33), (3, 5)]:
        feeds = {"x": noise(shape)}
        (fresh,) = onnxfuse.Session(model, "reference").run(None, feeds)
        assert_close(session.run(None, feeds)[0], fresh, atol=1e-5)


def test_axes_of_one_name_may_differ(device):
    session = device.session(
        parse("g (float[n] a, float[n] b) => (y) { y = Concat<axis=0>(a, b) }")
    )
    for first, second in [(3, 3), (2, 5), (4, 4)]:
        a, b = noise(first), noise(second, seed=1)
        assert_close(session.run(None, {"a": a, "b": b})[0], np.concatenate([a, b]), ulps=0)


def test_axes_fed_at_run_time_are_obeyed_and_cached(device):
    session = device.session(
        parse("g (float[2,3,4] x, int64[n] axes) => (y) { y = ReduceSum(x, axes) }")
    )
    x = noise((2, 3, 4))
    for axes in [(0,), (-1, 0), (1, 1), ()] * 2:
        expected = x.sum(tuple({axis % 3 for axis in axes}) or None, keepdims=True)
        assert_close(session.run(None, {"x": x, "axes": i64(*axes)})[0], expected, atol=1e-6)
    assert session.stats()["traces"] == 4


def test_bounds_fed_at_run_time_need_no_new_trace(device):
    session = device.session(
        parse("g (float[n] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b) }")
    )
    x = noise(20)
    for start, end in np.random.default_rng(0).integers(-30, 30, (40, 2)):
        assert_close(
            session.run(None, {"x": x, "a": i64(start), "b": i64(end)})[0], x[start:end], 0
        )
    assert session.stats()["traces"] == 1


LAYOUTS = {
    "transposed": lambda x: np.ascontiguousarray(x.T).T,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "stepped": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "big_endian": lambda x: x.astype(">f4"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_at_any_strides(device, layout):
    w = noise((40, 3), seed=1)
    body = "e = Neg(x) s = ReduceSum<keepdims=0>(x, first) p = MatMul(x, w)"
    session = device.session(
        graph(body, {"x": noise((1, 1))}, "e, s, p", dynamic=True, first=i64(0), w=w)
    )
    for rows in (37, 20):
        x = LAYOUTS[layout](noise((rows, 40)))
        for y, expected in zip(session.run(None, {"x": x}), [-x, x.sum(0), x @ w], strict=True):
            assert_close(y, expected, atol=1e-5)
