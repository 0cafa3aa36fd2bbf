"""Quantising, and products with quantised weights at sizes where those stay quantised."""

import numpy as np
import pytest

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
def test_weights_are_never_expanded_in_memory(request, device, body, rows):
    if device.name == "cuda" and rows > 1:
        reason = "the GPU expands the weights for cuBLASLt"
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))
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
