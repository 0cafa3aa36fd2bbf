"""The operators that ONNX Runtime's optimisers and quantisers write, against ONNX Runtime."""

import math

import numpy as np
import onnx
import pytest

from support.attention import attend
from support.models import assert_close, exact, graph, i64, noise
from support.peer import assert_matches_peer, microsoft_node, open_peer

SHAPES = {
    "x": (2, 5, 32),
    "skip": (2, 5, 32),
    "other": (2, 7, 32),
    "narrow": (2, 5, 16),
    "token": (2, 1, 32),
    "entry": (2, 1, 16),
    "packed": (2, 5, 64),
    "gain": (32,),
    "bias": (32,),
    "table": (9, 32),
    "weights": (32, 96),
    "biases": (96,),
    "scores": (1, 4, 5, 5),
    "past": (2, 4, 3, 8),
    "both": (2, 2, 4, 3, 8),
    "cache": (2, 2, 6, 8),
    "cos": (20, 4),
    "sin": (20, 4),
    "matrix": (5, 32),
    "column": (2, 5, 1),
    "head": (8,),
    "image": (2, 4, 6, 7),
    "filters": (4, 2, 3, 3),
    "channels": (4,),
    "roomy": (2, 4, 9, 8),
}
ARRAYS = {
    name: noise(shape, seed=seed) / 2 for seed, (name, shape) in enumerate(SHAPES.items())
} | {
    "ids": np.int32([[1, 8, 0, 3, 3], [2, 2, 7, 0, 0]]),
    "mask": np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]),
    "lengths": np.int32([5, 3]),
    "packing": np.int32([5, 3, 0, 5, 10, 0, 5, 10]),
    "stretches": np.int32([5, 4, 1, 2]),
    "positions": i64([0, 1, 2, 3, 4], [7, 9, 4, 4, 0]),
    "offset": i64(3),
    "lasts": np.int32([4, 4]),
    "three": np.array([3], np.int32),
    "beams": np.int32([[[1, 0, 1] * 3, [0, 0, 1] * 3]]),
    "axes": noise((3, 2, 5), "uint8").astype(np.int64) % 20,
    "pixels": noise((2, 6, 7, 4), "int8"),
    "five": np.array(5, np.int32),
    "later": np.int32([6, 6]),
    "seven": np.array(7, np.int32),
}
ARRAYS |= {name: noise((20, 8), seed=9) for name in ("wide_cos", "wide_sin")}
HEADS = "num_heads=4, kv_num_heads=2"

NODES = [
    "y = Gelu(x)",
    "y = BiasGelu(x, bias)",
    "y = FastGelu(x, bias)",
    "y = QuickGelu<alpha=1.3>(x)",
    "y = SkipLayerNormalization<epsilon=0.01>(x, skip, gain)",
    'y, "", "", z = SkipLayerNormalization(x, skip, gain, bias, gain)',
    'y, "", "", z = SkipSimplifiedLayerNormalization(x, skip, gain, bias)',
    "y, z = EmbedLayerNormalization(ids, mask, table, table, table, gain, bias, mask)",
    "y = FusedMatMul<transB=1, alpha=0.5>(x, other)",
    "y = FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, skip)",
    "y = Attention<num_heads=4>(x, weights, biases, lengths)",
    "y = Attention<num_heads=4, scale=0.2>(x, weights, biases, mask, , scores)",
    "y = Attention<num_heads=4, qkv_hidden_sizes=[24,24,48]>(x, weights, biases)",
    "y, z = Attention<num_heads=4, unidirectional=1>(x, weights, biases, , both)",
    "y = MultiHeadAttention<num_heads=4>(x, other, other, biases)",
    "y = MultiHeadAttention<num_heads=4>(x, skip, x, , mask, scores)",
    "y, z, w = MultiHeadAttention<num_heads=4, unidirectional=1>"
    "(x, skip, x, biases, , , past, past)",
    "y = MultiHeadAttention<num_heads=4>(x, past, past)",
    "y = Attention<num_heads=4>(x, weights, biases, packing)",
    "y = Attention<num_heads=4>(x, weights, biases, stretches)",
    "y = MultiHeadAttention<num_heads=4>(x, skip, x, , packing)",
    "y = MultiHeadAttention<num_heads=4, unidirectional=1>(x, other, other)",
    "y = MultiHeadAttention<num_heads=4, unidirectional=1>(other, x, skip)",
    "y = MultiHeadAttention<num_heads=4, unidirectional=1>(token, x, skip)",
    "y, z, w = MultiHeadAttention<num_heads=4, unidirectional=1>"
    "(x, other, other, , , , past, past)",
    f"y, z, w = GroupQueryAttention<{HEADS}>(x, narrow, narrow, , , lasts, five)",
    f"y, z, w = GroupQueryAttention<{HEADS}, local_window_size=2, softcap=0.5>"
    "(packed, , , , , lasts, five)",
    f"y, z, w = GroupQueryAttention<{HEADS}>(token, entry, entry, cache, cache, later, seven)",
    "y, z, w = GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>"
    "(x, narrow, narrow, , , lasts, five, wide_cos, wide_sin)",
    "y = MRotaryEmbedding<mrope_section=[2,1,1], num_heads=4>(x, axes, cos, sin)",
    "y = MRotaryEmbedding<mrope_section=[4,2,2], mrope_layout=1, num_heads=2>"
    "(x, axes, wide_cos, wide_sin)",
    "y = GatedAdd(x, skip, column)",
    "y = GatedRMSNorm<epsilon=0.1>(x, head, skip)",
    'y = GatedRMSNorm<activation="sigmoid">(x, gain, skip)',
    "y = NhwcMaxPool<kernel_shape=[2,3], pads=[1,0,0,1]>(pixels)",
    'y = FusedConv<group=2, activation="Relu">(image, filters)',
    'y = FusedConv<group=2, pads=[1,1,1,1], activation="Tanh">(image, filters, channels, image)',
    'y = FusedConv<group=2, activation="Clip", activation_params=[-0.5,0.7]>(image, filters)',
    'y = FusedConv<group=2, activation="LeakyRelu", activation_params=[0.3]>(image, filters)',
    'y = FusedConv<group=2, activation="HardSigmoid", activation_params=[0.3,0.4]>(image, filters)',
    'y = FusedGemm<activation="Relu", alpha=0.5>(matrix, weights, biases)',
    'y = FusedGemm<activation="Sigmoid", transB=1>(matrix, table)',
    'y = FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(matrix, weights)',
    'y = FusedGemm<activation="Selu", activation_alpha=1.5, activation_gamma=1.2>(matrix, weights)',
    "y = RotaryEmbedding(x, positions, cos, sin)",
    "y = RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=8>(x, offset, cos, sin)",
]


