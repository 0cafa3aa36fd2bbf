"""What ONNX Runtime's quantiser writes, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

from support.models import assert_close, exact, i64, noise
from support.peer import assert_matches_peer, microsoft_node, open_peer


def arrays(dtype):
    """Weights have seven bits, for on some processors ONNX Runtime's products saturate."""
    middle = 128 if dtype == "uint8" else 0
    codes = {
        "a": (2, 5, 16),
        "b": (2, 5, 16),
        "row": (16,),
        "matrix": (5, 16),
        "image": (2, 4, 6, 7),
        "table": (9, 16),
    }
    weights = {
        "w": (16, 48),
        "wt": (48, 16),
        "filters": (3, 7, 2, 2),
        "gates": (2, 16, 48),
        "memory": (2, 12, 48),
    }
    return (
        {name: noise(shape, dtype, len(name)) for name, shape in codes.items()}
        | {name: noise(shape, "int8", 9) // 2 for name, shape in weights.items()}
        | {
            "s": np.array(0.031, "float32"),
            "t": np.array(0.057, "float32"),
            "fine": np.array(1 / 256, "float32"),
            "coarse": np.array(0.9, "float32"),
            "z": np.array(middle + 3, dtype),
            "zero": np.array(middle - 5, dtype),
            "least": np.array(middle - 128, dtype),
            "wz": np.array(2, "int8"),
            "wzs": noise(48, "int8") // 32,
            "scales": abs(noise(48)) / 300,
            "both": np.float32([0.004, 0.007]),
            "neither": np.zeros(2, "int8"),
            "each": abs(noise((2, 48))) / 200,
            "none": np.zeros((2, 48), "int8"),
            "sums": noise(48, "int16").astype("int32"),
            "flags": noise((5, 1), bool),
            "x": noise((2, 5, 16)),
            "bias": noise(48),
            "biases": noise((2, 96)),
            "state": noise((2, 5, 12)) / 2,
            "ids": np.int32([[1, 8, 0, 3, 3], [2, 2, 7, 0, 0]]),
            "mask": np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]),
            "lengths": np.int32([5, 3]),
            "past": noise((2, 2, 4, 3, 4)),
            "steps": abs(noise(5)) / 50,
            "zeros": noise(5, dtype),
        }
    )


EITHER_SIGN = [
    "y = QLinearAdd(a, s, z, b, t, zero, t, z)",
    "y = QLinearAdd(a, s, z, row, t, z, t, zero)",
    "y = QLinearMul(a, s, z, row, t, zero, t, z)",
    "y = QLinearSigmoid(a, s, z, fine, least)",
    'y = QLinearSigmoid(a, s, , fine, "")',
    "y = QLinearLeakyRelu<alpha=0.3>(a, s, z, s, zero)",
    "y = QLinearSoftmax<opset=13, axis=1>(a, s, z, fine, least)",
    "y = QLinearSoftmax<opset=11, axis=1>(a, s, z, fine, least)",
    "y = QLinearConcat<axis=1>(s, z, a, s, z, b, t, zero)",
    "y = QLinearWhere(flags, a, s, z, row, t, zero, s, z)",
    "y = QLinearAveragePool<kernel_shape=[3,2], pads=[1,1,1,0]>(image, s, z, t, zero)",
    "y = QLinearAveragePool<kernel_shape=[2,2], strides=[2,2], channels_last=1>(image, s, z, t, z)",
    "y = QLinearGlobalAveragePool(image, s, z, fine, zero)",
    "y = QLinearGlobalAveragePool<channels_last=1>(image, s, z, s, zero)",
    "y = QLinearConv<channels_last=1>(image, s, z, filters, t, wz, coarse, z)",
    "y = QGemm(matrix, s, z, w, t, wz, sums, coarse, z)",
    "y = QGemm<transB=1, alpha=0.5>(matrix, s, z, wt, scales, wzs)",
    "y = MatMulIntegerToFloat(a, w, s, scales, z, wzs, bias)",
    "y = MatMulIntegerToFloat(a, w, s, t)",
    "y = QuantizeLinear(x, s, z)",
    "y = QuantizeLinear<axis=1>(x, steps, zeros)",
    "y = DequantizeLinear(a, s)",
    "y = DequantizeLinear<axis=1>(a, steps, zeros)",
    "y, n = QEmbedLayerNormalization(ids, mask, table, table, table, row, row, mask, s, "
    "t, s, s, t, z, zero, z, z, zero)",
    "y, n = QEmbedLayerNormalization(ids, , table, table, , row, row, , s, t, , s, t, "
    "z, zero, , z, zero)",
]
UNSIGNED = [
    "y = DynamicQuantizeMatMul(x, w, t)",
    "y = DynamicQuantizeMatMul(x, w, scales, wzs, bias)",
    "y = QAttention<num_heads=4>(a, w, bias, s, scales, lengths, z, wzs)",
    "y = QAttention<num_heads=4, scale=0.1>(a, w, bias, fine, fine, mask)",
    "y, p = QAttention<num_heads=4, unidirectional=1>(a, w, bias, s, fine, , z, wz, past)",
]
WEIGHTS = [
    "w",
    "wt",
    "filters",
    "gates",
    "memory",
    "scales",
    "wz",
    "wzs",
    "s",
    "t",
    "fine",
    "coarse",
    "table",
    "row",
]


