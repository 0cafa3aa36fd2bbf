"""Every schedule of either back end, at its boundaries."""

import re

import numpy as np
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import assert_close, exact, graph, i64, noise

# Each shape and its axes aim at a schedule, or at the edge between two. With them are the schedules
# that they reach in float32: on an H100, and on two threads of a CPU.
REDUCTIONS = {
    ((1,), (0,)): ("flat", ""),
    ((100_003,), (0,)): ("rows, split", "split"),
    ((1 << 21,), (0,)): ("rows, split", "split"),
    ((1001, 2), (1,)): ("rows, held", ""),
    ((1001, 3), (1,)): ("rows, held", ""),
    ((1001, 15), (1,)): ("rows, overlapping", ""),
    ((1001, 16), (1,)): ("rows", ""),
    ((1001, 17), (1,)): ("rows, overlapping", ""),
    ((333, 49), (1,)): ("rows, overlapping", ""),
    ((65, 255), (1,)): ("rows, peeled", ""),
    ((65, 256), (1,)): ("rows", ""),
    ((65, 1025), (1,)): ("rows, peeled", ""),
    ((5, 4095), (1,)): ("rows, peeled", ""),
    ((3, 70_001), (1,)): ("rows, peeled, split", "split"),
    ((100_001, 3), (0,)): ("rows, split", "split"),
    ((100_002, 6), (0,)): ("rows, split", "split"),
    ((3, 9_001, 3), (1,)): ("rows, split", "split"),
    ((20_011, 17), (0,)): ("columns, overlapping, split", "split"),
    ((4099, 64), (0,)): ("columns, split", "split"),
    ((257, 1023), (0,)): ("columns, overlapping, split", "split"),
    ((300, 4100), (0,)): ("columns, split", "split"),
    ((2, 50_001), (0,)): ("columns", ""),
    ((41, 21, 64), (1,)): ("columns", ""),
    ((37, 600, 7), (1,)): ("columns, overlapping", ""),
    ((301, 7, 7), (1,)): ("columns", ""),
    ((19, 23, 49), (0, 2)): ("rows, overlapping", ""),
    ((33, 5, 784), (0, 2)): ("rows, split", "split"),
    ((7, 11, 13, 3), (1, 3)): ("rows, overlapping", ""),
    ((7, 11, 13, 5), (0, 2)): ("columns, overlapping", ""),
    ((3, 4, 5, 6, 7), (0, 2, 4)): ("rows, overlapping", ""),
    # Large enough that a GPU's threads take several patches each.
    ((300_007, 16), (1,)): ("rows", ""),
    ((200_003, 49), (1,)): ("rows, overlapping", ""),
    ((4001, 2049), (1,)): ("rows, peeled", ""),
    ((130_003, 7, 7), (1,)): ("columns", ""),
    ((40_003, 31, 7), (1,)): ("rows, overlapping", ""),
    ((2001, 4099), (0,)): ("columns, overlapping, split", "split"),
}


def _id(value):
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def small_integers(shape, dtype, seed=0):
    """Sums of these are exact, so that one missed or doubled element shows."""
    return np.random.default_rng(seed).integers(-3, 4, shape, np.int8).astype(dtype)


def assert_scheduled(model, feeds, on_gpu, on_cpu=""):
    """The sizes of tiles and blocks are tuning, and are left out."""
    session = onnxfuse.Session(model, "cpu", threads=2)
    for step in session.explain(feeds).steps:
        assert ", ".join(re.findall("passes|split", step.schedule)) == on_cpu
    for step in session.explain(feeds, "sm_90").steps if HAS_NVRTC else []:
        family, _threads, _elements, *traits = step.schedule.split(", ")
        assert ", ".join([family, *(trait.split()[0] for trait in traits)]) == on_gpu


