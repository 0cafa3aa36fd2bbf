"""Linear attention and causal convolution, whose states pass from one run to the next."""

import numpy as np
import pytest

from support.models import assert_close, noise
from support.peer import assert_matches_peer, microsoft_node


def arrays(steps):
    by_step = {"narrow": (16,), "wide": (32,), "values": (24,), "rates": (4,), "one": (1,)}
    by_step |= {"q": (2, 8), "k": (2, 8), "v": (4, 6), "packed": (56,), "fine": (4, 8)}
    shapes = {name: (2, steps, *shape) for name, shape in by_step.items()} | {
        "state": (2, 4, 8, 6),
        "flipped": (2, 4, 6, 8),
        "heads": (4,),
        "signal": (2, 16, steps),
        "taps": (16, 1, 3),
        "bias": (16,),
        "history": (2, 16, 4),
        "recent": (2, 2, 16),
    }
    made = {name: noise(shape, seed=seed) / 3 for seed, (name, shape) in enumerate(shapes.items())}
    return made | {"decay": -abs(made["rates"]), "decays": -abs(made["wide"])}


NODES = [
    "y, s = LinearAttention<q_num_heads=4, kv_num_heads=4>"
    "(wide, wide, values, state, decay, rates)",
    "y, s = LinearAttention<q_num_heads=2, kv_num_heads=4>"
    "(narrow, narrow, values, state, decays, one)",
    'y, s = LinearAttention<q_num_heads=4, kv_num_heads=2, update_rule="linear">'
    "(wide, narrow, values)",
    'y, s = LinearAttention<q_num_heads=4, kv_num_heads=4, update_rule="gated", '
    "scale=0.5>(wide, wide, values, , decay)",
    "g, b = LinearAttentionGate(rates, heads, heads, decay)",
    "g = LinearAttentionGate(rates, heads, heads)",
    "y, s = GatedDeltaNet(q, k, v, , decay, rates, flipped)",
    'y, s = GatedDeltaNet<update_rule="delta", scale=0.5>(q, k, v, , , rates, flipped)',
    'y, s = GatedDeltaNet<gate_activation="softplus", beta_activation="sigmoid", '
    "qk_l2_norm=1>(packed, , , , rates, decay, flipped, heads, heads)",
    'y, s = GatedDeltaNet<gate_activation="kda">(q, k, v, , fine, rates, flipped, heads, heads)',
    "y, s = CausalConvWithState(signal, taps)",
    'y, s = CausalConvWithState<activation="silu", dilation=2>(signal, taps, bias, history)',
    "y, s = CausalConvWithState<channels_last=1>(narrow, taps, bias, recent)",
]


@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize("node", NODES)
def test_against_onnx_runtime(device, node, steps):
    assert_matches_peer(device, *microsoft_node(node, arrays(steps)))


@pytest.mark.parametrize("steps", [2, 5])
@pytest.mark.parametrize(
    ("node", "state", "time"),
    [
        (
            "LinearAttention<q_num_heads=4, kv_num_heads=4{}>"
            "(wide, wide, values, state, decay, rates)",
            "state",
            1,
        ),
        ("CausalConvWithState<dilation=2{}>(signal, taps, bias, history)", "history", 2),
    ],
)
def test_a_window_holds_the_state_after_each_of_the_last_steps(device, node, state, time, steps):
    given = arrays(steps)
    slots = np.stack([np.full_like(given[state], np.nan)] * 2 + [given[state]])
    _, window = device.run(
        *microsoft_node("y, s = " + node.format(", state_window=3"), given | {state: slots})
    )
    for slot, length in zip(window, range(steps - 2, steps + 1), strict=True):
        prefix = {
            name: given[name].take(range(length), time)
            for name in (["signal"] if time == 2 else ["wide", "values", "decay", "rates"])
        }
        _, expected = device.run(*microsoft_node("y, s = " + node.format(""), given | prefix))
        assert_close(slot, expected * (length > 0), atol=1e-6)
