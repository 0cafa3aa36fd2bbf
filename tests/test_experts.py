"""Grouped matmuls and mixtures of experts, which cost what is chosen."""

import ml_dtypes
import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, exact, graph, noise
from support.peer import assert_matches_peer, microsoft_node

EXPERTS, WIDTH, INNER = 4, 64, 32
TOKENS = [1, 50]


def layers(tokens, fused):
    shapes = {"1": ((1 + fused) * INNER, WIDTH), "2": (WIDTH, INNER), "3": (INNER, WIDTH)}
    arrays = {"x": noise((tokens, WIDTH)), "router": noise((tokens, EXPERTS), seed=1)}
    arrays["shares"] = abs(noise((tokens, EXPERTS), seed=2))
    for name, shape in shapes.items():
        arrays[f"w{name}"] = noise((EXPERTS, *shape), seed=int(name)) / 8
        arrays[f"b{name}"] = noise((EXPERTS, shape[0]), seed=int(name) + 3)
    return arrays


def stored(arrays):
    return set(arrays) - {"x", "router", "shares"}


SWIGLU = (
    'activation_type="swiglu", swiglu_fusion=1, swiglu_limit=1.5, activation_alpha=1.7, '
    "activation_beta=1.0"
)


@pytest.mark.parametrize("tokens", TOKENS)
@pytest.mark.parametrize(
    ("attributes", "inputs"),
    [
        ("k=1", "w1, , w2"),
        ('k=2, activation_type="gelu"', "w1, b1, w2, b2"),
        ('k=3, activation_type="silu", normalize_routing_weights=1', "w1, b1, w2"),
        ('k=2, activation_type="identity"', "w1, , w2, b2"),
        (f"k=2, normalize_routing_weights=1, {SWIGLU}", "w1, b1, w2, b2"),
    ],
)
def test_against_onnx_runtime(device, tokens, attributes, inputs):
    arrays = layers(tokens, "swiglu" in attributes)
    assert_matches_peer(
        device,
        *microsoft_node(f"y = MoE<{attributes}>(x, router, {inputs})", arrays, stored(arrays)),
    )


