"""What becomes one kernel, and what fusing must not change."""

import math

import numpy as np
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import assert_close, graph, i64, noise

ONE_KERNEL = {
    "layer_norm": """m = ReduceMean(x, last) c = Sub(x, m) q = Pow(c, two) v = ReduceMean(q, last)
        e = Add(v, tiny) s = Sqrt(e) n = Div(c, s) g = Mul(n, w) y = Add(g, w)""",
    "layer_norm_by_moments": """m = ReduceMean(x, last) q = Mul(x, x) r = ReduceMean(q, last)
        mm = Mul(m, m) v = Sub(r, mm) s = Sqrt(v) c = Sub(x, m) y = Div(c, s)""",
    "rms_norm": """q = Pow(x, two) v = ReduceMean(q, last) e = Add(v, tiny) s = Sqrt(e)
        r = Reciprocal(s) n = Mul(x, r) y = Mul(w, n)""",
    "softmax": """m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last)
        y = Div(e, s)""",
    "softmax_then_argmax": "p = Softmax(x) y = ArgMax<axis=-1>(p)",
    "transposed_softmax": "t = Transpose<perm=[0, 2, 1]>(x) y = Softmax(t)",
    "group_norm": """g = Reshape(x, groups) m = ReduceMean(g, last) c = Sub(g, m) s = Shape(x)
        b = Reshape(c, s) y = Mul(b, w)""",
    "rotary": """a, b = Split<axis=-1, num_outputs=2>(x) n = Neg(b) r = Concat<axis=-1>(n, a)
        t = Mul(r, w) y = Add(x, t)""",
    "sum_of_64": f"y = Sum({', '.join(['x', 'w'] * 32)})",
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_is_one_kernel(device, name):
    feeds = {"x": noise((5, 6, 48)), "w": noise(48, seed=1)}
    constants = {
        "last": i64(-1),
        "two": np.float32(2),
        "tiny": np.float32(1e-5),
        "groups": i64(0, 2, -1),
    }
    model = graph(ONE_KERNEL[name], feeds, **constants)
    session = device.session(model)
    (expected,) = onnxfuse.Session(model, "reference").run(None, feeds)
    assert_close(session.run(None, feeds)[0], expected, ulps=16, atol=1e-5)
    (stage,) = session.explain(feeds).stages
    assert len(stage.steps) == 1
    assert stage.arena_bytes == 0


def test_a_bias_and_a_relu_join_their_matmul(device):
    feeds, w, b = {"x": noise((3, 7, 40))}, noise((40, 24), seed=1), noise(24, seed=2)
    session = device.session(graph("p = MatMul(x, w) s = Add(p, b) y = Relu(s)", feeds, w=w, b=b))
    assert_close(session.run(None, feeds)[0], np.maximum(feeds["x"] @ w + b, 0), atol=1e-5)
    (step,) = session.explain(feeds).steps
    assert step.nodes == ["p (MatMul)", "s (Add)", "y (Relu)"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_value_has_one_precision_for_all_its_consumers(device, dtype):
    feeds = {"x": noise((300, 70), dtype), "w": noise(70, dtype, 1)}
    body = "p = Mul(x, w) s = Add(p, x) t = Tanh(s) m = ReduceMax(t, last) y = Equal(t, m)"
    assert device.run(graph(body, feeds, last=i64(1)), feeds)[0].any(1).all()


def test_multiplies_and_adds_are_not_contracted(device):
    feeds = {name: noise(1000, seed=seed) for seed, name in enumerate("abc")}
    (y,) = device.run(graph("p = Mul(a, b) y = Add(p, c)", feeds), feeds)
    assert_close(y, feeds["a"] * feeds["b"] + feeds["c"], ulps=0)


def test_long_sums_stay_accurate(device):
    feeds = {
        "x": np.tile(np.float32([0.3, 0.7]), (1_500_000, 1)),
        "h": np.full(200_000, 3, np.float16),
    }
    body = """all = ReduceSum<keepdims=0>(x) columns = ReduceSum<keepdims=0>(x, first)
        mean = ReduceMean(h)"""
    total, columns, mean = device.run(graph(body, feeds, "all, columns, mean", first=i64(0)), feeds)
    assert_close(total, feeds["x"].sum(dtype=np.float64), ulps=32)
    assert_close(columns, feeds["x"].sum(0, np.float64), ulps=32)
    assert mean == 3


@pytest.mark.parametrize("shape", [(1, 700_001), (700_001, 3), (901, 1203)])
def test_the_thread_count_changes_no_bit(shape):
    feeds = {"x": noise(shape)}
    model = graph(
        "a = ReduceSum(x) b = ReduceSum(x, first) c = Softmax(x)", feeds, "a, b, c", first=i64(0)
    )
    results = [onnxfuse.Session(model, "cpu", threads).run(None, feeds) for threads in (1, 2, 7)]
    assert len({b"".join(y.tobytes() for y in outputs) for outputs in results}) == 1


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_the_precision_option_rounds_the_operands_of_a_matmul(device, precision):
    feeds, w = {"x": noise((9, 64))}, noise((64, 16), seed=1)
    (y,) = device.session(graph("y = MatMul(x, w)", feeds, w=w), precision=precision).run(
        None, feeds
    )
    x, w = (array.astype(precision).astype(np.float64) for array in (feeds["x"], w))
    assert y.dtype == np.float32
    assert_close(y.astype(precision), x @ w, ulps=1, atol=1e-5)


def test_the_range_of_a_normalised_tensor_is_found_by_its_own_kernel(device):
    feeds = {"x": noise((3, 700, 96)), "w": noise(96, seed=1)}
    body = "n = LayerNormalization(x, w) q, scale, zero = DynamicQuantizeLinear(n)"
    model = graph(body, feeds, "n, q, scale, zero")
    normalising, ranging, quantising = device.session(model).explain(feeds).steps
    assert ranging.bytes < feeds["x"].nbytes / 20
    assert (normalising.kind, quantising.kind) == ("reduction", "pointwise")
    n, q, scale, zero = device.run(model, feeds)
    assert scale == (n.max() - n.min()) / np.float32(255)
    np.testing.assert_array_equal(q, np.clip(np.round(n / scale) + zero, 0, 255))


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_short_innermost_axes_are_reduced_last_on_a_gpu(device, dtype):
    feeds = {"x": np.random.default_rng(0).integers(-3, 4, (30_011, 29, 7)).astype(dtype)}
    model = graph("y = ReduceSum<keepdims=0>(x, axes)", feeds, axes=np.array([0, 2]))
    if device.name == "cuda" and HAS_NVRTC:
        first, _ = device.session(model).explain(feeds).steps
        assert first.schedule.startswith("columns")
    assert_close(
        device.run(model, feeds)[0], feeds["x"].sum((0, 2), np.int64).astype(dtype), ulps=0
    )


def test_an_exporters_gelu_has_no_division():
    feeds = {"x": np.linspace(-9, 9, 100_001, dtype=np.float32)}
    root = np.float32(np.sqrt(2))
    session = onnxfuse.Session(graph("d = Div(x, root) y = Erf(d)", feeds, root=root), "cpu")
    assert "Div v" not in session.explain_ir(feeds, after="plan")[0].text
    expected = np.vectorize(math.erf)(feeds["x"].astype(np.float64) / root)
    assert_close(session.run(None, feeds)[0], expected, ulps=4)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("negation", ["Neg(a)", "Mul(a, minus)", "Sub(zero, a)"])
def test_a_negation_survives_a_chain_of_integer_extremes(device, negation, dtype):
    """NVIDIA's assembler can lose one, as it makes one instruction of two extremes."""
    rng = np.random.default_rng(0)
    feeds = {name: rng.integers(-50, 50, (33, 64)).astype(dtype) for name in "abc"}
    a, b, c = feeds.values()
    constants = {"minus": np.array(-1, dtype), "zero": np.array(0, dtype), "last": i64(1)}
    for then, expected in [
        ("y = Max(n, b, c)", np.max([-a, b, c], 0)),
        ("y = Min(b, n, c)", np.min([-a, b, c], 0)),
        ("y = ReduceMax<keepdims=0>(n, last)", (-a).max(1)),
    ]:
        model = graph(f"n = {negation} {then}", feeds, **constants)
        np.testing.assert_array_equal(device.run(model, feeds)[0], expected)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("negation", ["Neg(a)", "Abs(a)", "Mul(a, minus)", "Sub(zero, a)"])
def test_the_least_integer_is_its_own_negation(device, negation, dtype):
    """NVIDIA's assembler assumes in several places that it is not."""
    least = np.iinfo(dtype).min
    feeds = {"a": np.array([least, 0] * 8, dtype), "b": np.full(16, 3, dtype)}
    constants = {"minus": np.array(-1, dtype), "zero": np.array(0, dtype)}
    for then, expected in [
        ("y = Less(n, minus)", [True, False]),
        ("y = Max(n, minus)", [-1, 0]),
        ("y = Mod<fmod=1>(n, b)", [-2, 0]),
        ("y = Cast<to=1>(n)", [least, 0]),
        ("y = Cast<to=5>(n)", [np.array(least).astype(np.int16), 0]),
    ]:
        model = graph(f"n = {negation} {then}", feeds, **constants)
        np.testing.assert_array_equal(device.run(model, feeds)[0], expected * 8)
