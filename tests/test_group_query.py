"""GroupQueryAttention, with every size dynamic."""

import itertools

import numpy as np
import pytest

import onnxfuse
from support.attention import attend
from support.models import assert_close, graph, noise
from support.peer import assert_matches_peer, microsoft_node, open_peer

HEADS, KEY_HEADS, SIZE = 4, 2, 16
TABLES = {"cos": noise((40, SIZE // 2), seed=7), "sin": noise((40, SIZE // 2), seed=8)}


INPUTS = ["q", "k", "v", "pk", "pv", "last", "total", "cos", "sin", "positions", "bias", "sinks"]
INPUTS += ["k_scale", "v_scale", "q_gain", "k_gain", "counts"]


def step(lasts, queries, capacity, added=None):
    """The feeds of one step, after which each batch's last key is at its entry of `lasts`."""
    batch, added = len(lasts), queries if added is None else added
    feeds = {"q": noise((batch, queries, HEADS * SIZE))}
    feeds |= {name: noise((batch, added, KEY_HEADS * SIZE), seed=ord(name)) for name in "kv"}
    for name in ("pk", "pv"):
        feeds[name] = noise((batch, KEY_HEADS, capacity, SIZE), seed=ord(name[1]) + 1)
    return feeds | {"last": np.int32(lasts), "total": np.array(max(lasts) + 1, np.int32)}


def model(feeds, attributes="", outputs="y, nk, nv"):
    node = f"GroupQueryAttention<num_heads={HEADS}, kv_num_heads={KEY_HEADS}{attributes}>"
    inputs = ", ".join(name if name in feeds else "" for name in INPUTS).rstrip(", ")
    body = f"y, nk, nv{', scores' * ('scores' in outputs)} = com.microsoft.{node}({inputs})"
    return graph(body, feeds, outputs, opset=21, dynamic=True)


def by_head(x):
    return x.reshape(*x.shape[:2], x.shape[2] // SIZE, SIZE).swapaxes(1, 2)


STEPS = {
    "prompt": ([4, 4], 5, 0),
    "token": ([6, 6], 1, 6),
    "uneven tokens": ([6, 2, 0], 1, 6),
    "continued prompt": ([8], 3, 6),
    "spare capacity": ([6, 3], 1, 20),
}
ATTRIBUTES = ["", ", local_window_size=3", ", softcap=0.7, scale=0.3", ", do_rotary=1"]
ATTRIBUTES += [", smooth_softmax=1", ", causal=0"]


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("attributes", ATTRIBUTES)
def test_against_onnx_runtime(device, name, attributes):
    feeds = step(*STEPS[name]) | (TABLES if "rotary" in attributes else {})
    assert_matches_peer(device, model(feeds, attributes), feeds)


@pytest.mark.parametrize("name", ["prompt", "uneven tokens", "continued prompt"])
def test_given_positions(device, name):
    lasts, queries, _ = STEPS[name]
    positions = np.random.default_rng(0).integers(0, 30, (len(lasts), queries))
    feeds = step(*STEPS[name]) | TABLES | {"positions": positions}
    assert_matches_peer(device, model(feeds, ", do_rotary=1, rotary_interleaved=1"), feeds)


@pytest.mark.parametrize(("lasts", "queries"), [([4, 2], 1), ([4], 2), ([4], 5)])
def test_a_borrowed_cache_gains_no_keys(device, lasts, queries):
    feeds = step(lasts, queries, 5, added=0)
    y, keys, _ = device.run(model(feeds), feeds)
    visible = np.stack([np.tri(queries, 5, n + 1 - queries, bool) for n in lasts])[:, None]
    assert_close(
        by_head(y), attend(by_head(feeds["q"]), feeds["pk"], feeds["pv"], visible), atol=1e-6
    )
    assert_close(keys[0], feeds["pk"][0], ulps=0)


@pytest.mark.parametrize("name", ["prompt", "token", "continued prompt"])
@pytest.mark.parametrize("scores", [1, 2])
def test_sinks_a_bias_and_the_scores(device, name, scores):
    lasts, queries, _ = STEPS[name]
    feeds = step(*STEPS[name]) | {
        "sinks": noise(HEADS),
        "bias": noise((1, HEADS, queries, max(lasts) + 1)),
    }
    assert_matches_peer(device, model(feeds, f", qk_output={scores}", "y, scores"), feeds)


def test_heads_are_normalised_before_they_are_turned(device):
    """ONNX Runtime does this only on a GPU, so it is given heads that are normalised already."""
    feeds = step(*STEPS["continued prompt"]) | TABLES
    gains = {"q_gain": noise(SIZE), "k_gain": noise(SIZE, seed=1)}
    plain = dict(feeds)
    for name, epsilon in [("q", 0.5), ("k", 0.25)]:
        heads = feeds[name].reshape(-1, SIZE)
        unit = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon)
        plain[name] = (unit * gains[f"{name}_gain"]).reshape(feeds[name].shape)
    expected = open_peer(model(plain, ", do_rotary=1")).run(None, plain)
    attributes = ", do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=0.25"
    for ours, theirs in zip(
        device.run(model(feeds | gains, attributes), feeds | gains), expected, strict=True
    ):
        assert_close(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("name", ["prompt", "token", "continued prompt"])
@pytest.mark.parametrize(("dtype", "bits"), [("int8", 8), ("uint8", 4)])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
def test_a_quantised_cache(device, name, dtype, bits, kind):
    feeds = step(*STEPS[name])
    shape = (1,) if kind == "PER_TENSOR" else (1, KEY_HEADS, 1, SIZE)
    for part in "kv":
        feeds[f"p{part}"] = noise((*feeds["pk"].shape[:3], SIZE * bits // 8), dtype, ord(part))
        feeds[f"{part}_scale"] = (4 + abs(noise(shape, seed=ord(part)))) / 2**bits
    attributes = f', k_quant_type="{kind}", v_quant_type="{kind}", kv_cache_bit_width={bits}'
    assert_matches_peer(device, model(feeds, attributes), feeds)


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize("ends", [[3, *range(4, 15)], [9, 10, 12, 20, 21]])
def test_a_sliding_cache_holds_the_last_positions(device, capacity, ends):
    whole = step([20], 21, capacity) | TABLES
    windowed = model(whole, ", do_rotary=1, local_window_size=4, sliding_window_cache=1")
    session, peer = device.session(windowed), open_peer(windowed)
    feeds, cache = dict(whole), {name: np.full_like(whole[name], np.nan) for name in ("pk", "pv")}
    for begin, end in itertools.pairwise([0, *ends]):
        feeds |= {name: whole[name][:, begin:end].copy() for name in "qkv"}
        feeds |= {"last": np.int32([end - 1]), "total": np.array(end, np.int32)}
        y, cache["pk"], cache["pv"] = session.run(None, feeds | cache)
        expected, feeds["pk"], feeds["pv"] = peer.run(None, feeds)
        assert_close(y, expected, atol=1e-5)
        slack = capacity - 3
        held = end - slack * max(-(-(end - capacity) // slack), 0)
        assert_close(cache["pk"][:, :, :held], feeds["pk"][:, :, :held], atol=1e-6)


def test_padded_chunks(device):
    feeds = (
        step([6, 1, 4], 4, 12)
        | TABLES
        | {"counts": np.int32([3, 2, 0]), "total": np.array(12, np.int32)}
    )
    chunked = model(feeds, ", do_rotary=1")
    (y, keys, _), (expected, their_keys, _) = (
        device.run(chunked, feeds),
        open_peer(chunked).run(None, feeds),
    )
    for batch, (last, count) in enumerate(zip(feeds["last"], feeds["counts"], strict=True)):
        assert_close(y[batch, :count], expected[batch, :count], atol=1e-5)
        assert_close(keys[batch, :, : last + 1], their_keys[batch, :, : last + 1], atol=1e-6)


@pytest.mark.parametrize(("lasts", "queries"), [([49, 49], 50), ([55, 40], 1)])
def test_sparse_attention(device, lasts, queries):
    """ONNX Runtime's kernel needs its caches bound in place, so this is by the definition."""
    layouts = np.array(
        [np.tri(4, dtype=bool) & ~np.tri(4, k=-2, dtype=bool), np.eye(4, dtype=bool)]
    )
    layouts[1, :, 0] = True
    feeds = step(lasts, queries, 64)
    feeds["ends"] = feeds["last"] + 1
    feeds["rows"] = np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)]).astype(np.int32)
    feeds["columns"] = np.int32([[*layout.nonzero()[1], -1] for layout in layouts])
    attributes = f"num_heads={HEADS}, kv_num_heads={KEY_HEADS}, sparse_block_size=16"
    node = f"y, nk, nv = SparseAttention<{attributes}>(q, k, v, pk, pv, rows, columns, total, ends)"
    y, keys, values = device.run(*microsoft_node(node, feeds))
    allowed = np.tile(layouts, (2, 1, 1)).repeat(16, 1).repeat(16, 2) & np.tri(64, dtype=bool)
    visible = np.stack([allowed[:, last + 1 - queries : last + 1] for last in lasts])
    assert_close(by_head(y), attend(by_head(feeds["q"]), keys, values, visible), atol=1e-5)
    assert_close(keys[1, :, lasts[1]], by_head(feeds["k"])[1, :, -1], ulps=0)


def test_decoding_is_traced_once_for_the_prompt_and_once_for_the_rest(device):
    whole = step([19], 20, 0)
    session = device.session(model(whole))
    expected = attend(*(by_head(whole[name]) for name in "qkv"), np.tri(20, dtype=bool))
    cache = {name: whole[name] for name in ("pk", "pv")}
    for begin, end in itertools.pairwise([0, *range(6, 21)]):
        feeds = {name: whole[name][:, begin:end].copy() for name in "qkv"} | cache
        feeds |= {"last": np.int32([end - 1]), "total": np.array(end, np.int32)}
        y, cache["pk"], cache["pv"] = session.run(None, feeds)
        assert_close(by_head(y), expected[:, :, begin:end], atol=1e-5)
    assert session.stats()["traces"] <= 2


def test_padding_that_lies_past_the_window_gives_zeros(device):
    feeds = step([5, 1], 6, 0)
    (y,) = device.run(model(feeds, ", local_window_size=2", "y"), feeds)
    assert not y[1, 3:].any()
    assert y[1, :3].all()


@pytest.mark.parametrize("last", [-1, 7, 1 << 30])
def test_a_length_out_of_range_is_refused(device, last):
    feeds = step([6, 6], 1, 6)
    session = device.session(model(feeds))
    with pytest.raises(onnxfuse.InputError, match=f"length {last} is out of range; .* 0 to 6"):
        session.run(None, feeds | {"last": np.int32([6, last])})
    assert np.isfinite(session.run(None, feeds)[0]).all()