@pytest.mark.parametrize("node", NODES)
def test_operator(device, node):
    assert_matches_peer(device, *microsoft_node(node, ARRAYS, ["table", "gain", "bias"]))


def test_a_mask_for_the_longest_sequence_is_cut_to_the_step(device):
    """ONNX Runtime takes such a mask only on a GPU, so it is given the part that applies."""
    feeds = {name: ARRAYS[name] for name in ("x", "weights", "biases", "both")}
    square = (noise((2, 1, 11, 11), bool) | np.eye(11, dtype=bool)).astype(np.int32)
    body = "y, z = com.microsoft.Attention<num_heads=4>(x, weights, biases, mask, both)"
    whole, part = (feeds | {"mask": mask} for mask in (square, square[:, 0, 3:8, :8].copy()))
    expected = open_peer(graph(body, part, "y, z", opset=21)).run(None, part)[0]
    assert_close(device.run(graph(body, whole, "y, z", opset=21), whole)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    "inputs", ["x, skip, x, , , , past, past", "x, past, past", "x, skip, x, , mask, scores"]
)
def test_the_scores_are_given_before_the_softmax(device, inputs):
    model, feeds = microsoft_node(f"y, k, v, s = MultiHeadAttention<num_heads=4>({inputs})", ARRAYS)
    del model.graph.output[:3]
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert_matches_peer(device, model, feeds)


@pytest.mark.parametrize("beams", ["", "beams"])
def test_a_cache_of_fixed_capacity_is_read_along_its_beams(device, beams):
    node = (
        "y, k, v = MultiHeadAttention<num_heads=4>"
        f"(token, token, token, , , , roomy, roomy, three, {beams})"
    )
    y, keys, _ = device.run(*microsoft_node(node, ARRAYS))
    added, cache = ARRAYS["token"].reshape(2, 4, 1, 8), ARRAYS["roomy"].copy()
    sources = ARRAYS["beams"][0] if beams else np.arange(2)[:, None].repeat(9, 1)
    seen = np.concatenate(
        [np.take_along_axis(cache, sources[:, None, :, None], 0)[:, :, :3], added], 2
    )
    assert_close(y.reshape(added.shape), attend(added, seen, seen), atol=1e-6)
    cache[:, :, 3:4] = added
    assert_close(keys, cache, ulps=0)


# ONNX Runtime has the operators below only for a GPU, so they are checked by their definitions.


def test_convolution_with_channels_last(device):
    last = {name: np.moveaxis(ARRAYS[name], 1, -1).copy() for name in ("image", "filters")}
    call = "<group=2, strides=[2,1], pads=[1,0,1,0]>(image, filters, channels)"
    (y,) = device.run(*microsoft_node(f"y = NhwcConv{call}", ARRAYS | last))
    model, feeds = microsoft_node(f"y = FusedConv{call}", ARRAYS)
    assert_close(np.moveaxis(y, -1, 1), open_peer(model).run(None, feeds)[0], atol=1e-5)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("skip_shape", [None, (2, 6, 3, 5), (2, 6, 1, 1), (2, 6)])
