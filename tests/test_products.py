"""The GPU's own products and convolutions, against float64, on both sides of each tile's edge.

Small whole numbers make each product exact in every type and order. Sizes are dynamic where they
can be, so that a case compiles its kernels once and then reaches all of them.
"""

import ml_dtypes
import numpy as np
import pytest

import onnxfuse
from support.devices import HAS_GPU, HAS_WGMMA, Device, needs_capability
from support.models import BFLOAT16, assert_close, graph, i64, noise, parse, type_name

LOOPS = ["wgmma", "mma"]
ROWS = [1, 2, 8, 9, 17, 32, 33, 63, 65, 129, 300, 1000, 4099, 20011]


def whole(shape, dtype="float16", seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


@pytest.fixture
def forced(monkeypatch):
    """Gives a function that runs a model on feeds, with one row of the GPU's table."""

    def make(row, model, **options):
        if not any(each.name == row and each.available for each in onnxfuse.implementations()):
            pytest.skip(f"this GPU lacks {row}")
        monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", row)
        session = Device("cuda").session(model, **options)

        def run(feeds, steps=None, schedule=""):
            explained = session.explain(feeds).steps
            assert any(row in s.implementations and schedule in s.schedule for s in explained)
            assert steps is None or len(explained) == steps
            first, second = (
                [
                    y.numpy() if isinstance(y, onnxfuse.Tensor) else y
                    for y in session.run(None, feeds)
                ]
                for _ in range(2)
            )
            assert [y.tobytes() for y in first] == [y.tobytes() for y in second]
            return first[0] if len(first) == 1 else first

        return run

    return make


def sizes(all_of_them):
    """Without a GPU, a small size and a large one compile most kinds of kernel."""
    return all_of_them if HAS_GPU else [all_of_them[1], all_of_them[-2]]


def layer(body, dtype, depth, more_inputs="", outputs="y", **weights):
    inputs = f"{type_name(dtype)}[n,{depth}] x{more_inputs}"
    return parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", 23, weights)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("dtype", "depth", "columns"),
    [
        ("float16", 200, 264),
        ("float16", 4160, 72),
        ("float16", 67, 1029),
        (BFLOAT16, 24, 8),
        ("float32", 1100, 133),
    ],
)
def test_a_layer_with_ragged_edges(forced, loop, dtype, depth, columns):
    w, b = whole((depth, columns), dtype, 1), whole(columns, dtype, 2)
    residual = f", {type_name(dtype)}[n,{columns}] r"
    body = "p = MatMul(x, w) q = Add(p, b) s = Add(q, r) y = Relu(s)"
    model = layer(body, dtype, depth, residual, w=w, b=b)
    run = forced(f"{loop}_product", model, tf32=loop == "wgmma")
    for rows in sizes(ROWS):
        x, r = whole((rows, depth), dtype, rows), whole((rows, columns), dtype, 3)
        y = run({"x": x, "r": r}, steps=None if depth % 8 else 1)
        assert_close(y, np.maximum(wide(x) @ wide(w) + wide(b) + wide(r), 0), ulps=0)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("dtype", "columns", "stored"),
    [("float16", 257, 10), ("float16", 398, 10), (BFLOAT16, 383, 1), ("float32", 327, 10)],
)
def test_rows_of_an_odd_length_are_stored_in_whole_words(forced, loop, dtype, columns, stored):
    w, b = whole((72, columns), dtype, 1), whole(columns, dtype, 2)
    body = f"p = MatMul(x, w) q = Add(p, b) y = Cast<to={stored}>(q)"
    run = forced(f"{loop}_product", layer(body, dtype, 72, w=w, b=b), tf32=loop == "wgmma")
    for rows in sizes(ROWS[6:]):
        x = whole((rows, 72), dtype, rows)
        assert_close(run({"x": x}, 1, "peeled"), wide(x) @ wide(w) + wide(b), ulps=0)


