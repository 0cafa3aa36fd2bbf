"""Quantised weights are held once, and can still be had back whole."""

import pickle

import pytest

import onnxfuse
from support.memory import growth_of_a_process
from support.models import assert_close, graph, noise


def layers(kind, size, count):
    """A model, and feeds for it."""
    node, shape, stored, x = {
        "int8": ("MatMulInteger(x, w{0})", (size - 3, size), "int8", (20, size - 3)),
        "uint8": ("MatMulInteger(x, w{0})", (size, size - 3), "uint8", (20, size)),
        "filters": ("ConvInteger(x, w{0})", (size, size // 9, 3, 3), "int8", (1, size // 9, 4, 4)),
        "small blocks": (
            f"com.microsoft.MatMulNBits<K={2 * size}, N={size}, block_size=16>(x, w{{0}}, s{{0}})",
            (size, size // 8, 8),
            "uint8",
            (3, 2 * size),
        ),
        "nibbles": (
            f"com.microsoft.MatMulNBits<K={2 * size}, N={size}, block_size=128>(x, w{{0}}, s)",
            (size, size // 64, 64),
            "uint8",
            (3, 2 * size),
        ),
    }[kind]
    feeds = {"x": noise(x, {"nibbles": "float16", "small blocks": "float32"}.get(kind, "uint8"))}
    weights = {f"w{i}": noise(shape, stored, i) for i in range(count)}
    if kind == "nibbles":
        weights["s"] = noise(shape[:2], "float16") / 64
    if kind == "small blocks":
        weights |= {f"s{i}": noise(shape[:2], seed=i) / 64 for i in range(count)}
    body = " ".join(f"y{i} = {node.format(i)}" for i in range(count))
    return graph(body, feeds, ", ".join(f"y{i}" for i in range(count)), **weights), feeds


KINDS = ["int8", "uint8", "filters", "nibbles", "small blocks"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_process_holds_them_once(tmp_path, kind):
    held, peak = growth_of_a_process(tmp_path, *layers(kind, 2048, 24))
    assert held < 1.3
    assert peak < 1.5


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_has_them_as_they_were(device, kind):
    model, feeds = layers(kind, 320, 3)
    session = device.session(model.SerializeToString())
    before = pickle.dumps(session)
    results = session.run(None, feeds)
    assert pickle.dumps(session) == before
    for y, again in zip(results, pickle.loads(before).run(None, feeds), strict=True):
        assert_close(again, y, ulps=0)


@pytest.mark.parametrize(
    "view", ["Slice(w, start, end)", "Pad(w, crops)", "BitwiseAnd(w, mask)", "Max(w, mask)"]
)
def test_those_that_folding_loses_a_part_of_are_kept(view):
    feeds = {"x": noise((20, 200), "uint8")}
    constants = {"w": noise((256, 200), "int8"), "mask": noise((), "int8") * 0 + 15}
    constants |= {"start": [3], "end": [250], "crops": [-2, 0, 0, 0]}
    body = f"v = {view} t = Transpose(v) y = MatMulInteger(x, t)"
    session = onnxfuse.Session(graph(body, feeds, **constants).SerializeToString(), "cpu")
    before = pickle.dumps(session)
    session.run(None, feeds)
    assert pickle.dumps(session) == before
