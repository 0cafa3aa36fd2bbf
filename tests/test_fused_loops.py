"""The CPU's generated loops, against the reference evaluator, on values at every edge."""

import numpy as np
import onnx
import pytest

import onnxfuse
from support.models import BFLOAT16, graph, noise

pytestmark = pytest.mark.skipif(
    not onnxfuse.devices()[0].detail.split()[-1].startswith("AVX"), reason="loops need AVX2"
)

EDGES = [0, -0.0, 0.5, -0.5, 1.5, 2.5, 127.5, 255.5, -128.5, 65504, 65520, 2**31, -(2**31), 3e38]
EDGES += [1e-40, 6e-8, np.inf, -np.inf, np.nan]

# A row of one vector and a bit, rows that are taken as one, and several tiles with a ragged end.
SHAPES = [(3, 17), (40, 5), (7, 77), (3, 2501)]


def edgy(shape, dtype, seed):
    values = noise(shape, dtype, seed)
    if values.dtype.kind in "iub":
        return values
    rng = np.random.default_rng(seed)
    with np.errstate(over="ignore"):
        edges = rng.choice(EDGES, shape).astype(dtype)
    return np.where(rng.random(shape) < 0.3, edges, values * 100).astype(dtype)


def check(body, feeds, outputs="y", **constants):
    model = graph(body, feeds, outputs, **constants)
    session = onnxfuse.Session(model, "cpu")
    expected = onnxfuse.Session(model, "reference").run(None, feeds)
    for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
        assert actual.dtype == wanted.dtype
        np.testing.assert_array_equal(actual.astype(np.float64), wanted.astype(np.float64))
    schedules = [step.schedule for step in session.explain(feeds).steps]
    assert any("fused loop" in schedule for schedule in schedules), schedules
    return schedules


def operands(shape, dtype):
    """A whole matrix, a row, a column and a scalar."""
    shapes = {"a": shape, "r": shape[1:], "c": (shape[0], 1), "s": (1,)}
    return {name: edgy(own, dtype, seed) for seed, (name, own) in enumerate(shapes.items())}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int32", "int16", "int8", "uint8", "uint16"])
def test_arithmetic_with_each_kind_of_operand_on_each_side(shape, dtype):
    ops = ["Add", "Sub", "Mul", "Max", "Min"]
    ops += ["Div"] if dtype == "float32" else ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]
    for op in ops:
        body = f"p = {op}(a, r) q = {op}(c, p) y = {op}(q, s) z = {op}(s, p) w = {op}(p, c)"
        check(body, operands(shape, dtype), "y, z, w")


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_comparisons_and_choices(shape, dtype):
    for op in ["Equal", "Less", "LessOrEqual", "Greater"]:
        body = f"""m = Max(a, r)  k = {op}(m, a)  l = {op}(c, m)  b = Xor(k, given)
                   y = Where(b, m, s)  z = Where(l, c, m)"""
        check(body, operands(shape, dtype) | {"given": noise(shape, bool)}, "y, z, k")


@pytest.mark.parametrize("op", ["Neg", "Abs", "Floor", "Ceil", "Round", "Sqrt"])
@pytest.mark.parametrize("dtype", ["float32", "float16", BFLOAT16], ids=str)
def test_functions_of_one_float(op, dtype):
    check(f"m = Min(a, r) y = {op}(m)", operands((7, 77), dtype))


@pytest.mark.parametrize("bound", [0.0, -0.0, 6.0, np.inf, np.nan])
@pytest.mark.parametrize("op", ["Max", "Min"])
def test_a_constant_bound_keeps_nan_and_the_zero_of_a_narrow_tile(op, bound):
    x = np.tile(np.float32([-0.0, 0, np.nan]), 20)
    body, constants = f"y = {op}(x, bound)", {"bound": np.float32(bound)}
    check(body, {"x": edgy((77,), "float32", 0)}, **constants)
    wide, narrow = (
        onnxfuse.Session(graph(body, {"x": part}, **constants), "cpu").run(None, {"x": part})[0]
        for part in (x, x[:3])
    )
    assert wide[:3].tobytes() == narrow.tobytes()


