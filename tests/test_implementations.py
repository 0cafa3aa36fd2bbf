"""Every row of either table, forced on every case that it accepts."""

import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, graph, noise


def whole(shape, dtype="float32", seed=0):
    """Products of these are exact in every type and order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def product(left, right, dtype="float32"):
    body = "p = MatMul(x, w) q = Add(p, b) y = Relu(q)"
    return (
        body,
        {"x": whole(left, dtype)},
        {"w": whole(right, dtype, 1), "b": whole(right[-1], dtype)},
    )


def quantized(rows, columns):
    body = "d = DequantizeLinear(w, s) y = MatMul(x, d)"
    weights = {"w": whole((256, columns), "int8"), "s": np.full(columns, 0.5, "float32")}
    return body, {"x": whole((rows, 256))}, weights


def nibbles():
    body = "y = com.microsoft.MatMulNBits<K=256, N=70, block_size=32, accuracy_level=4>(x, w, s)"
    x = whole((5, 256))
    x[:, ::32] = 127  # So that bytes hold the rows exactly.
    return body, {"x": x}, {"w": noise((70, 8, 16), "uint8"), "s": whole((70, 8))}


def levels(rows):
    body = "y = com.microsoft.MatMulBnb4<K=128, N=70, block_size=64, quant_type=1>(x, w, s)"
    return body, {"x": whole((rows, 128))}, {"w": noise(70 * 64, "uint8"), "s": whole(140) / 4}


def integer_convolution(filters, groups):
    weights = {"w": noise((filters, 18 // groups, 3, 2), "int8"), "p": np.uint8(7)}
    return (
        f"y = ConvInteger<pads=[1,0,2,1], group={groups}>(x, w, p)",
        {"x": noise((2, 18, 9, 11), "uint8")},
        weights,
    )


def integers(left, right):
    return "y = MatMulInteger(x, w)", {"x": noise(left, "uint8")}, {"w": noise(right, "int8")}


def convolution(image, filters, attributes, dtype="float32"):
    body = f"c = Conv<{attributes}>(x, w, b) y = Relu(c)"
    return (
        body,
        {"x": whole(image, dtype)},
        {"w": whole(filters, dtype, 1), "b": whole(filters[0], dtype)},
    )


def grouped(tokens, body="y = GroupedMatMul(x, w, choices)", dtype="float32"):
    feeds = {"x": whole((tokens, 64)), "choices": whole((tokens, 2), "int64") + 2}
    return body, feeds, {"w": whole((5, 64, 37), dtype, 1), "s": np.float32(0.5)}


def attention(depth):
    feeds = {name: noise((2, 3, 37, depth), seed=ord(name)) for name in "qkv"}
    return "y = Attention<is_causal=1>(q, k, v)", feeds, {}


def attention_of_halves():
    """Each query all but ignores the keys that are not its own, so the result is exact."""
    keys = 16 * np.where(np.arange(130)[:, None] >> np.arange(8) & 1, 1, -1).astype("float16")
    feeds = dict.fromkeys("qk", np.tile(keys, (4, 9, 1, 1))) | {
        "v": whole((4, 9, 130, 8), "float16")
    }
    return "y = Attention<is_causal=1>(q, k, v)", feeds, {}


FLOAT_PRODUCTS = "gemm cublaslt reduction"
OWN_PRODUCTS = "wgmma_product mma_product"
BYTE_KERNELS = ["amx", "vnni", "i8mm", "sdot", "narrow", "simd"]
BYTE_PRODUCTS = f"{'_bytes '.join(BYTE_KERNELS)}_bytes bytes_as_floats {OWN_PRODUCTS}"
BYTE_CONVOLUTIONS = f"{'_byte_images '.join(BYTE_KERNELS)}_byte_images byte_images_as_floats"
BFLOAT16_PRODUCTS = "amx_bfloat16 avx512_bfloat16"
GROUPED_PRODUCTS = "grouped_gemm gathered_reduction sorted_tiles"
CONVOLUTIONS = "implicit_gemm cudnn window_reduction mma_convolution"

# Each case, with the rows that accept it.
CASES = {
    "one_row": (product((1, 70), (70, 33)), FLOAT_PRODUCTS),
    "many_rows": (product((53, 70), (70, 133)), f"{FLOAT_PRODUCTS} mma_product"),
    "halves": (product((7, 24), (24, 1029), "float16"), f"{FLOAT_PRODUCTS} {OWN_PRODUCTS}"),
    "bfloat16": (product((41, 27), (27, 83), "bfloat16"), f"{FLOAT_PRODUCTS} {BFLOAT16_PRODUCTS}"),
    "deep_bfloat16": (product((17, 1100), (1100, 40), "bfloat16"), BFLOAT16_PRODUCTS),
    "doubles": (product((7, 24), (24, 9), "float64"), FLOAT_PRODUCTS),
    "batches": (product((3, 7, 24), (3, 24, 9)), "gemm cublaslt"),
    "quantized_row": (quantized(1, 130), f"{FLOAT_PRODUCTS} quantized_weights"),
    "quantized_rows": (quantized(19, 130), f"{FLOAT_PRODUCTS} quantized_weights"),
    "nibbles": (
        nibbles(),
        f"{FLOAT_PRODUCTS} quantized_weights bytes_by_nibbles wgmma_quantized mma_quantized",
    ),
    "levels": (levels(5), f"{FLOAT_PRODUCTS} quantized_weights"),
    "one_row_of_levels": (levels(1), f"{FLOAT_PRODUCTS} quantized_weights"),
    "byte_images": (integer_convolution(7, 1), f"{BYTE_CONVOLUTIONS} wgmma_convolution"),
    "groups_of_bytes": (integer_convolution(10, 2), BYTE_CONVOLUTIONS),
    "depthwise_bytes": (integer_convolution(18, 18), "depthwise_bytes byte_images_as_floats"),
    "bytes": (integers((13, 301), (301, 77)), BYTE_PRODUCTS),
    "deep_bytes": (integers((171, 4500), (4500, 97)), BYTE_PRODUCTS),
    "batches_of_bytes": (integers((2, 5, 18), (2, 18, 7)), BYTE_PRODUCTS),
    "few_choices": (grouped(2), GROUPED_PRODUCTS),
    "many_choices": (grouped(150), GROUPED_PRODUCTS),
    "quantized_choices": (
        grouped(9, "d = DequantizeLinear(w, s) y = GroupedMatMul(x, d, choices)", "int8"),
        f"{GROUPED_PRODUCTS} grouped_quantized",
    ),
    "dense": (convolution((2, 5, 9, 11), (7, 5, 3, 2), "pads=[1,0,2,1]"), CONVOLUTIONS),
    "three_by_three": (
        convolution((2, 19, 9, 11), (70, 19, 3, 3), "pads=[1,0,2,1]"),
        "implicit_gemm winograd",
    ),
    "bfloat16_images": (
        convolution((2, 5, 9, 11), (7, 5, 3, 2), "pads=[1,0,2,1]", "bfloat16"),
        f"{CONVOLUTIONS} amx_bfloat16_images avx512_bfloat16_images",
    ),
    "grouped": (convolution((1, 8, 20), (16, 4, 3), "group=2", "float16"), CONVOLUTIONS),
    "depthwise": (
        convolution((2, 19, 9, 11), (19, 1, 3, 3), "group=19, strides=[2,1], pads=[1,1,1,1]"),
        f"{CONVOLUTIONS} depthwise depthwise_patches",
    ),
    "large_depthwise": (
        convolution((2, 12, 9, 11), (12, 1, 5, 5), "group=12, pads=[2,2,2,2]", "float16"),
        f"{CONVOLUTIONS} depthwise depthwise_patches depthwise_tiles",
    ),
    "four_axes": (
        convolution((1, 2, 3, 4, 3, 4), (3, 2, 2, 2, 2, 2), "group=1"),
        "implicit_gemm window_reduction",
    ),
    "short_heads": (attention(16), "blocked_attention flash_attention"),
    "long_heads": (attention(300), "blocked_attention"),
    "heads_of_halves": (
        attention_of_halves(),
        "blocked_attention flash_attention hopper_attention",
    ),
}


def rows_of(device):
    rows = onnxfuse.implementations()
    return [row.name for row in rows if row.device == device.name and row.available]


def chosen(session, feeds):
    return {name for step in session.explain(feeds).steps for name in step.implementations}


@pytest.mark.parametrize("name", CASES)
def test_each_row_that_accepts_a_case_computes_it(device, monkeypatch, name):
    (body, feeds, weights), accepting = CASES[name]
    model = graph(body, feeds, opset=29, **weights)
    (expected,) = onnxfuse.Session(model, "reference").run(None, feeds)
    for row in set(rows_of(device)) & set(accepting.split()):
        monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", row)
        assert row in chosen(device.session(model), feeds)
        assert_close(device.run(model, feeds)[0], expected, atol=1e-5)


def test_the_cases_reach_every_row():
    reached = {row for _, accepting in CASES.values() for row in accepting.split()}
    assert {row.name for row in onnxfuse.implementations()} <= reached


@pytest.mark.parametrize(
    ("name", "on_cpu", "on_gpu"),
    [
        ("one_row", "gemm", "reduction"),
        ("many_rows", "gemm", "cublaslt"),
        ("quantized_row", "quantized_weights", "wgmma_quantized"),
        ("few_choices", "grouped_gemm", "gathered_reduction"),
        ("quantized_choices", "grouped_quantized", "gathered_reduction"),
        ("levels", "quantized_weights", "cublaslt"),
        ("depthwise", "depthwise", "depthwise_patches"),
        ("large_depthwise", "depthwise", "depthwise_tiles"),
        ("four_axes", "implicit_gemm", "window_reduction"),
        ("short_heads", "blocked_attention", "flash_attention"),
        ("long_heads", "blocked_attention", "cublaslt"),
    ],
)
def test_the_row_that_is_chosen_unforced(device, name, on_cpu, on_gpu):
    body, feeds, weights = CASES[name][0]
    session = device.session(graph(body, feeds, opset=29, **weights))
    row = on_cpu if device.name == "cpu" else on_gpu
    assert chosen(session, feeds) == {row}
    assert f"[{row}]" in str(session.explain(feeds))


@pytest.mark.parametrize(
    ("target", "name", "is_dynamic", "row"),
    [
        ("sm_90", "halves", False, "wgmma_product"),
        ("sm_80", "halves", False, "mma_product"),
        ("sm_90", "dense", False, "mma_convolution"),
        ("sm_80", "dense", False, "cudnn"),
        ("sm_80", "dense", True, "mma_convolution"),
        ("sm_90", "grouped", False, "cudnn"),
        ("sm_90", "grouped", True, "mma_convolution"),
    ],
)
def test_the_libraries_keep_what_they_win_without_a_stall(target, name, is_dynamic, row):
    body, feeds, weights = CASES[name][0]
    session = onnxfuse.Session(graph(body, feeds, opset=29, dynamic=is_dynamic, **weights), "cpu")
    if not any(each.name == row and each.available for each in onnxfuse.implementations()):
        row = row.replace("cudnn", "mma_convolution")
    assert {name for s in session.explain(feeds, target).steps for name in s.implementations} == {
        row
    }


def test_a_row_is_not_forced_on_a_case_that_it_refuses(monkeypatch):
    monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", "depthwise,flash_attention")
    body, feeds, weights = CASES["dense"][0]
    assert chosen(onnxfuse.Session(graph(body, feeds, opset=29, **weights), "cpu"), feeds) == {
        "implicit_gemm"
    }


def test_an_unknown_row_is_refused_with_the_names(monkeypatch):
    monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", "gemm,gemn")
    with pytest.raises(onnxfuse.InputError, match=r'names "gemn"; use any of .*implicit_gemm'):
        onnxfuse.Session(graph("y = Abs(x)", {"x": noise(1)}), "cpu")