@pytest.mark.parametrize("loop", LOOPS)
def test_real_numbers_are_summed_in_float32(forced, loop):
    w = noise((4096, 256), "float16", 1)
    run = forced(f"{loop}_product", layer("y = MatMul(x, w)", "float16", 4096, w=w))
    for rows in sizes(ROWS[:-1]):
        x = noise((rows, 4096), "float16", rows)
        assert_close(run({"x": x}), wide(x) @ wide(w), ulps=1, atol=2e-3)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(("left", "right"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_batches_with_either_operand_transposed(forced, loop, left, right):
    def operand(name, is_transposed):
        return f"Transpose<perm=[0,1,3,2]>({name})" if is_transposed else f"Identity({name})"

    body = f"u = {operand('a', left)} v = {operand('b', right)} y = MatMul(u, v)"
    for rows, depth, columns in [(72, 136, 200), (1400, 64, 520)][: 1 + HAS_GPU]:
        u, v = whole((3, 2, rows, depth)), whole((3, 1, depth, columns), seed=1)
        feeds = {
            "a": np.ascontiguousarray(u.swapaxes(2, 3)) if left else u,
            "b": np.ascontiguousarray(v.swapaxes(2, 3)) if right else v,
        }
        run = forced(f"{loop}_product", graph(body, feeds))
        assert_close(run(feeds, steps=1 if loop == "wgmma" else None), wide(u) @ wide(v), ulps=0)


@pytest.mark.parametrize("loop", LOOPS)
def test_every_size_dynamic(forced, loop):
    like = {"a": whole((2, 2, 2, 5, 3)), "b": whole((2, 2, 2, 3, 5))}
    run = forced(f"{loop}_product", graph("y = MatMul(a, b)", like, dynamic=True))
    shapes = [(5, 3, 7), (64, 64, 64), (65, 130, 63), (700, 9, 333), (2, 2, 2)]
    for rows, depth, columns in sizes(shapes):
        a, b = whole((2, 3, 2, rows, depth)), whole((2, 3, 2, depth, columns), seed=1)
        assert_close(run({"a": a, "b": b}), wide(a) @ wide(b), ulps=0)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_gated_pair_is_one_step(forced, loop):
    gate, up = (whole((128, 208), seed=seed) / 4 for seed in (1, 2))
    body = "g = MatMul(x, gate) u = MatMul(x, up) s = Sigmoid(g) a = Mul(g, s) y = Mul(a, u)"
    run = forced(f"{loop}_product", layer(body, "float16", 128, gate=gate, up=up))
    for rows in sizes(ROWS[1:]):
        x = whole((rows, 128), seed=rows)
        g, u = wide(x) @ wide(gate), wide(x) @ wide(up)
        assert_close(run({"x": x}, 1, "two panels"), g / (1 + np.exp(-g)) * u, ulps=1)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("order", [[0, 2, 1, 3], [0, 2, 3, 1]])
def test_a_result_is_stored_as_its_reader_wants_it(forced, loop, order):
    w, positions = whole((40, 96), seed=1), whole((50, 96), seed=2)
    body = f"""p = MatMul(x, w) q = Add(p, positions) h = Reshape(q, heads)
               t = Transpose<perm={order}>(h) y = Cast<to=1>(t)"""
    weights = {"w": w, "positions": positions, "heads": i64(0, 0, 4, 24)}
    model = parse(f"g (float16[n,50,40] x) => (y) {{ {body} }}", 23, weights)
    run = forced(f"{loop}_product", model)
    for batch in sizes([2, 3, 7, 40, 300]):
        x = whole((batch, 50, 40), seed=batch)
        expected = (wide(x) @ wide(w) + positions).reshape(batch, 50, 4, 24).transpose(order)
        assert_close(run({"x": x}, steps=1), expected, ulps=0)


@pytest.mark.parametrize("loop", LOOPS)
def test_an_epilogue_gathers_and_reports_a_bad_index(forced, loop):
    w, table = whole((40, 96), seed=1), whole((10, 96), seed=2)
    body = "p = MatMul(x, w) e = Gather(table, ids) y = Mul(p, e)"
    run = forced(f"{loop}_product", layer(body, "float16", 40, ", int64[n] ids", w=w, table=table))
    x, ids = whole((70, 40)), np.arange(70) % 10
    assert_close(run({"x": x, "ids": ids}, steps=1), wide(x) @ wide(w) * table[ids], ulps=0)
    with pytest.raises(onnxfuse.InputError, match="10"):
        run({"x": x, "ids": ids + 1})


def test_two_layers_with_their_activations_are_two_steps(device):
    body = "p = MatMul(x, u) g = Gelu(p) q = MatMul(g, v) t = Tanh(q) y = Mul(t, x)"
    u, v = noise((64, 256), "float16", 1) / 8, noise((256, 64), "float16", 2) / 16
    model, x = layer(body, "float16", 64, u=u, v=v), noise((300, 64), "float16")
    (expected,) = onnxfuse.Session(model, "reference").run(None, {"x": x})
    assert_close(device.run(model, {"x": x})[0], expected, atol=5e-3)
    if device.name == "cuda" and HAS_WGMMA:  # Other GPUs leave so many rows to cuBLASLt.
        assert len(device.session(model).explain({"x": x}).steps) == 2


@pytest.mark.parametrize("loop", LOOPS)
def test_bytes_at_their_extremes(forced, loop):
    w = noise((1100, 136), "int8")
    w[:, :2] = [-128, 127]
    model = layer("y = MatMulInteger(x, w)", "uint8", 1100, w=w)
    run = forced(f"{loop}_product", model)
    for rows in sizes(ROWS):
        x = noise((rows, 1100), "uint8", rows)
        x[0] = 255
        assert_close(run({"x": x}), (wide(x) @ wide(w)).astype(np.int32))


def packed(codes, bits):
    count = 8 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % count)])
    return sum(codes[:, i::count] << i * bits for i in range(count)).astype(np.uint8)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("dtype", "bits", "block", "has_zeros", "depth", "columns"),
    [
        ("float16", 4, 32, False, 1120, 272),
        ("float16", 4, 128, True, 300, 77),
        ("float16", 2, 16, True, 400, 96),
        ("float16", 8, 32, True, 480, 272),
        (BFLOAT16, 4, 64, False, 192, 80),
        (BFLOAT16, 8, 32, False, 480, 272),
        ("float32", 4, 32, False, 1120, 272),
        ("float32", 4, 128, True, 300, 77),
        ("float32", 2, 64, True, 4096, 304),
        ("float32", 8, 32, True, 480, 96),
    ],
)
def test_quantized_weights(forced, loop, dtype, bits, block, has_zeros, depth, columns):
    needs_capability(8.0 if dtype == "float32" else 7.5)
    rng = np.random.default_rng(0)
    blocks = -(-depth // block)
    codes = rng.integers(0, 1 << bits, (columns, blocks * block))
    scales = rng.uniform(0.5, 2, (columns, blocks)).astype(dtype)
    zeros = rng.integers(0, 1 << bits, (columns, blocks)) if has_zeros else 1 << bits - 1
    weights = {"w": packed(codes, bits).reshape(columns, blocks, -1), "s": scales}
    if has_zeros:
        weights["z"] = packed(zeros, bits)
    attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}"
    body = f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(weights)})"
    run = forced(f"{loop}_quantized", layer(body, dtype, depth, **weights))
    centred = codes.reshape(columns, blocks, block) - np.asarray(zeros)[..., None]
    w = (centred * wide(scales)[..., None]).reshape(columns, -1)[:, :depth].astype(dtype)
    for rows in sizes(ROWS):
        x = whole((rows, depth), dtype, rows)
        # Without a GPU the CPU stands in, and it does not round the weights.
        slack = 1e-2 if HAS_GPU else 2.0**bits
        if dtype == "float32":
            x = noise(x.shape, seed=rows)
            slack = 2e-7 * (np.abs(wide(x)) @ np.abs(wide(w).T)).max()
        assert_close(run({"x": x}), wide(x) @ wide(w).T, ulps=1, atol=slack)