@pytest.mark.parametrize(("shape", "axes"), REDUCTIONS, ids=_id)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_sum_and_maximum(device, shape, axes, dtype):
    x = small_integers(shape, dtype)
    body = "s = ReduceSum<keepdims=0>(x, axes) m = ReduceMax<keepdims=0>(x, axes)"
    x.flat[:: max(x.size // 50, 1)] = 9
    model = graph(body, {"x": x}, "s, m", axes=i64(*axes))
    if dtype == "float32":
        assert_scheduled(model, {"x": x}, *REDUCTIONS[shape, axes])
    total, peak = device.run(model, {"x": x})
    assert_close(total, x.sum(axes, np.int64).astype(dtype), ulps=0)
    assert_close(peak, x.max(axes), ulps=0)


@pytest.mark.parametrize("op", ["Max", "Min"])
def test_an_extreme_tells_nan_from_opposite_infinities(device, op):
    x = noise((4, 999))
    x[0, 500], x[1, 300], x[1, 332], x[2, 998] = np.nan, np.inf, -np.inf, np.nan
    model = graph(f"y = Reduce{op}<keepdims=0>(x, axes)", {"x": x}, axes=i64(1))
    assert_close(device.run(model, {"x": x})[0], getattr(x, op.lower())(1), ulps=0)


@pytest.mark.parametrize("shape", [(1001, 3), (1001, 3, 3, 2), (1001, 5, 2)], ids=_id)
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_cpu_runs_its_vectors_along_a_long_axis_where_the_innermost_are_short(shape, dtype):
    feeds = {"x": noise(shape, dtype)}
    session = onnxfuse.Session(graph("y = ArgMax<axis=1, keepdims=0>(x)", feeds), "cpu")
    np.testing.assert_array_equal(session.run(None, feeds)[0], feeds["x"].argmax(1))
    (step,) = session.explain(feeds).steps
    assert re.search(rf"tiles of {shape[1]} reduced x \d\d\d", step.schedule)


def scan_for_extreme(x, axis, last):
    """ArgMax as it is defined: NaN never displaces a value, and one at index 0 stays."""
    ranked = np.where(np.isnan(x), -np.inf, x)
    is_best = (ranked == ranked.max(axis, keepdims=True)) & ~np.isnan(x)
    index = (
        x.shape[axis] - 1 - np.flip(is_best, axis).argmax(axis) if last else is_best.argmax(axis)
    )
    return np.where(np.isnan(x.take(0, axis)), 0, index)


@pytest.mark.parametrize(("shape", "axes"), [r for r in REDUCTIONS if len(r[1]) == 1], ids=_id)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_arg_maximum_with_ties_and_nan(device, shape, axes, dtype):
    values = np.array([-np.inf, np.nan, 0, 1, 2], dtype)
    rare = min(1 / shape[axes[0]], 0.1)
    x = np.random.default_rng(0).choice(values, shape, p=[0.5, 0.2, 0.3 - 2 * rare, rare, rare])
    node = f"ArgMax<axis={axes[0]}, keepdims=0"
    model = graph(f"a = {node}>(x) b = {node}, select_last_index=1>(x)", {"x": x}, "a, b")
    for last, y in enumerate(device.run(model, {"x": x})):
        assert_close(y, scan_for_extreme(x, axes[0], last))


@pytest.mark.parametrize("shape", [(1001, 7), (333, 49), (3, 70_001), (70_001, 257)], ids=_id)
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_arg_reductions_of_narrow_integers(device, shape, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([low, low + 1, 5, high - 1, high], dtype)
    rare = min(1 / shape[1], 0.1)
    x = np.random.default_rng(0).choice(values, shape, p=[rare, rare, 1 - 4 * rare, rare, rare])
    x[0], x[1] = low, high
    for op, find in [("ArgMax", np.argmax), ("ArgMin", np.argmin)]:
        node = f"{op}<axis=1, keepdims=0"
        model = graph(f"a = {node}>(x) b = {node}, select_last_index=1>(x)", {"x": x}, "a, b")
        first, last = device.run(model, {"x": x})
        assert_close(first, find(x, 1))
        assert_close(last, shape[1] - 1 - find(x[:, ::-1], 1))
    if HAS_NVRTC:
        (step,) = onnxfuse.Session(model, "cpu").explain({"x": x}, "sm_90").steps
        assert "advance_by_key(key" in step.sources[0]


NORMALIZATIONS = {
    ((1001, 3), (1,)): ("rows, held", ""),
    ((77, 8), (1,)): ("rows, held", ""),
    ((77, 100), (1,)): ("rows, held", ""),
    ((33, 768), (1,)): ("rows, held", ""),
    ((9, 4095), (1,)): ("rows, held", ""),
    ((5, 32768), (1,)): ("rows, held, clusters", ""),
    ((3, 65536), (1,)): ("rows, held, clusters", ""),
    ((3, 50_001), (1,)): ("rows, held, clusters", ""),
    ((2, 300_000), (1,)): ("rows, split", "passes"),
    ((1, 1_000_003), (1,)): ("rows, split", "passes, split"),
    ((50_001, 5), (0,)): ("rows, split", "passes, split"),
    ((9, 21, 256), (1,)): ("columns, held", ""),
    ((3, 700, 33), (1,)): ("columns, split", "passes, split"),
    ((16, 6, 196), (0, 2)): ("rows, held", "passes, split"),
    ((12_001, 768), (1,)): ("rows, held", ""),
    ((300_001, 32), (1,)): ("rows, held", ""),
}


@pytest.mark.parametrize(("shape", "axes"), NORMALIZATIONS, ids=_id)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_several_passes(device, shape, axes, dtype):
    feeds = {"x": noise(shape, dtype), "w": noise(shape[-1], dtype, 1)}
    body = """
        top = ReduceMax(x, axes)
        shifted = Sub(x, top)
        mean = ReduceMean(shifted, axes)
        centred = Sub(shifted, mean)
        y = Mul(centred, w)"""
    model = graph(body, feeds, "y, top", axes=i64(*axes))
    if dtype == "float32":
        assert_scheduled(model, feeds, *NORMALIZATIONS[shape, axes])
    session = device.session(model)
    y, top = session.run(None, feeds)
    x, w = map(exact, feeds.values())
    assert len(session.explain(feeds).steps) == 1
    assert_close(top, x.max(axes, keepdims=True), ulps=0)
    assert_close(y, (x - x.mean(axes, keepdims=True)) * w, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "float64"])
def test_every_tail_length(device, dtype):
    feeds = {"x": noise((3, 1), dtype), "row": noise(1, dtype)}
    body = "y = Add(x, row) s = ReduceSum<keepdims=0>(x, last) t = ReduceMin<keepdims=0>(x, first)"
    session = device.session(graph(body, feeds, "y, s, t", dynamic=True, first=i64(0), last=i64(1)))
    for length in [*range(2, 140), 1023, 1025]:
        x, row = small_integers((3, length), dtype, length), small_integers(length, dtype)
        y, s, t = session.run(None, {"x": x, "row": row})
        assert_close(y, exact(x) + exact(row), ulps=0)
        assert_close(s, exact(x).sum(1).astype(dtype), ulps=0)
        assert_close(t, exact(x).min(0), ulps=0)


TRANSPOSITIONS = {
    ((64, 128), (1, 0)): "transposing",
    ((67, 131), (1, 0)): "transposing, staged",
    ((64, 131), (1, 0)): "transposing, staged",
    ((10_001, 3), (1, 0)): "transposing",
    ((3, 10_001), (1, 0)): "transposing",
    ((5, 48, 50), (0, 2, 1)): "transposing, staged",
    ((4, 3, 30, 31), (0, 2, 3, 1)): "transposing",
    ((6, 9, 4, 32), (0, 2, 1, 3)): "flat",
    ((2048, 2304), (1, 0)): "transposing",
    ((4099, 4101), (1, 0)): "transposing, staged",
    ((90_001, 53), (1, 0)): "transposing, staged",
    ((49, 33, 5, 7), (3, 2, 1, 0)): "transposing, staged",
    ((101, 31, 5), (2, 1, 0)): "transposing, staged",
}


@pytest.mark.parametrize(("shape", "order"), TRANSPOSITIONS, ids=_id)
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int64"])
def test_layouts_that_disagree(device, shape, order, dtype):
    a = noise(shape, dtype)
    feeds = {"a": a, "b": noise(a.transpose(order).shape, dtype, 1)}
    model = graph(f"t = Transpose<perm={list(order)}>(a) y = Add(t, b)", feeds, "t, y")
    if dtype == "float32":
        assert_scheduled(model, feeds, TRANSPOSITIONS[shape, order])
    t, y = device.run(model, feeds)
    assert_close(t, a.transpose(order), ulps=0)
    assert_close(y, a.transpose(order) + feeds["b"], ulps=0)


@pytest.mark.parametrize(
    "shape", [(1001, 3), (37, 129), (9, 4096), (1_500_001, 5), (2051, 4095)], ids=_id
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_broadcasts_on_both_sides(device, shape, dtype):
    feeds = {
        "x": noise(shape, dtype),
        "row": noise(shape[1], dtype, 1),
        "column": noise((shape[0], 1), dtype, 2),
    }
    (y,) = device.run(graph("a = Max(x, row) y = Less(a, column)", feeds), feeds)
    assert_close(y, np.maximum(feeds["x"], feeds["row"]) < feeds["column"])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_gathering_runs_of_neighbours(device, dtype):
    indices = np.arange(3, 120)
    indices[[20, 21]] = indices[[21, 20]]
    indices[64:80] = indices[64:80][::-1]
    feeds = {"x": noise((3, 120), dtype), "indices": indices}
    (y,) = device.run(graph("y = Gather<axis=1>(x, indices)", feeds), feeds)
    np.testing.assert_array_equal(y, feeds["x"][:, indices])


# The shape as it lies in memory, the order in which it is read, and the axis that is then reduced.
CROSSED = {
    ((3, 20_011, 151), (2, 1, 0), 2): "columns, staged",
    ((7, 32, 5, 255, 33), (4, 3, 2, 1, 0), 2): "columns, staged",
    ((5, 9, 3, 70_000), (3, 2, 1, 0), 2): "columns, staged",
    ((129, 21, 255, 13), (3, 2, 1, 0), 0): "rows, staged",
    ((150_001, 2, 32), (1, 0, 2), 2): "rows, staged",
    ((601, 3001, 5), (1, 0, 2), 2): "rows, staged",
}


@pytest.mark.parametrize(("shape", "order", "axis"), CROSSED, ids=_id)
@pytest.mark.parametrize(("dtype", "is_dynamic"), [("float32", False), ("float16", True)])
def test_a_short_reduction_stores_its_results_in_another_order(
    device, shape, order, axis, dtype, is_dynamic
):
    feeds = {"x": small_integers(shape, dtype)}
    t = feeds["x"].transpose(order)
    for body, expected in [
        (f"y = ArgMax<axis={axis}, keepdims=0>(t)", t.argmax(axis)),
        ("y = ReduceSum<keepdims=0>(t, axes)", t.sum(axis)),
    ]:
        model = graph(f"t = Transpose<perm={list(order)}>(x) {body}", feeds, axes=i64(axis))
        if is_dynamic:
            for kept in {0, 1} - {order[axis]}:
                model.graph.input[0].type.tensor_type.shape.dim[kept].dim_param = f"n{kept}"
        elif HAS_NVRTC:
            (step,) = onnxfuse.Session(model, "cpu").explain(feeds, "sm_90").steps
            assert re.sub(r", \d.*each", "", step.schedule) == CROSSED[shape, order, axis]
        assert_close(device.run(model, feeds)[0], expected, ulps=0)


@pytest.mark.parametrize(("slices", "is_dynamic"), [(3, False), (5, True)])
def test_a_large_broadcast_is_read_once_for_all_its_slices(device, slices, is_dynamic):
    feeds = {"x": noise((slices, 1031, 1021)), "b": noise((1031, 1021), seed=1)}
    model = graph("y = Add(x, b)", feeds)
    if is_dynamic:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    assert_scheduled(model, feeds, "flat, interleaved")
    assert_close(device.run(model, feeds)[0], feeds["x"] + feeds["b"], ulps=0)
