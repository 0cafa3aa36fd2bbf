"""Each pointwise operator and reduction, in each type that it takes, against NumPy in float64."""

import math

import numpy as np
import onnx
import pytest

import onnxfuse
from support.models import FLOATS, INTEGERS, assert_close, exact, graph, i64, is_float, noise

ROWS = {row.name: row for row in onnxfuse.operators()}
erf = np.vectorize(math.erf, otypes=[np.float64])


def types_of(name):
    return ROWS[name].types.get("T", [np.dtype(bool)])


def by_type(table):
    return [
        pytest.param(name, dtype, id=f"{name}-{dtype.name}")
        for name in table
        for dtype in types_of(name)
    ]


def specials(dtype, seed):
    """Values of every kind, at a length that leaves a tail for every vector width."""
    x = noise(203, dtype, seed)
    if is_float(dtype):
        x = (exact(x) * 3).astype(dtype)
        unusual = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, 100, -100]
    elif dtype == np.bool_:
        return x
    else:
        limits = np.iinfo(dtype)
        x[100:] %= 7
        unusual = [limits.min, limits.max, 0, 1, 2, -1 if limits.min else 3] * 2
    # Two operands then meet in many pairs of these.
    x[:144] = (
        np.repeat(np.array(unusual, dtype), 12) if seed else np.tile(np.array(unusual, dtype), 12)
    )
    return x


def truncating_divide(a, b):
    if a.dtype.kind == "f":
        return a / b
    quotients = [
        abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else 0
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    return wrapped(quotients, a.dtype)


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def power(a, b):
    if a.dtype.kind == "f":
        return a**b
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    return wrapped(
        [pow(x, y, 2**64) if y >= 0 else x ** (y % 2) * (abs(x) == 1) for x, y in pairs], a.dtype
    )


def through_float64(function):
    return lambda x: (
        function(x)
        if x.dtype.kind == "f"
        else np.trunc(function(x.astype(np.float64))).astype(x.dtype)
    )


UNARY = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Sign": np.sign,
    "Reciprocal": lambda x: 1 / x,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Erf": through_float64(erf),
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Relu": lambda x: np.maximum(x, 0),
    "Not": np.logical_not,
    "BitwiseNot": np.invert,
    "IsNaN": np.isnan,
    "IsInf": np.isinf,
}

# These cancel, so their error is absolute.
COMPOSED = {
    "Gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Softsign": lambda x: x / (1 + abs(x)),
}

BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": truncating_divide,
    "Mod": np.mod,
    "Pow": power,
    "Max": np.maximum,
    "Min": np.minimum,
    "Sum": np.add,
    "Mean": lambda a, b: (a + b) / 2,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}


def mean(x, axis):
    total = x.sum(axis, dtype=x.dtype)
    return truncating_divide(total, np.full_like(total, x.shape[axis]))


REDUCTIONS = {
    "ReduceSum": lambda x, axis: x.sum(axis, dtype=x.dtype),
    "ReduceMean": mean,
    "ReduceProd": lambda x, axis: x.prod(axis, dtype=x.dtype),
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceSumSquare": lambda x, axis: (x * x).sum(axis, dtype=x.dtype),
    "ReduceL1": lambda x, axis: abs(x).sum(axis, dtype=x.dtype),
    "ReduceL2": lambda x, axis: through_float64(lambda y: np.sqrt((y * y).sum(axis)))(x),
    "ReduceLogSum": lambda x, axis: through_float64(lambda y: np.log(y.sum(axis)))(x),
    "ReduceLogSumExp": lambda x, axis: through_float64(lambda y: np.log(np.exp(y).sum(axis)))(x),
}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(("name", "dtype"), by_type(UNARY | COMPOSED))
def test_unary(device, name, dtype):
    feeds = {"x": specials(dtype, 0)}
    (y,) = device.run(graph(f"y = {name}(x)", feeds, opset=29), feeds)
    assert_close(y, (UNARY | COMPOSED)[name](exact(feeds["x"])), atol=1e-6 * (name in COMPOSED))


@pytest.mark.parametrize(("name", "dtype"), by_type(BINARY))
def test_binary(device, name, dtype):
    feeds = {"a": specials(dtype, 0), "b": specials(dtype, 1)}
    (y,) = device.run(graph(f"y = {name}(a, b)", feeds), feeds)
    assert_close(y, BINARY[name](exact(feeds["a"]), exact(feeds["b"])))


@pytest.mark.parametrize(("name", "dtype"), by_type(REDUCTIONS))
def test_reduction(device, name, dtype):
    x = noise((21, 37), dtype)
    if is_float(dtype):
        x = (abs(exact(x)) / 4 + 0.8).astype(dtype)
    elif name in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp"):
        x = x % 11 + 1
    body = f"columns = {name}<keepdims=0>(x, first) rows = {name}<keepdims=0>(x, second)"
    model = graph(body, {"x": x}, "columns, rows", first=i64(0), second=i64(1))
    for axis, y in enumerate(device.run(model, {"x": x})):
        assert_close(y, REDUCTIONS[name](exact(x), axis), ulps=8 if x.itemsize > 2 else 1)