def test_float32_rows_times_codes_keep_their_range(forced):
    needs_capability(8.0)
    weights = {"w": np.full((80, 4, 16), 0x9A, np.uint8), "s": np.full((80, 4), 1 / 3, np.float32)}
    body = "y = com.microsoft.MatMulNBits<K=128, N=80, block_size=32>(x, w, s)"
    x = np.zeros((5, 128), np.float32)
    x[:, 77] = [np.inf, -np.inf, np.nan, 1.2345678e37, -1.2345678e-25]
    y = forced("mma_quantized", layer(body, "float32", 128, **weights))({"x": x}, steps=1)
    assert_close(y, np.tile(wide(x[:, 77:78]) * weights["s"][0, 0], 80), ulps=1)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_weights_that_are_looked_up(forced, loop, dtype):
    weights = {"w": noise(80 * 96, "uint8"), "s": (whole(80 * 3) / 4).astype(dtype)}
    body = "y = com.microsoft.MatMulBnb4<K=192, N=80, block_size=64, quant_type=1>(x, w, s)"
    model = layer(body, dtype, 192, **weights)
    run = forced(f"{loop}_quantized", model)
    (w,) = onnxfuse.Session(model, "reference").run(None, {"x": np.eye(192).astype(dtype)})
    for rows in sizes(ROWS):
        x = whole((rows, 192), dtype, rows)
        slack = 0.01 if dtype == "float16" else 0.08  # Levels are rounded before they are scaled.
        assert_close(run({"x": x}), wide(x) @ wide(w), ulps=1, atol=slack)


