"""What the Attention operator's masks mean, down to rows that see nothing."""

import numpy as np
import pytest

from support.attention import attend
from support.models import assert_close, graph, i64, noise

Q, K, V = (noise((2, heads, n, 8), seed=s) for s, (heads, n) in enumerate([(4, 3), (2, 9), (2, 9)]))


def run(device, node, opset=24, **feeds):
    feeds = {"q": Q, "k": K, "v": V} | feeds
    outputs = node.split(" = ")[0].replace('"", ', "")
    return device.run(graph(node, feeds, outputs, opset=opset, dynamic=True), feeds)


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize("filled", [(7, 4), (9, 3), (2, 0)])
def test_only_the_filled_part_of_a_cache_counts(device, is_causal, filled):
    is_filled = np.arange(9) < np.array(filled)[:, None, None, None]
    frontiers = np.stack([np.tri(3, 9, n - 3, bool) for n in filled])[:, None]
    k, v = (np.where(is_filled.swapaxes(2, 3), x, np.float32("nan")) for x in (K, V))
    node = f"y = Attention<is_causal={is_causal}>(q, k, v, , , , n)"
    (y,) = run(device, node, k=k, v=v, n=i64(*filled))
    assert_close(y, attend(Q, K, V, frontiers if is_causal else is_filled), atol=1e-6)


@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize("is_float", [False, True])
def test_a_query_that_sees_no_key_gives_zeros(device, opset, is_float):
    visible = np.tile(np.arange(9) >= 2, (3, 1))
    mask = np.where(visible, 0, -np.inf).astype("f4") if is_float else visible
    q = Q.copy()
    q[:, :, 0] = np.nan
    node = 'y, "", "", p = Attention<is_causal=1, qk_matmul_output_mode=3>(q, k, v, m)'
    y, weights = run(device, node, opset, q=q, m=mask)
    assert_close(y, attend(Q, K, V, visible & np.tri(3, 9, dtype=bool)), atol=1e-6)
    assert_close(weights.sum(3), np.broadcast_to([0.0, 0.0, 1.0], (2, 4, 3)))


def test_a_nan_in_a_query_that_sees_keys_is_not_hidden(device):
    q = Q.copy()
    q[1, 2, 1, 5] = np.nan
    (y,) = run(device, "y = Attention(q, k, v, m)", q=q, m=np.ones((3, 9), bool))
    assert_close(y, attend(q, K, V), atol=1e-6)


@pytest.mark.parametrize("mask", [np.float32([[0], [-1], [2]]), np.ones((2, 1, 1, 1), bool)])
def test_a_last_axis_of_one_is_broadcast_and_from_opset_24_padded(device, mask):
    node = "y = Attention(q, k, v, m)"
    assert_close(run(device, node, 23, m=mask)[0], attend(Q, K, V), atol=1e-6)
    assert_close(run(device, node, 24, m=mask)[0], attend(Q, K, V, np.arange(9) == 0), atol=1e-6)
