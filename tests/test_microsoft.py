"""The operators that ONNX Runtime's optimisers and quantisers write, against ONNX Runtime."""

import numpy as np
import pytest

from support.models import assert_close, graph, i64, noise
from support.peer import assert_matches_peer, open_peer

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
    "y = RotaryEmbedding(x, positions, cos, sin)",
    "y = RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=8>(x, offset, cos, sin)",
]


@pytest.mark.parametrize("node", NODES)
def test_operator(device, node):
    outputs, call = node.split(" = ")
    names = call[call.index("(") + 1 : -1].split(", ")
    feeds = {name: ARRAYS[name] for name in names if name}
    model = graph(f"{outputs} = com.microsoft.{call}", feeds, outputs.replace('"", ', ""), opset=21)
    assert_matches_peer(device, model, feeds)


def test_a_mask_for_the_longest_sequence_is_cut_to_the_step(device):
    """ONNX Runtime takes such a mask only on a GPU, so it is given the part that applies."""
    feeds = {name: ARRAYS[name] for name in ("x", "weights", "biases", "both")}
    square = (noise((2, 1, 11, 11), bool) | np.eye(11, dtype=bool)).astype(np.int32)
    body = "y, z = com.microsoft.Attention<num_heads=4>(x, weights, biases, mask, both)"
    whole, part = (feeds | {"mask": mask} for mask in (square, square[:, 0, 3:8, :8].copy()))
    expected = open_peer(graph(body, part, "y, z", opset=21)).run(None, part)[0]
    assert_close(device.run(graph(body, whole, "y, z", opset=21), whole)[0], expected, atol=1e-5)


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