def nibbles(name, columns, seed, dtype="float16", level=0):
    """A node, its weights, and the matrix that they stand for."""
    codes = np.random.default_rng(seed).integers(0, 16, (columns, 1024))
    weights = {
        f"{name}w": packed(codes, 4).reshape(columns, 32, 16),
        f"{name}s": np.full((columns, 32), 1 / 16, dtype),
    }
    how = f"K=1024, N={columns}, block_size=32, accuracy_level={level}"
    node = f"{name} = com.microsoft.MatMulNBits<{how}>(x, {name}w, {name}s)"
    return node, weights, (codes.T - 8) / 16


@pytest.mark.parametrize("loop", LOOPS)
def test_a_gated_pair_of_quantized_layers_is_one_step(forced, loop):
    (first, gate, g), (second, up, u) = nibbles("g", 96, 1), nibbles("u", 96, 2)
    body = f"{first} {second} a = Relu(g) y = Mul(a, u)"
    run = forced(f"{loop}_quantized", layer(body, "float16", 1024, **gate, **up))
    for rows in sizes(ROWS):
        x = whole((rows, 1024), seed=rows)
        assert_close(run({"x": x}, 1, "two panels"), np.maximum(x @ g, 0) * (x @ u), ulps=1)


@pytest.mark.parametrize("loop", LOOPS)
def test_quantized_layers_of_one_input_are_one_product(forced, loop):
    nodes, weights, matrices = zip(*map(nibbles, "qkv", [72, 40, 33], range(3)), strict=True)
    together = {name: array for each in weights for name, array in each.items()}
    run = forced(
        f"{loop}_quantized", layer(" ".join(nodes), "float16", 1024, "", "q, k, v", **together)
    )
    x = whole((5, 1024))
    for y, w in zip(run({"x": x}, schedule="5 x 1024 x 176"), matrices, strict=True):
        assert_close(y, (x @ w).astype(y.dtype), ulps=0)


