"""Operators whose work follows the data, rather than the worst that their attributes allow."""

import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, exact, graph, i64, noise
from support.peer import assert_matches_peer, open_peer

SUPPRESS = "y = NonMaxSuppression<center_point_box={}>(boxes, scores, most, overlap, floor)"
LIMITS = {"most": i64(300), "overlap": np.float32([0.4]), "floor": np.float32([0.25])}


def steps_of(device, model, feeds):
    return device.session(model).explain(feeds).steps


def operations(device, model, feeds):
    return sum(step.operations for step in steps_of(device, model, feeds))


def boxes(count, extent, side):
    corners = np.random.default_rng(0).random((2, count, 2), np.float32)
    return np.hstack([corners[0] * extent, corners[0] * extent + corners[1] * side + 1])


@pytest.mark.parametrize("size", [1, 1023, 1024, 1025, 2048, 70_001])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_true_positions_on_both_sides_of_a_block(device, size, share):
    flags = np.random.default_rng(size).random(size) < share
    feeds = {"x": (flags * np.uint8(7)).view(bool)}
    (found,) = device.run(graph("y = NonZero(x)", feeds, dynamic=True), feeds)
    assert_close(found, np.array(np.nonzero(flags)))


def test_finding_needs_next_to_no_memory(device):
    feeds = {"x": np.eye(2000, dtype=bool)}
    session = device.session(graph("y = NonZero(x)", feeds, dynamic=True))
    assert_close(session.run(None, feeds)[0], np.array([range(2000)] * 2))
    assert "find" in [step.kind for step in session.explain(feeds).steps]
    assert session.stats()["workspace_bytes"] < feeds["x"].size / 2