@pytest.mark.parametrize(("name", "dtype"), by_type(["ArgMax", "ArgMin"]))
@pytest.mark.parametrize("last", [0, 1])
def test_arg_reduction(device, name, dtype, last):
    x = noise(5, dtype)[np.random.default_rng(0).integers(0, 5, (21, 37))]
    node = f"{name}<keepdims=0, select_last_index={last}"
    model = graph(
        f"columns = {node}, axis=0>(x) rows = {node}, axis=1>(x)", {"x": x}, "columns, rows"
    )
    find = np.argmax if name == "ArgMax" else np.argmin
    for axis, y in enumerate(device.run(model, {"x": x})):
        backwards = x.shape[axis] - 1 - find(np.flip(exact(x), axis), axis)
        assert_close(y, backwards if last else find(exact(x), axis))


def saturating_cast(x, dtype):
    if not is_float(x.dtype) or is_float(dtype) or dtype == np.bool_:
        return x.astype(np.float64) if is_float(dtype) else exact(x).astype(dtype)
    limits = np.iinfo(dtype)
    values = [
        0 if math.isnan(v) else int(sorted([limits.min, v, limits.max])[1])
        for v in exact(x).tolist()
    ]
    return np.array(values, dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, np.dtype(bool)], ids=str)
def test_cast_to_every_type(device, dtype):
    x = specials(dtype, 0)
    if is_float(dtype):
        x[150:160] = np.array([300, -300, 7e4, -7e4, 3e9, -3e9, 1e19, -1e19, 2e19, 2**31]).astype(
            dtype
        )
    targets = [*FLOATS, *INTEGERS, np.dtype(bool)]
    codes = [onnx.helper.np_dtype_to_tensor_dtype(target) for target in targets]
    body = " ".join(f"y{code} = Cast<to={code}>(x)" for code in codes)
    model = graph(body, {"x": x}, ", ".join(f"y{code}" for code in codes))
    for target, y in zip(targets, device.run(model, {"x": x}), strict=True):
        assert y.dtype == target
        assert_close(y, saturating_cast(x, target), ulps=0.5)


@pytest.mark.parametrize("dtype", types_of("Clip"), ids=str)
def test_clip_and_where(device, dtype):
    feeds = {
        "x": specials(dtype, 0),
        "c": noise(203, bool),
        "low": np.array(1, dtype),
        "high": np.array(5, dtype),
    }
    model = graph("a = Clip(x, low, high) b = Where(c, x, high)", feeds, "a, b")
    clipped, chosen = device.run(model, feeds)
    assert_close(clipped, np.clip(exact(feeds["x"]), 1, 5))
    assert_close(chosen, np.where(feeds["c"], exact(feeds["x"]), 5))


@pytest.mark.parametrize("dtype", types_of("MatMul"), ids=str)
def test_matmul_and_gemm(device, dtype):
    feeds = {
        "a": noise((2, 13, 70), dtype),
        "b": noise((2, 70, 9), dtype, 1),
        "r": noise((7, 70), dtype, 2),
    }
    w, bias = noise((67, 70), dtype, 3), noise(67, dtype, 4)
    model = graph("y = MatMul(a, b) z = Gemm<transB=1>(r, w, bias)", feeds, "y, z", w=w, bias=bias)
    y, z = device.run(model, feeds)
    a, b, r = map(exact, feeds.values())
    atol = 40 * float(np.finfo(np.float64 if dtype == np.float64 else np.float32).eps)
    assert_close(y, a @ b, atol=atol)
    assert_close(z, r @ exact(w).T + exact(bias), atol=atol if dtype.itemsize > 2 else 0.04)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_softmax_and_layer_normalization(device, dtype):
    feeds = {"x": noise((9, 75), dtype), "w": noise(75, dtype, 1), "b": noise(75, dtype, 2)}
    model = graph("p = Softmax(x) y = LayerNormalization<epsilon=0.25>(x, w, b)", feeds, "p, y")
    p, y = device.run(model, feeds)
    x, w, b = map(exact, feeds.values())
    assert_close(
        p, np.exp(x) / np.exp(x).sum(1, keepdims=True), ulps=8 if dtype.itemsize > 2 else 1
    )
    unit = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.25)
    assert_close(y, unit * w + b, atol=1e-14 if dtype == np.float64 else 1e-6)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, np.dtype(bool)], ids=str)
def test_moving_elements(device, dtype):
    feeds = {"x": noise((6, 35, 19), dtype), "picks": i64(4, -1, 0, 4)}
    body = """
        t = Transpose<perm=[2, 0, 1]>(x)
        s = Slice(x, starts, ends, axes, steps)
        g = Gather<axis=1>(x, picks)
        c = Concat<axis=1>(x, g, x)
        r = Reshape(t, flat)
        u = Unsqueeze(g, axes)
        e = Expand(u, wide)"""
    constants = {"starts": i64(-2, 1), "ends": i64(-99, 99), "axes": i64(1, 2), "steps": i64(-3, 2)}
    model = graph(
        body, feeds, "t, s, g, c, r, e", flat=i64(0, -1), wide=i64(6, 2, 3, 4, 19), **constants
    )
    x, taken = feeds["x"], feeds["x"][:, feeds["picks"]]
    expected = [
        x.transpose(2, 0, 1),
        x[:, -2::-3, 1::2],
        taken,
        np.concatenate([x, taken, x], 1),
        x.transpose(2, 0, 1).reshape(19, -1),
        np.broadcast_to(taken[:, None, None], (6, 2, 3, 4, 19)),
    ]
    for y, wanted in zip(device.run(model, feeds), expected, strict=True):
        assert_close(y, wanted, ulps=0)