@pytest.mark.parametrize(("level", "options"), [(4, {}), (0, {"precision": "float16"})])
def test_float32_rows_meet_packed_weights_where_they_may_be_rounded(forced, level, options):
    node, weights, w = nibbles("y", 72, 1, "float32", level)
    run = forced("mma_quantized", layer(node, "float32", 1024, **weights), **options)
    for rows in sizes(ROWS):
        x = whole((rows, 1024), "float32", rows)
        x[:, ::32] = 0 if HAS_GPU else 127 * level // 4  # So that the CPU's bytes hold the rows.
        assert_close(run({"x": x}), x @ w, ulps=0)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("kind", "dtype", "depth", "columns"),
    [(ml_dtypes.float8_e4m3fn, "float16", 1100, 392), (ml_dtypes.float8_e5m2, "float32", 70, 33)],
)
def test_float8(forced, loop, kind, dtype, depth, columns):
    needs_capability(8.9)
    scales = np.where(np.arange(columns) % 2, 0.5, 0.25).astype(dtype)
    weights = {"r": np.array(0.5, dtype), "z": np.zeros((), kind), "s": scales}
    w = whole((depth, columns), kind, 1)
    body = """q = QuantizeLinear(x, r, z) a = DequantizeLinear(q, r, z)
              b = DequantizeLinear<axis=1>(w, s) y = MatMul(a, b)"""
    run = forced(f"{loop}_product", layer(body, dtype, depth, w=w, **weights))
    for rows in sizes(ROWS):
        x = whole((rows, depth), dtype, rows)
        assert_close(run({"x": x}, 2, "float8"), wide(x) @ wide(w) * scales, ulps=0)


@pytest.mark.parametrize("loop", LOOPS)
def test_long_sums_of_float8_keep_their_digits(forced, loop):
    needs_capability(8.9)
    kind = ml_dtypes.float8_e4m3fn
    w, x = (
        abs(noise(shape)).astype(kind) for shape in [(16384, 384), (6000 if HAS_GPU else 9, 16384)]
    )
    body = "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)"
    run = forced(f"{loop}_product", layer(body, kind, 16384, w=w, s=np.float32(1)))
    np.testing.assert_allclose(run({"x": x}, 1, "float8"), wide(x) @ wide(w), rtol=1e-3)


@pytest.mark.parametrize("loop", LOOPS)
def test_operands_at_odd_addresses(cuda, forced, loop):
    torch = pytest.importorskip("torch")
    a, b = whole((70, 64)), whole((64, 72), seed=1)
    run = forced(f"{loop}_product", graph("y = MatMul(a, b)", {"a": a, "b": b}))
    shifted = [torch.from_numpy(np.append(np.half(0), x)).cuda()[1:].view(x.shape) for x in (a, b)]
    y = run(dict(zip("ab", shifted, strict=True)), schedule="realigned")
    assert_close(y, wide(a) @ wide(b), ulps=0)


def convolved(x, w, groups=1, strides=None, dilations=None, pads=None):
    axes = x.ndim - 2
    strides, dilations, pads = (
        strides or [1] * axes,
        dilations or [1] * axes,
        pads or [0] * 2 * axes,
    )
    x = np.pad(wide(x), [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)])
    reach = [(taps - 1) * step + 1 for taps, step in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, axis=range(2, 2 + axes))
    windows = windows[tuple(slice(None, None, step) for step in [1, 1, *strides, *dilations])]
    summed = ([1, *range(2 + axes, 2 + 2 * axes)], list(range(1, 2 + axes)))
    parts = zip(np.split(windows, groups, 1), np.split(wide(w), groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*part, summed) for part in parts], -1), -1, 1)