@pytest.mark.parametrize(
    ("node", "dtype"),
    [(node, "uint8") for node in EITHER_SIGN + UNSIGNED] + [(node, "int8") for node in EITHER_SIGN],
)
def test_operator(device, node, dtype):
    model, feeds = microsoft_node(node, arrays(dtype), WEIGHTS)
    for ours, theirs in zip(
        device.run(model, feeds), open_peer(model).run(None, feeds), strict=True
    ):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.itemsize > 1:
            assert_close(ours, theirs, ulps=16, atol=2e-5)
            continue
        # A result within rounding error of a tie may go either way.
        apart = abs(ours.astype(int) - theirs)
        assert apart.max() <= 1
        assert apart.sum() <= 1 + apart.size // 20


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(a, s, {0}, b, t, {0}, t, {0})",
        "QLinearAveragePool<kernel_shape=[2,2]>(image, s, {0}, t, {0})",
    ],
)
def test_a_zero_point_that_is_left_out_is_zero(device, node):
    """ONNX Runtime's schemas allow this, but not its kernels."""
    given = arrays("int8") | {"nought": np.array(0, "int8")}
    left_out, spelt = (
        device.run(*microsoft_node("y = " + node.format(zero), given))[0]
        for zero in ('""', "nought")
    )
    assert_close(left_out, spelt)


@pytest.mark.parametrize(
    "rest",
    ["biases, , state, state, , each, none, each, none", ", , , , , both, neither, both, neither"],
)
def test_lstm_quantises_its_inputs_and_states_by_their_range(device, rest):
    node = (
        'y, h, c = DynamicQuantizeLSTM<hidden_size=12, direction="bidirectional">'
        f"(x, gates, memory, {rest})"
    )
    assert_matches_peer(device, *microsoft_node(node, arrays("uint8"), WEIGHTS), atol=2e-4)