@pytest.mark.parametrize("is_centred", [0, 1])
@pytest.mark.parametrize("count", [1, 33, 511, 513, 3000])
def test_suppression_of_lists_of_any_length(device, count, is_centred):
    scores = noise((2, 4, count))
    scores[0, 1], scores[1, 3, count // 3 :] = 0, 0
    corners = np.stack([boxes(count, 90, 12), boxes(count, 30, 9)[:, [2, 3, 0, 1]]])
    feeds = {"boxes": corners, "scores": scores}
    model = graph(SUPPRESS.format(is_centred), feeds, dynamic=True, **LIMITS)
    assert_matches_peer(device, model, feeds)
    if count < 100:
        (plain,) = onnxfuse.Session(model, "reference").run(None, feeds)
        assert_close(plain, open_peer(model).run(None, feeds)[0])


def test_suppression_sees_only_the_boxes_that_pass(device):
    feeds = {"boxes": boxes(900, 600, 80)[None], "scores": np.zeros((1, 80, 900), np.float32)}
    feeds["scores"][0, 7, :50] = 1
    steps = steps_of(device, graph(SUPPRESS.format(0), feeds, **LIMITS), feeds)
    assert [s.schedule for s in steps if s.kind == "suppression"] == ["50 boxes in 80 lists"]


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_of_every_size_together(device, mode):
    regions = np.concatenate([boxes(6, 30, side) for side in (3, 9, 16, 40)])
    feeds = {"x": np.abs(noise((2, 5, 60, 70))), "r": regions[::-1], "i": np.arange(24) % 2}
    node = f'y = RoiAlign<output_height=2, output_width=3, mode="{mode}">(x, r, i)'
    model = graph(node, feeds, opset=21, dynamic=True)
    session, peer = device.session(model), open_peer(model)
    for count in (24, 7, 2):
        some = feeds | {"r": feeds["r"][:count], "i": feeds["i"][:count]}
        assert_close(session.run(None, some)[0], peer.run(None, some)[0], ulps=64, atol=1e-5)
    assert session.stats()["traces"] == 2


def test_one_large_region_does_not_slow_the_rest(device):
    small = {"x": noise((1, 16, 100, 100)), "r": boxes(200, 80, 10), "i": np.zeros(200, int)}
    large = small | {"r": np.vstack([small["r"][1:], np.float32([0, 0, 99, 99])])}
    model = graph("y = RoiAlign<output_height=7, output_width=7>(x, r, i)", small)
    assert operations(device, model, large) < 1.5 * operations(device, model, small)


@pytest.mark.parametrize("stride", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("dilation", [1, 2, 3, 4])
def test_windows_are_spread_at_any_stride_and_dilation(device, stride, dilation):
    geometry = f"strides=[{stride},2], dilations=[{dilation},{stride}], pads=[1,0,2,1]"
    feeds = {"x": noise((2, 4, 5, 6)), "columns": noise((2, 3 * 5 * 2, 5 * 6))}
    body = f"""y = ConvTranspose<{geometry}, group=2>(x, w)
        z = Col2Im<{geometry}>(columns, image, block)"""
    image = i64(4 * stride + 4 * dilation - 2, 10 + stride)
    model = graph(
        body, feeds, "y, z", opset=21, w=noise((4, 3, 5, 2)), image=image, block=i64(5, 2)
    )
    assert_matches_peer(device, model, feeds)


def test_dilation_adds_no_taps(device):
    feeds, w = {"x": noise((1, 16, 64, 64))}, noise((16, 16, 3, 3))
    plain, dilated = (
        operations(
            device, graph(f"y = ConvTranspose<dilations=[{d},{d}]>(x, w)", feeds, w=w), feeds
        )
        for d in (1, 8)
    )
    assert dilated < 1.6 * plain


def test_a_pixel_looks_only_at_the_patches_that_cover_it(device):
    feeds = {"x": noise((1, 3 * 32 * 32, 16))}
    body = "y = Col2Im<strides=[32,32]>(x, image, block)"
    model = graph(body, feeds, image=i64(128, 128), block=i64(32, 32))
    assert_matches_peer(device, model, feeds)
    assert operations(device, model, feeds) < 20 * feeds["x"].size


@pytest.mark.parametrize("classes", [65, 96, 2100])
def test_many_draws_among_many_classes(device, classes):
    likely = [0, 31, 32, classes // 2 + 1, classes - 1]
    feeds = {"x": np.full((2, classes), -np.inf, np.float32)}
    feeds["x"][0, likely], feeds["x"][1, -2] = 0, 0
    model = graph("y = Multinomial<sample_size=20000, seed=1.0>(x)", feeds)
    (draws,) = device.session(model).run(None, feeds)
    drawn, counts = np.unique(draws[0], return_counts=True)
    assert list(drawn) == likely
    np.testing.assert_allclose(counts, 4000, rtol=0.07)
    assert set(draws[1]) == {classes - 2}
    assert operations(device, model, feeds) < 1000 * draws.size


def test_a_few_filters_for_each_channel_are_depthwise(device):
    feeds = {"x": noise((2, 24, 9, 11))}
    model = graph("y = Conv<group=24, pads=[1,1,1,1]>(x, w)", feeds, w=noise((72, 1, 3, 3)))
    assert_matches_peer(device, model, feeds)
    assert any(
        "depthwise" in "".join(step.implementations) for step in steps_of(device, model, feeds)
    )


@pytest.mark.parametrize("passing", ["", "same = Identity(v)"])
def test_weights_that_a_loop_hands_on_stay_constants(passing):
    handed = "same" if passing else "v"
    body = f"""y, kept = Loop(, yes, x, w)
        <body = b (int64 i, bool go, float[1,64] h, float[64,64] v) => (more, next, {handed}) {{
            p = MatMul(h, v) next = Tanh(p) more = Less(i, two) {passing} }}>"""
    feeds, w = {"x": noise((1, 64))}, noise((64, 64), seed=1) / 8
    model = graph(body, feeds, "y, kept", w=w, yes=np.True_, two=np.int64(2))
    session = onnxfuse.Session(model, "cpu")
    y, kept = session.run(None, feeds)
    assert_close(y, np.tanh(np.tanh(np.tanh(exact(feeds["x"]) @ w) @ w) @ w), atol=1e-5)
    assert_close(kept, w, ulps=0)
    (product,) = [step for step in session.explain(feeds).steps if step.kind == "matmul"]
    assert "weights packed once" in product.schedule


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("few", [2, 3, 4])
@pytest.mark.parametrize("many", [7, 64, 1501])
def test_a_few_columns_are_interleaved_as_rows(dtype, few, many):
    feeds = {"x": noise((few, many), dtype), "z": noise((many, few), dtype)}
    for name, x in feeds.items():
        session = onnxfuse.Session(graph(f"y = Transpose({name})", {name: x}), "cpu")
        assert_close(session.run(None, {name: x})[0], x.T, ulps=0)
        assert f"tiles of {few} x" in session.explain({name: x}).steps[0].schedule


def test_much_of_a_long_row_is_sorted_by_digits():
    feeds = {"x": noise(5000)}
    session = onnxfuse.Session(graph("v, y = TopK(x, k)", feeds, k=i64(2000)), "cpu")
    assert_close(session.run(None, feeds)[0], np.argsort(-feeds["x"], kind="stable")[:2000])
    assert any("by digits" in step.schedule for step in session.explain(feeds).steps)