def convolution(operator, dtype, filters, how, then="y = Identity(c)", **weights):
    attributes = ", ".join(f"{name.replace('groups', 'group')}={how[name]}" for name in how)
    spatial = ",".join(f"s{axis}" for axis in range(len(filters) - 2))
    image = f"{type_name(dtype)}[n,{filters[1] * how['groups']},{spatial}] x"
    body = f"c = {operator}<{attributes}>(x, {', '.join(weights)}) {then}"
    return parse(f"g ({image}) => (y) {{ {body} }}", 23, weights)


def images(filters, how):
    sides = {1: [40, 41, 129, 1000, 9001], 2: [9, 10, 17, 31, 75], 3: [5, 6, 7, 12, 19]}
    axes = len(filters) - 2
    for batch, side in sizes(list(zip([1, 2, 1, 3, 5], sides[axes], strict=True))):
        yield (batch, filters[1] * how["groups"], *(side + axis for axis in range(axes)))


WINDOWS = [
    ("float16", (72, 3, 7, 7), {"groups": 1, "strides": [2, 2], "pads": [3, 3, 3, 3]}),
    ("float16", (136, 80, 3, 3), {"groups": 1, "pads": [1, 0, 2, 1]}),
    ("float16", (72, 128, 3, 2), {"groups": 1, "strides": [1, 3], "pads": [1, 0, 2, 1]}),
    (BFLOAT16, (48, 64, 2, 3), {"groups": 2, "dilations": [3, 2], "pads": [0, 3, 1, 0]}),
    ("float16", (36, 12, 3, 2), {"groups": 3, "dilations": [2, 3], "pads": [2, 2, 2, 2]}),
    (BFLOAT16, (16, 8, 5), {"groups": 1, "strides": [3], "pads": [4, 0]}),
    ("float32", (20, 6, 2, 3, 2), {"groups": 2, "strides": [1, 2, 1], "pads": [1, 1, 0, 0, 1, 1]}),
]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(("dtype", "filters", "how"), WINDOWS)
def test_a_convolution(forced, loop, dtype, filters, how):
    w, b = whole(filters, dtype, 1), whole(filters[0], dtype, 2)
    model = convolution("Conv", dtype, filters, how, "y = Relu(c)", w=w, b=b)
    run = forced(f"{loop}_convolution", model, tf32=loop == "wgmma")
    for shape in images(filters, how):
        x = whole(shape, dtype)
        expected = convolved(x, w, **how) + wide(b).reshape(-1, *[1] * (x.ndim - 2))
        assert_close(run({"x": x}, steps=2), np.maximum(expected, 0), ulps=0)


@pytest.mark.parametrize(
    ("row", "filters", "groups"),
    [
        ("wgmma_convolution", (40, 20, 3, 3), 2),
        ("mma_convolution", (40, 20, 3, 3), 2),
        ("depthwise_patches", (18, 1, 3, 3), 18),
    ],
)
def test_a_convolution_of_bytes_is_padded_with_its_zero_point(forced, row, filters, groups):
    w, how = noise(filters, "int8"), {"groups": groups, "pads": [1, 2, 1, 0]}
    run = forced(row, convolution("ConvInteger", "uint8", filters, how, w=w, z=np.uint8(201)))
    for shape in images(filters, how):
        x = noise(shape, "uint8")
        assert_close(run({"x": x}), convolved(wide(x) - 201, w, **how).astype(np.int32))


@pytest.mark.parametrize("loop", LOOPS)
def test_a_convolution_of_float8(forced, loop):
    needs_capability(8.9)
    filters, how = (40, 24, 3, 3), {"groups": 1, "pads": [1, 2, 1, 0]}
    weights = {"w": whole(filters, ml_dtypes.float8_e4m3fn, 1), "s": np.float32(0.5)}
    body = """q = QuantizeLinear<output_dtype=17>(x, s) a = DequantizeLinear(q, s)
              b = DequantizeLinear(w, s) y = Conv<pads=[1,2,1,0]>(a, b)"""
    model = parse(f"g (float[n,24,h,v] x) => (y) {{ {body} }}", 23, weights)
    run = forced(f"{loop}_convolution", model)
    for shape in images(filters, how):
        x = whole(shape, "float32")
        assert_close(run({"x": x}, 2, "float8"), convolved(x, weights["w"], **how) / 2, ulps=0)