@pytest.mark.parametrize("levels", [0, 1])
@pytest.mark.parametrize(("columns", "depth"), [(24, 64), (7, 21)])
def test_bitsandbytes_weights(device, levels, columns, depth):
    size = columns * depth
    given = {
        "x": noise((2, 3, depth)),
        "w": noise(-(-size // 2), "uint8"),
        "peaks": abs(noise(-(-size // 16))),
    }
    attributes = f"K={depth}, N={columns}, block_size=16, quant_type={levels}"

    def model(rows, swaps):
        node = f"y = MatMulBnb4<{attributes}, transB={swaps}>(x, w, peaks)"
        return microsoft_node(node, given | {"x": rows.astype("float32")}, ["w", "peaks"])

    assert_matches_peer(device, *model(given["x"], 1))
    # On a CPU, ONNX Runtime ignores `transB`.
    (transposed,), (plain,) = (
        device.run(*model(np.eye(depth), 1)),
        device.run(*model(np.eye(columns), 0)),
    )
    assert_close(plain, transposed.T, ulps=0)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("stored", "bits", "axes"),
    [
        ("uint8", 2, (0, 1)),
        ("uint8", 4, (0, 1)),
        ("uint8", 8, (0, 1)),
        ("int4", 4, (0, 1)),
        ("uint4", 4, (1, 0)),
        ("int4", 4, (0, 0)),
        ("float8_e4m3fn", 4, (0, 1)),
    ],
)
def test_gathering_from_a_quantised_table(device, stored, bits, axes, has_zeros):
    def codes(shape, seed):
        if stored == "uint8":
            return noise((shape[0], -(-shape[1] * bits // 8)), stored, seed)
        return (noise(shape, "uint8", seed) % 8).astype(stored)

    blocks = (20, 3) if axes[1] else (2, 48)
    given = {
        "table": codes((20, 48), 0),
        "scales": noise(blocks),
        "zeros": codes(blocks, 1),
        "ids": i64([3, -1, 0], [19, 3, 99]),
    }
    attributes = f"bits={bits}, block_size=16, gather_axis={axes[0]}, quantize_axis={axes[1]}"
    zeros = ", zeros" * (has_zeros and "int" in stored)
    node = f"y = GatherBlockQuantized<{attributes}>(table, ids, scales{zeros})"
    assert_matches_peer(device, *microsoft_node(node, given, ["table", "scales", "zeros"]))


def test_a_quantised_table_is_not_expanded(device):
    given = {"table": noise((4096, 64), "uint8"), "scales": noise((4096, 4)), "ids": i64([3, 7])}
    node = "y = GatherBlockQuantized<block_size=32>(table, ids, scales)"
    model, feeds = microsoft_node(node, given, ["table", "scales"])
    session = device.session(model)
    session.run(None, feeds)
    assert session.explain(feeds).stages[0].arena_bytes < 4096
    assert session.stats()["weight_bytes"] < 1.1 * (given["table"].nbytes + given["scales"].nbytes)


def test_weights_of_four_and_eight_bit_floats(device):
    """ONNX Runtime has these only for a GPU."""
    fours = noise((6, 32)).astype(ml_dtypes.float4_e2m1fn)
    eights = noise((6, 32)).astype(ml_dtypes.float8_e4m3fn)
    block_scales = abs(noise((6, 2))).astype(ml_dtypes.float8_e4m3fn)
    given = {
        "x": noise((3, 32), "float16"),
        "nibbles": fours.view("uint8")[:, ::2] | fours.view("uint8")[:, 1::2] << 4,
        "bytes": block_scales.view("uint8"),
        "eights": eights,
        "scales": block_scales.astype("float32"),
        "half": np.array(0.5, "float32"),
        "bias": noise(6, "float16"),
    }
    x, scales = exact(given["x"]), given["scales"].repeat(16, 1)
    rounded = (x * 2).astype(ml_dtypes.float8_e4m3fn).astype(float) / 2
    expected = {
        "Fp4Weight(x, nibbles, bytes, half, , bias)": x @ (fours.astype(float) * scales / 2).T
        + given["bias"],
        "Fp8Weight<block_size=16>(x, eights, scales)": x @ (eights.astype(float) * scales).T,
        "Fp8Weight<block_size=16>(x, eights, scales, half)": rounded
        @ (eights.astype(float) * scales).T,
    }
    for call, wanted in expected.items():
        model, feeds = microsoft_node(f"y = MatMulBlockQuantized{call}", given, set(given) - {"x"})
        assert_close(device.run(model, feeds)[0], wanted, atol=4e-3)
