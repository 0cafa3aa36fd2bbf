"""GroupQueryAttention, with every size dynamic."""

import itertools

import numpy as np
import pytest

import onnxfuse
from support.attention import attend
from support.models import assert_close, graph, noise
from support.peer import assert_matches_peer

HEADS, KEY_HEADS, SIZE = 4, 2, 16
TABLES = {"cos": noise((40, SIZE // 2), seed=7), "sin": noise((40, SIZE // 2), seed=8)}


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
    body = f"y, nk, nv = com.microsoft.{node}({', '.join(feeds)})"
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


@pytest.mark.parametrize(("name", "attributes"), itertools.product(STEPS, ATTRIBUTES))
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
