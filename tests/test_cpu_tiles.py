"""How the CPU tiles short axes, long searches and large results, against NumPy."""

import ctypes
import mmap
import re
from pathlib import Path

import numpy as np
import pytest

import onnxfuse
from support.models import BFLOAT16, assert_close, exact, graph, i64, is_float, noise

TYPES = ["uint8", "int8", "float16", BFLOAT16, "float32", "int32", "float64", "int64"]

has_loops = pytest.mark.skipif(
    not onnxfuse.devices()[0].detail.split()[-1].startswith("AVX"), reason="loops need AVX2"
)


def fenced(values):
    """A copy that ends where the readable memory does."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def digits(shape, dtype, seed=0):
    """Their sums are exact in any order, and they have many ties."""
    low = 0 if dtype == "uint8" else -3
    return fenced(np.random.default_rng(seed).integers(low, 4, shape).astype(dtype))


def run(body, feeds, outputs="y", **constants):
    """The results, whose bits must not depend on the threads, and the schedules as one text."""
    model = graph(body, feeds, outputs, **constants)
    one, several = (onnxfuse.Session(model, "cpu", threads) for threads in (1, 3))
    results = one.run(None, feeds)
    assert [y.tobytes() for y in several.run(None, feeds)] == [y.tobytes() for y in results]
    return *results, "; ".join(step.schedule for step in one.explain(feeds).steps)


def check_reductions(x, axes):
    body = "y = ReduceSum<keepdims=0>(x, axes)  z = ReduceMax<keepdims=0>(x, axes)"
    y, z, schedule = run(body, {"x": x}, "y, z", axes=i64(*axes))
    np.testing.assert_array_equal(exact(y), exact(exact(x).sum(axes).astype(x.dtype)))
    np.testing.assert_array_equal(exact(z), exact(x).max(axes))
    return schedule


def scan(x, axis, sign, takes_last):
    """An arg-reduction as it is defined: NaN never displaces a value, nor is displaced."""
    rows = np.moveaxis(x.astype(np.float64), axis, 0) * sign
    numbers = np.fmax.reduce(rows, 0) == rows
    found = len(rows) - 1 - numbers[::-1].argmax(0) if takes_last else numbers.argmax(0)
    return np.where(np.isnan(rows[0]), 0, found)


def check_searches(x, axis):
    for op, sign in ("ArgMax", 1), ("ArgMin", -1):
        for last in 0, 1:
            body = f"y = {op}<axis={axis}, keepdims=0, select_last_index={last}>(x)"
            y, schedule = run(body, {"x": x})
            np.testing.assert_array_equal(y, scan(x, axis, sign, last))
    return schedule


def with_specials(x):
    if is_float(x.dtype):
        chance = np.random.default_rng(1).random(x.shape)
        x[chance < 0.2] = np.nan
        x[chance > 0.999] = np.inf
    return x


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("inner", [(5, 2), (3, 3), (9, 5), (4, 7), (17, 7)], ids=str)
def test_a_short_middle_axis_is_staged(inner, dtype):
    x = digits((2311, *inner), dtype)
    assert "staged" in check_reductions(x, (1,))
    assert "staged" in check_searches(with_specials(x), 1)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_rows_of_every_short_length(dtype):
    schedules = []
    for length in [*range(2, 20), 31, 33, 63, 64, 65]:
        x = digits((1031, length), dtype)
        schedules += [check_reductions(x, (1,)), check_reductions(x[::2], (1,))]
        schedules += [check_reductions(x, (0,)), check_searches(with_specials(x), 1)]
    assert any("staged" in schedule for schedule in schedules)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("length", [2, 3, 5, 7, 10, 13])
def test_passes_over_short_rows_are_staged_in_and_out(length, dtype):
    x = fenced(noise((2311, length), dtype))
    y, schedule = run("y = Softmax(x)", {"x": x})
    weights = np.exp(exact(x))
    assert_close(y, weights / weights.sum(1, keepdims=True), 8)
    assert "staged" in schedule


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize(
    ("shape", "other"), [((3, 1201, 3, 4), (3, 1, 3, 1)), ((2311, 3, 5), (2311, 1, 5))], ids=str
)
def test_a_broadcast_among_short_axes_is_staged(shape, other, dtype):
    x, b = digits(shape, dtype), digits(other, dtype, 1)
    y, schedule = run("y = Add(x, b)", {"x": x, "b": b})
    np.testing.assert_array_equal(y, x + b)
    assert "staged" in schedule


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("length", [2, 3, 4, 5, 7, 8, 9, 15])
def test_a_number_for_each_short_row_is_spread_along_it(length, dtype):
    x, b = digits((21, 1201, length), dtype), digits((1201, 1), dtype, 1)
    y, schedule = run("y = Add(x, b)", {"x": x, "b": b})
    np.testing.assert_array_equal(y, x + b)
    assert re.search(rf"tiles of \d+ x {length}\b", schedule)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(7, 233, 301), (97, 5, 109, 13), (7, 5, 211, 49)], ids=str)
def test_a_reversal_of_the_axes_is_staged(shape, dtype):
    x = digits(shape, dtype)
    y, schedule = run("y = Transpose(x)", {"x": x})
    np.testing.assert_array_equal(y, x.T)
    assert "staged" in schedule


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_small_transposes_of_every_shape(dtype):
    sides = [2, 3, 4, 5, 8, 9, 16, 17, 33, 70]
    model = graph("y = Transpose(x)", {"x": digits((2, 2), dtype)}, dynamic=True)
    session = onnxfuse.Session(model, "cpu")
    for rows in sides:
        for columns in sides:
            x = fenced(noise((rows, columns), dtype))
            for view in x, x[::2], x[::-1]:
                np.testing.assert_array_equal(session.run(None, {"x": view})[0], view.T)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((4099, 3, 5), (0, 2)), ((301, 512, 2), (0, 2)), ((3, 97, 9, 3, 7), (1, 3))],
    ids=str,
)
def test_short_inner_axes_are_reduced_after_the_outer(shape, axes, dtype):
    assert ", then " in check_reductions(digits(shape, dtype), axes)


def test_a_split_reduction_keeps_what_comes_before_and_after_it():
    x, b = fenced(noise((4099, 3, 5))), noise((3,))
    x[77, 1, 2] = np.nan
    body = "a = Abs(x)  m = ReduceMean<keepdims=0>(a, axes)  y = Add(m, b)"
    y, schedule = run(body, {"x": x, "b": b}, axes=i64(0, 2))
    assert_close(y, np.abs(exact(x)).mean((0, 2)) + b, 4, 1e-6)
    assert ", then " in schedule


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5003, 3), 0), ((2051, 17), 0), ((131, 2111), 0), ((37, 131), 1), ((9, 383), 1)],
    ids=str,
)
def test_searches_of_ties_nan_and_nothing_but_the_identity(shape, axis, dtype):
    x = with_specials(digits(shape, dtype))
    lowest, highest = (-np.inf, np.inf) if is_float(dtype) else (0, 100)
    groups = np.moveaxis(x, axis, 1)
    groups[0], groups[1] = lowest, highest
    if is_float(dtype):
        groups[:2, 1::3] = groups[:2, -40:] = np.nan
    check_searches(x, axis)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_cast_waits_for_the_reduction_where_that_gives_the_same(axis, dtype):
    x = noise((301, 1031), dtype)
    body = "c = Cast<to=1>(x)  y = ReduceMin<keepdims=0>(c, axes)"
    y, schedule = run(body, {"x": x}, axes=i64(axis))
    # Only a reduction straight from memory has such large tiles.
    rows, columns = re.search(r"of (\d+)\D+(\d+)", schedule).groups()
    assert int(rows) * int(columns) > 8192
    np.testing.assert_array_equal(y, x.astype(np.float32).min(axis))
    y, _ = run(body.replace("Min", "Sum"), {"x": x}, axes=i64(axis))
    scale = np.abs(x.astype(np.float64)).sum(axis).max()
    assert_close(y, x.astype(np.float64).sum(axis), 0, 1e-6 * scale if x.itemsize > 1 else 0)


@has_loops
@pytest.mark.parametrize("shape", [(101, 64), (99, 77), (43, 197), (3, 4099), (1, 20011)], ids=str)
def test_a_loop_sums_each_element_of_its_rows_once(shape):
    feeds = {"x": digits(shape, "float32"), "r": digits(shape[1:], "float32", 1)}
    feeds["x"][0, -9] = np.inf
    terms = exact(feeds["x"]) + feeds["r"]
    for op, expected in ("ReduceSum", terms), ("ReduceSumSquare", terms**2):
        y, schedule = run(f"s = Add(x, r)  y = {op}<keepdims=0>(s, axes)", feeds, axes=i64(1))
        np.testing.assert_array_equal(y, expected.sum(1))
        assert "1 summing" in schedule


@has_loops
@pytest.mark.parametrize("dtype", ["float32", "float16", BFLOAT16, "int16"], ids=str)
def test_a_result_larger_than_the_cache_is_streamed_where_it_is_aligned(dtype):
    cache = Path("/sys/devices/system/cpu/cpu0/cache/index3/size")
    cache_bytes = int(cache.read_text().rstrip("K\n")) << 10 if cache.exists() else 32 << 20
    x = np.resize(digits((1009,), dtype), cache_bytes // np.dtype(dtype).itemsize + 1003)
    expected = np.resize(x[:1009] + x[:1009], x.shape).tobytes()
    y, schedule = run("y = Add(x, x)", {"x": x})
    assert y.tobytes() == expected
    assert "streamed" in schedule
    shifted = np.empty(x.size + 1, dtype)[1:]
    session = onnxfuse.Session(graph("y = Add(x, x)", {"x": x}), "cpu")
    session.run(None, {"x": x}, outputs={"y": shifted})
    assert shifted.tobytes() == expected