def test_group_norm(device, channels_last, skip_shape):
    shapes = {"x": (2, 6, 3, 5), "skip": skip_shape or 1, "gain": 6, "shift": 6, "bias": 6}
    arrays = {name: noise(shape, seed=len(name)) for name, shape in shapes.items()}
    x, gain, shift, bias = (exact(arrays[name]) for name in ("x", "gain", "shift", "bias"))
    if skip_shape:
        x = (
            x
            + arrays["skip"].reshape(*skip_shape, *[1] * (4 - len(skip_shape)))
            + bias[:, None, None]
        )
    groups = x.reshape(2, 3, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.25)
    y = unit.reshape(x.shape) * gain[:, None, None] + shift[:, None, None]

    def laid_out(array):
        return np.moveaxis(array, 1, -1) if channels_last and array.ndim == 4 else array

    attributes = (
        f"<groups=3, epsilon=0.25, channels_last={channels_last}, "
        f"activation={int(bool(skip_shape))}>"
    )
    node = (
        f"y, s = SkipGroupNorm{attributes}(x, gain, shift, skip, bias)"
        if skip_shape
        else f"y = GroupNorm{attributes}(x, gain, shift)"
    )
    results = device.run(*microsoft_node(node, {name: laid_out(a) for name, a in arrays.items()}))
    for result, expected in zip(
        results, [y / (1 + np.exp(-y)), x] if skip_shape else [y], strict=True
    ):
        assert_close(result, laid_out(expected), atol=1e-5)


def test_biases_and_gates(device):
    x, skip, bias, weights, biases = (
        exact(ARRAYS[name]) for name in ("x", "skip", "bias", "weights", "biases")
    )
    linear, gate = np.split(x + bias, 2, -1)
    product = x @ weights + biases
    expected = {
        "y = BiasAdd(x, bias, skip)": x + bias + skip,
        "y = BiasSplitGelu(x, bias)": linear
        * gate
        * (1 + np.vectorize(math.erf)(gate / 2**0.5))
        / 2,
        "y = GemmFastGelu(x, weights, biases)": product
        * (1 + np.tanh((2 / np.pi) ** 0.5 * (product + 0.044715 * product**3)))
        / 2,
    }
    for node, wanted in expected.items():
        assert_close(device.run(*microsoft_node(node, ARRAYS))[0], wanted, atol=1e-5)


@pytest.mark.parametrize("two_sides", [0, 1])
def test_relative_position_bias(device, two_sides):
    def bucket(offset):
        count = 16 if two_sides else 32
        distance, near = abs(offset) if two_sides else max(-offset, 0), count // 2
        far = near + int(math.log(max(distance, 1) / near) / math.log(100 / near) * (count - near))
        return (distance if distance < near else min(far, count - 1)) + count * (
            two_sides and offset > 0
        )

    by_head = noise((3, 32))
    arrays = {"table": by_head.reshape(32, 3), "n": i64(130)}
    node = f"y = RelativePositionBias<max_distance=100, is_bidirectional={two_sides}>(table, n, n)"
    buckets = [[bucket(key - query) for key in range(130)] for query in range(130)]
    assert_close(
        device.run(*microsoft_node(node, arrays))[0],
        by_head[None, :, buckets].reshape(1, 3, 130, 130),
        ulps=0,
    )


def test_the_domain_need_not_be_imported(device):
    feeds = {"x": ARRAYS["x"]}
    model = graph("y = com.microsoft.Gelu(x)", feeds, opset=21)
    del model.opset_import[1:]
    assert_matches_peer(device, model, feeds)


def test_simplified_layer_normalization(device):
    feeds = {name: ARRAYS[name] for name in ("x", "gain")}
    model = graph(
        "y = SimplifiedLayerNormalization<epsilon=0.01>(x, gain)", feeds, "float y", opset=21
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_matches_peer(device, model, feeds)


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("zero_points", ["", "packed", "floats"])
@pytest.mark.parametrize(("bits", "depth"), [(4, 96), (4, 70), (8, 96)])
def test_matmul_n_bits(device, bits, depth, zero_points, rows):
    if (bits, zero_points) == (8, "floats"):
        zero_points = "packed"  # ONNX Runtime has no other kind for 8 bits.
    feeds = {"x": noise((rows, depth))}
    constants = {
        "w": noise((20, 3, 4 * bits), "uint8"),
        "scales": noise((20, 3)) / 2**bits,
        "packed": noise((20, 2 if bits == 4 else 3), "uint8", 1),
        "floats": noise((20, 3), seed=2) + 8,
        "bias": noise(20, seed=3),
    }
    attributes = f"K={depth}, N=20, bits={bits}, block_size=32"
    body = f"y = com.microsoft.MatMulNBits<{attributes}>(x, w, scales, {zero_points}, , bias)"
    assert_matches_peer(device, graph(body, feeds, opset=21, **constants), feeds)