@pytest.mark.parametrize(
    ("row", "dtype", "filters", "how"),
    [
        (
            "patches",
            "float16",
            (34, 1, 6, 5),
            {"strides": [2, 1], "dilations": [2, 1], "pads": [3, 0, 2, 4]},
        ),
        ("patches", "float16", (96, 1, 7, 7), {"pads": [3, 3, 3, 3]}),
        ("patches", "float32", (19, 1, 3, 5), {"strides": [2, 2], "pads": [0, 2, 1, 1]}),
        ("patches", BFLOAT16, (6, 1, 9), {"dilations": [3], "pads": [24, 0]}),
        ("tiles", "float16", (96, 1, 7, 7), {"pads": [3, 3, 3, 3]}),
        ("tiles", BFLOAT16, (36, 1, 6, 5), {"pads": [5, 0, 0, 1]}),
        ("tiles", "float16", (8, 1, 13, 12), {"pads": [2, 9, 10, 8]}),
        ("tiles", "float16", (4, 1, 1, 2), {"pads": [0, 0, 0, 0]}),
    ],
)
def test_a_depthwise_convolution(forced, row, dtype, filters, how):
    w, b, how = whole(filters, dtype, 1), whole(filters[0], dtype, 2), how | {"groups": filters[0]}
    model = convolution("Conv", dtype, filters, how, "y = Relu(c)", w=w, b=b)
    run = forced(f"depthwise_{row}", model)
    for shape in images(filters, how):
        x = whole(shape, dtype)
        expected = convolved(x, w, **how) + wide(b).reshape(-1, *[1] * (x.ndim - 2))
        assert_close(run({"x": x}), np.maximum(expected, 0), ulps=0)


@pytest.mark.parametrize("row", ["patches", "tiles"])
@pytest.mark.parametrize("offset", [0, 1])
def test_a_depthwise_layer_with_its_channels_last_is_one_step(forced, row, offset):
    w, how = whole((400, 1, 7, 7), seed=1), {"groups": 400, "pads": [3, 3, 3, 3]}
    body = """t = Transpose<perm=[0,3,1,2]>(x) c = Conv<group=400, pads=[3,3,3,3]>(t, w)
              u = Transpose<perm=[0,2,3,1]>(c) y = Add(u, x)"""
    run = forced(f"depthwise_{row}", layer(body, "float16", "15,9,400", w=w))
    x = given = whole((4, 15, 9, 400))
    if HAS_GPU:
        torch = pytest.importorskip("torch")
        given = (
            torch.from_numpy(np.append(np.zeros(offset, x.dtype), x)).cuda()[offset:].view(x.shape)
        )
    expected = np.moveaxis(convolved(np.moveaxis(x, 3, 1), w, **how), 1, 3) + x
    assert_close(run({"x": given}, steps=1), expected, ulps=0)


@pytest.mark.parametrize("odd_one", [np.inf, -np.inf, np.nan])
def test_a_pixel_that_is_not_finite_reaches_only_its_own_windows(forced, odd_one):
    filters, how = (40, 1, 7, 7), {"groups": 40, "pads": [3, 3, 3, 3]}
    w, x = whole(filters, seed=1) + np.float16(3), whole((3, 40, 16, 19))
    x[1, 34, 0, 9] = x[2, 3, 15, 18] = odd_one
    y = forced("depthwise_tiles", convolution("Conv", "float16", filters, how, w=w))({"x": x})
    assert np.count_nonzero(~np.isfinite(y)) == 4 * 7 + 4 * 4
    assert_close(y, convolved(x, w, **how), ulps=0)