def test_functions_of_integers():
    check("m = Min(a, r) y = Neg(m) z = Abs(m)", operands((7, 77), "int32"), "y, z")
    body = """n = BitwiseAnd(r, low)  y = BitShift<direction = "LEFT">(a, n)
              z = BitShift<direction = "RIGHT">(a, n)"""
    check(body, operands((7, 77), "uint16"), "y, z", low=np.uint16(63))


TYPES = ["float32", "float16", BFLOAT16, "int32", "int16", "uint16", "int8", "uint8", "bool"]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("source", ["float32", "int32"])
def test_casts_that_are_stored_and_casts_that_are_read_back(shape, source):
    def code(dtype):
        return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    for target in TYPES:
        body = f"""m = Add(a, r)  y = Cast<to = {code(target)}>(m)
                   back = Cast<to = {code(source)}>(y)  z = Sub(back, c)"""
        check(body, operands(shape, source), "y, z")


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_two_requantisations_are_one_loop(dtype):
    feeds = {"a": edgy((9, 300), "float32", 0), "b": noise((9, 300), dtype)}
    body = """q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, z)
              e = DequantizeLinear(b, t, z)  f = Add(d, e)  y = QuantizeLinear(f, t, z)"""
    constants = {"s": np.float32(0.7), "t": np.float32(1.3), "z": np.array(5, dtype)}
    (schedule,) = check(body, feeds, **constants)
    assert schedule.endswith("1 fused loop")


def test_more_streams_and_more_live_values_than_there_are_registers():
    feeds = {f"x{i}": noise((5, 333), "int32", i) for i in range(20)}
    body = [f"p{i} = Mul(x{i}, x{i})" for i in range(20)]
    body += [f"u{i} = Add({f'u{i - 1}' if i else 'x0'}, p{i})" for i in range(20)]
    body += [f"v{i} = BitwiseXor({f'v{i - 1}' if i else 'u19'}, p{i})" for i in range(20)]
    check(" ".join(body), feeds, "v19")


@pytest.mark.parametrize("columns", [3, 16, 24, 70])
def test_the_epilogue_of_a_product(columns):
    rng = np.random.default_rng(0)
    feeds = {"x": rng.integers(-9, 9, (50, 12)).astype(np.float32)}
    feeds["skip"] = edgy((50, columns), "float32", 1)
    w = rng.integers(-9, 9, (12, columns)).astype(np.float32)
    check("p = MatMul(x, w) q = Mul(p, skip) r = Abs(q) y = Sub(r, p)", feeds, w=w)


FUNCTIONS = ["Exp", "Log", "Sin", "Cos", "Tanh", "Erf", "Sigmoid", "Softplus", "Elu", "Mish"]


@pytest.mark.parametrize("op", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "float16", BFLOAT16], ids=str)
def test_a_function_has_the_same_bits_in_a_loop_as_in_a_tile_too_narrow_for_one(op, dtype):
    # The first tile has no angle so large that its loop would give up, and the second has.
    x = np.concatenate([noise((1024,), dtype) * 4, edgy((1001,), dtype, 0)]).astype(dtype)
    whole = onnxfuse.Session(graph(f"y = {op}(x)", {"x": x}), "cpu")
    narrow = onnxfuse.Session(graph(f"y = {op}(x)", {"x": x[:5]}), "cpu")
    pieces = [narrow.run(None, {"x": piece})[0] for piece in x.reshape(-1, 5)]
    (y,) = whole.run(None, {"x": x})
    np.testing.assert_array_equal(y.astype(np.float64), np.concatenate(pieces).astype(np.float64))
    (step,) = whole.explain({"x": x}).steps
    assert step.schedule.endswith("1 fused loop")


def test_values_wait_in_memory_while_functions_take_the_registers():
    feeds = {name: noise((5, 333), "float32", seed) for seed, name in enumerate("abcd")}
    body = """e = Erf(a)  t = Tanh(b)  s = Sigmoid(c)  p = Softplus(d)
              u = Mul(p, a)  v = Add(u, s)  w = Mul(v, t)  y = Add(w, e)"""
    model = graph(body, feeds)
    session = onnxfuse.Session(model, "cpu")
    expected = onnxfuse.Session(model, "reference").run(None, feeds)
    np.testing.assert_allclose(session.run(None, feeds), expected, 1e-6, 1e-6)
    assert session.explain(feeds).steps[0].schedule.endswith("1 fused loop")