@pytest.mark.parametrize("tokens", TOKENS)
@pytest.mark.parametrize("extra", ["", "z1, z2", "z1, z2, , shares"])
@pytest.mark.parametrize(("bits", "block"), [(4, 0), (4, 16), (8, 0), (2, 16)])
def test_quantised_against_onnx_runtime(device, tokens, extra, bits, block):
    # On a CPU, ONNX Runtime normalises the router's own shares even if it is asked not to.
    normalizes = int("shares" not in extra or bits == 4)
    arrays = layers(tokens, True)
    for name in "12":
        _, rows, depth = arrays[f"w{name}"].shape
        blocks = (EXPERTS, rows, depth // block) if block else (EXPERTS, rows)
        arrays[f"w{name}"] = noise((EXPERTS, rows, depth * bits // 8), "uint8", int(name))
        arrays[f"s{name}"] = abs(noise(blocks, seed=int(name))) / 2 ** (bits + 2)
        arrays[f"z{name}"] = noise((*blocks[:-1], -(-blocks[-1] * bits // 8)), "uint8", 7)
    attributes = f"k=2, {SWIGLU}, expert_weight_bits={bits}, normalize_routing_weights={normalizes}"
    attributes += f", block_size={block}" * bool(block)
    node = f"y = QMoE<{attributes}>(x, router, w1, s1, b1, w2, s2, b2, , , , {extra})"
    assert_matches_peer(device, *microsoft_node(node, arrays, stored(arrays)), atol=1e-4)


def mixed(
    arrays, activate, shares_of=lambda logits, best: np.exp(logits[best]) / np.exp(logits).sum()
):
    """Two experts for each token, by the definition."""
    rows = []
    for x, logits in zip(exact(arrays["x"]), exact(arrays["router"]), strict=True):
        best = np.argsort(-logits)[:2]
        results = [
            arrays["w2"][e] @ activate(arrays["w1"][e] @ x, arrays["w3"][e] @ x) for e in best
        ]
        rows.append(shares_of(logits, best) @ results)
    return np.array(rows)


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


# ONNX Runtime has these only for a GPU.
ACTIVATIONS = {
    '"silu"': lambda gate, linear: silu(gate) * linear,
    '"swiglu"': lambda gate, linear: silu(gate) * linear,
    '"swiglu", swiglu_limit=0.5, swiglu_limit_after_activation=1': lambda gate, linear: (
        np.minimum(silu(gate), 0.5) * linear.clip(-0.5, 0.5)
    ),
    '"swiglu", swiglu_fusion=2': lambda both, _: silu(both[:INNER]) * both[INNER:],
    '"geglu", swiglu_fusion=1': lambda both, _: gelu(both[::2]) * both[1::2],
    '"relu2"': lambda x, linear: np.maximum(x, 0) ** 2 * linear,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gated_experts(device, activation):
    is_fused = "fusion" in activation
    arrays = layers(7, is_fused)
    node = (
        f"y = MoE<k=2, activation_type={activation}>"
        f"(x, router, w1, , w2{', , w3' * (not is_fused)})"
    )
    (y,) = device.run(*microsoft_node(node, arrays, stored(arrays)))
    assert_close(y, mixed(arrays, ACTIVATIONS[activation]), atol=1e-5)


def test_the_sparse_mixer(device):
    def shares_of(logits, best):
        shares, rivals = [], logits.copy()
        for expert in best:
            is_near = (logits[expert] - logits) / np.maximum(abs(logits), logits[expert]) <= 0.02
            shares.append(np.exp(logits[expert]) / np.exp(rivals)[is_near].sum())
            rivals[expert] = -np.inf
        return np.array(shares)

    arrays = layers(9, False)
    arrays["router"] = 5 + arrays["router"] / 10
    node = "y = MoE<k=2, use_sparse_mixer=1>(x, router, w1, , w2)"
    (y,) = device.run(*microsoft_node(node, arrays, stored(arrays)))
    assert_close(y, mixed(arrays, lambda x, _: np.maximum(x, 0), shares_of), atol=1e-5)


@pytest.mark.parametrize("tokens", TOKENS)
@pytest.mark.parametrize(("kind", "block"), [("fp4", 32), ("nvfp4", 16), ("fp8", 16), ("fp8", 0)])
def test_experts_of_narrow_floats(device, tokens, kind, block):
    arrays, real = layers(tokens, False), layers(tokens, False)
    scale_type = {
        "fp4": ml_dtypes.float8_e8m0fnu,
        "nvfp4": ml_dtypes.float8_e4m3fn,
        "fp8": "float32",
    }[kind]
    for name in "12":
        values = (arrays[f"w{name}"] * 8).astype(
            ml_dtypes.float8_e4m3fn if kind == "fp8" else ml_dtypes.float4_e2m1fn
        )
        rows, depth = block if kind == "fp8" else 1, block or 1
        shape = (EXPERTS, values.shape[1] // (rows or 1), values.shape[2] // depth)
        scales = (
            2.0 ** -(noise(shape, "uint8") % 3).astype(int) if block else np.ones(shape)
        ).astype(scale_type)
        whole = np.full(EXPERTS, 1.0 if kind == "fp8" and block else 0.25, "float32")
        real[f"w{name}"] = (
            values.astype(float)
            * scales.astype(float).repeat(rows or 1, 1).repeat(depth, 2)
            * whole[0]
        )
        codes = values.view("uint8").swapaxes(1, 2)
        arrays[f"w{name}"] = values if kind == "fp8" else codes[..., ::2] | codes[..., 1::2] << 4
        arrays[f"s{name}"], arrays[f"g{name}"] = scales, whole
    node = (
        f'y = QMoE<k=2, quant_type="{kind}", block_size={block}>'
        "(x, router, w1, s1, , w2, s2, , , , , , , , , g1, g2)"
    )
    (y,) = device.run(*microsoft_node(node, arrays, stored(arrays)))
    expected = mixed(real, lambda x, _: np.maximum(x, 0))
    assert_close(y, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("skew", [0.0, 0.9, 1.0])
def test_any_number_of_tokens_however_they_choose(device, dtype, skew):
    rng = np.random.default_rng(0)
    w, bias = (rng.integers(-2, 3, shape).astype(dtype) for shape in [(5, 24, 70), (5, 70)])
    session = None
    for tokens in [3, 1, 0, 13, 14, 16, 80, 333]:
        choices = np.where(rng.random((tokens, 3)) < skew, 3, rng.integers(0, 5, (tokens, 3)))
        feeds = {"x": rng.integers(-2, 3, (tokens, 24)).astype(dtype), "choices": choices}
        body = "y = GroupedMatMul(x, w, choices, bias)"
        session = session or device.session(
            graph(body, feeds, dynamic=True, opset=29, w=w, bias=bias)
        )
        expected = np.einsum("mk,mskn->msn", exact(feeds["x"]), w[choices]) + bias[choices]
        assert_close(session.run(None, feeds)[0], expected, ulps=0)
        assert len(session.explain(feeds).stages) == 1


def test_a_group_that_is_out_of_range_is_refused(device):
    feeds = {"x": noise((1, 8)), "choices": np.int64([[0, -1]])}
    session = device.session(
        graph("y = GroupedMatMul(x, w, choices)", feeds, opset=29, w=noise((3, 8, 8)))
    )
    with pytest.raises(onnxfuse.InputError, match=r"GroupedMatMul.* -1 is out of range"):
        session.run(None, feeds)


@pytest.mark.parametrize("operator", ["MoE", "QMoE"])
def test_a_token_moves_only_the_weights_of_its_experts(device, operator):
    def bytes_moved(experts):
        arrays = {"x": noise((1, 256)), "router": noise((1, experts))}
        arrays |= {
            "w": noise((experts, 256, 256)),
            "q": noise((experts, 256, 128), "uint8"),
            "s": noise((experts, 256, 8)),
        }
        inputs = "w, , w" if operator == "MoE" else "q, s, , q, s"
        model, feeds = microsoft_node(
            f"y = {operator}<k=2>(x, router, {inputs})", arrays, set("wqs")
        )
        (stage,) = device.session(model).explain(feeds).stages
        # Less than a copy of the two chosen experts, even in four bits.
        assert stage.arena_bytes < 2 * 256 * 256 // 2
        return sum(step.bytes for step in stage.steps)

    assert bytes_moved(64) < 1.1 * bytes_moved(8)
