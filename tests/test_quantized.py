"""Quantising, and products with quantised weights at sizes where those stay quantised."""

import pickle

import numpy as np
import pytest

import onnxfuse
from support.devices import needs_capability
from support.models import assert_close, exact, graph, noise

ROWS = [1, 5, 31]


def assert_multiplies(device, body, weights, dtype, **constants):
    depth = len(weights)
    model = graph(body, {"x": noise((1, depth), dtype)}, dynamic=True, **constants)
    session = device.session(model)
    for rows in ROWS:
        x = noise((rows, depth), dtype, 1)
        expected = exact(x) @ weights
        tolerance = (2e-3 if dtype == "float16" else 1e-5) * abs(expected).max()
        assert_close(session.run(None, {"x": x})[0], expected, atol=tolerance)
    if device.name == "cpu":
        assert session.explain({"x": x}).steps[-1].implementations == ["quantized_weights"]


@pytest.mark.parametrize("rows", [1, 5, 100])
@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.MatMulNBits<K=512, N=640, bits=4, block_size=32>(x, nibbles, scales)",
        "d = DequantizeLinear(codes, scale) y = MatMul(x, d)",
    ],
    ids=["int4", "int8"],
)
def test_weights_are_never_expanded_in_memory(device, body, rows):
    if device.name == "cuda":
        needs_capability(8.0)
    feeds = {"x": noise((rows, 512))}
    weights = {
        "nibbles": noise((640, 16, 16), "uint8"),
        "scales": noise((640, 16)),
        "codes": noise((512, 640), "int8"),
        "scale": np.float32(0.5),
    }
    session = device.session(graph(body, feeds, **weights))
    session.run(None, feeds)
    (stage,) = session.explain(feeds).stages
    assert stage.arena_bytes - feeds["x"].nbytes + session.stats()["weight_bytes"] < 512 * 640 * 2


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("bits", "block"), [(2, 16), (4, 16), (4, 32), (4, 128), (8, 32)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_blocks_of_codes(device, dtype, bits, block, has_zeros):
    depth, columns = 300, 277
    blocks = -(-depth // block)
    packed = noise((columns, blocks, block * bits // 8), "uint8")
    codes = (packed[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1).reshape(
        columns, blocks, -1
    )
    scales = noise((columns, blocks, 1), dtype, 2)
    zeros = noise(scales.shape, dtype, 3) if has_zeros else np.full_like(scales, 1 << bits - 1)
    weights = ((codes - exact(zeros)) * exact(scales)).reshape(columns, -1)[:, :depth].T
    attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}"
    body = f"y = com.microsoft.MatMulNBits<{attributes}>(x, w, s{', z' * has_zeros})"
    assert_multiplies(device, body, weights, dtype, w=packed, s=scales[..., 0], z=zeros[..., 0])


def has_row(name):
    return any(row.name == name and row.available for row in onnxfuse.implementations())


@pytest.mark.parametrize("block", [32, 128])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_rows_become_bytes_only_where_the_model_allows(block, has_zeros):
    if not has_row("bytes_by_nibbles"):
        pytest.skip("this processor has no kernel for it")
    depth, columns = 384, 87
    packed = noise((columns, depth // block, block // 2), "uint8")
    packed[:9] = 255
    scales = noise((columns, depth // block, 1), seed=2)
    zeros = noise(scales.shape, seed=3) + 8 if has_zeros else 8 + 0 * scales
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(columns, -1, block)
    weights = ((codes - exact(zeros)) * exact(scales)).reshape(columns, depth).T
    for level, row, accuracy in [(4, "bytes_by_nibbles", 1e-6), (1, "quantized_weights", 1e-5)]:
        attributes = f"K={depth}, N={columns}, block_size={block}, accuracy_level={level}"
        body = f"y = com.microsoft.MatMulNBits<{attributes}>(x, w, s{', z' * has_zeros})"
        constants = {"w": packed, "s": scales[..., 0], "z": zeros[..., 0]}
        session = onnxfuse.Session(
            graph(body, {"x": noise((1, depth))}, dynamic=True, **constants), "cpu"
        )
        for rows in [1, 2, 3, 5, 6, 31]:
            # Bytes hold these exactly, and the first row makes the largest sums that there are.
            x = np.random.default_rng(rows).integers(-127, 128, (rows, depth)).astype("float32")
            x[:, ::16] = x[:, 1::16] = x[0] = 127
            expected = exact(x) @ weights
            assert_close(
                session.run(None, {"x": x})[0], expected, atol=accuracy * abs(expected).max()
            )
        assert session.explain({"x": x}).steps[-1].implementations == [row]

        x = noise((4, depth))
        x[1], x[2, 5], x[3, 70] = 0, np.nan, np.inf
        (y,) = session.run(None, {"x": x})
        assert np.linalg.norm(y[0] - x[0] @ weights) < 0.02 * np.linalg.norm(y[0])
        assert not y[1].any()
        assert not np.isfinite(y[2:]).any()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_weights_are_quantised_on_loading(device, weights, dtype):
    w, small = noise((256, 300), dtype), noise((300, 8), dtype, 2)
    w[:32, 0] = 0
    blocks = w.astype(np.float32).T.reshape(300, -1, 32)
    farthest = np.take_along_axis(blocks, abs(blocks).argmax(2, keepdims=True), 2)
    is_tied = blocks.max(2, keepdims=True) == -blocks.min(2, keepdims=True)
    farthest = np.where(is_tied, abs(farthest), farthest)
    scales = abs(farthest) / 127 if weights == "int8" else farthest / -8
    codes = np.rint(blocks / np.where(scales == 0, 1, scales)).clip(
        max=127 if weights == "int8" else 7
    )
    quantised = (codes * exact(scales)).reshape(300, 256).T

    feeds = {"x": noise((1, 256), dtype, 1)}
    model = graph(
        "y = MatMul(x, w) z = MatMul(y, small)", feeds, "y, z", dynamic=True, w=w, small=small
    )
    session = pickle.loads(pickle.dumps(device.session(model, weights=weights)))
    for rows in (1, 9):
        x = noise((rows, 256), dtype, 1)
        y, z = session.run(None, {"x": x})
        for actual, expected in [(y, exact(x) @ quantised), (z, exact(y) @ small)]:
            tolerance = (2e-3 if dtype == "float16" else 1e-5) * abs(expected).max()
            assert_close(actual, expected, atol=tolerance)
    assert session.stats()["weight_bytes"] < w.size * {"int8": 1.4, "int4": 0.9}[weights]


@pytest.mark.parametrize("weights", ["int16", "int 4"])
def test_other_weights_are_refused(weights):
    with pytest.raises(onnxfuse.InputError, match=r"weights is .*; use int8 or int4"):
        onnxfuse.Session(graph("y = Abs(x)", {"x": noise(1)}), "cpu", weights=weights)


@pytest.mark.parametrize("stored", ["int8", "uint8"])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("shape", [(), (277,)])
def test_a_weight_behind_dequantize_linear(device, stored, is_transposed, shape):
    codes, scale, zero = noise((300, 277), stored), noise(shape, seed=2), noise(shape, stored, 3)
    weights = (codes.astype(float) - zero) * exact(scale)
    axis, flag = (0, 1) if is_transposed else (1, 0)
    body = f"d = DequantizeLinear<axis={axis}>(w, s, z) y = Gemm<transB={flag}>(x, d)"
    stored_codes = codes.T if is_transposed else codes
    assert_multiplies(device, body, weights, "float32", w=stored_codes, s=scale, z=zero)


@pytest.mark.parametrize("left", ["int8", "uint8"])
@pytest.mark.parametrize("right", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("a_shape", "p_shape", "b_shape", "q_shape"),
    [
        ((2, 13, 301), (), (301, 77), (77,)),
        ((3, 7, 18), (3, 7, 1), (3, 18, 130), (3, 1, 130)),
        ((7, 18), (7,), (2, 18, 5), ()),
        ((2200,), (), (2200, 3), (1,)),
        ((5, 3), (), (3,), ()),
        ((5, 0), (), (0, 3), ()),
    ],
)
def test_integer_matmul(device, left, right, a_shape, p_shape, b_shape, q_shape):
    a, p = noise(a_shape, left), noise(p_shape, left, 1)
    b, q = noise(b_shape, right, 2), noise(q_shape, right, 3)
    body = "y = MatMulInteger(a, b, p, q) z = MatMulInteger(a, b)"
    by_row = p[:, None] if p.ndim == 1 else p
    expected = [(a.astype(int) - by_row) @ (b.astype(int) - q), a.astype(int) @ b]
    for weights in ({}, {"b": b, "q": q}):
        feeds = {"a": a, "p": p} | ({} if weights else {"b": b, "q": q})
        results = device.run(graph(body, feeds, "y, z", dynamic=True, **weights), feeds)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted.astype("int32"), strict=True)


def test_extreme_bytes_neither_saturate_nor_round(device):
    feeds = {"a": np.full((7, 1027), 255, "uint8")}
    b = np.tile(np.array([-128, 127], "int8"), (1027, 40))
    (y,) = device.run(graph("y = MatMulInteger(a, b)", feeds, b=b), feeds)
    np.testing.assert_array_equal(y, feeds["a"].astype(int) @ b)


@pytest.mark.parametrize("stored", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("size", [1, 7, 100, 3001])
def test_quantising_rounds_to_even_and_saturates(device, stored, size):
    limits = np.iinfo(stored)
    edges = [2.5, 1.5, 4e4, 7e4, 3e9, np.inf, 2 * limits.max + 1, 2 * limits.min - 1]
    x = np.resize(np.float32([*edges, *np.negative(edges), *noise(37) * limits.max]), size)
    zero = np.array(3, stored)
    model = graph("y = QuantizeLinear(x, s, z)", {"x": x}, s=np.float32(2), z=zero)
    expected = np.clip(np.rint(x / 2) + 3, limits.min, limits.max).astype(stored)
    np.testing.assert_array_equal(device.run(model, {"x": x})[0], expected, strict=True)
