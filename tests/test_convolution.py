"""Convolutions and pools, on each of the paths that the back ends have."""

import numpy as np
import pytest

import onnxfuse
from support.devices import HAS_WGMMA
from support.models import FLOATS, assert_close, exact, graph, i64, noise, parse
from support.peer import assert_matches_peer, open_peer

# The image, the filters and the attributes.
CONVOLUTIONS = {
    "plain": ((2, 16, 9, 11), (72, 16, 3, 3), "pads=[1,1,1,1]"),
    "few_channels": ((2, 3, 17, 19), (8, 3, 7, 7), "pads=[3,3,3,3], strides=[2,2]"),
    "pointwise": ((3, 20, 5, 4), (24, 20, 1, 1), "group=1"),
    "strided_pointwise": ((2, 32, 7, 6), (16, 32, 1, 1), "strides=[2,2]"),
    "patches": ((2, 3, 9, 12), (10, 3, 4, 4), "strides=[4,4]"),
    "uneven_pads": ((1, 17, 8, 8), (5, 17, 2, 3), "pads=[0,2,1,0], strides=[1,2]"),
    "same": ((1, 18, 8, 9), (8, 18, 4, 4), 'auto_pad="SAME_LOWER", strides=[2,2]'),
    "dilated": ((1, 16, 12, 12), (8, 16, 3, 3), "dilations=[2,3], pads=[2,3,2,3]"),
    "grouped": ((2, 12, 6, 6), (9, 4, 3, 3), "group=3, pads=[1,1,1,1]"),
    "depthwise": ((2, 40, 9, 10), (40, 1, 5, 5), "group=40, pads=[2,2,2,2], strides=[2,1]"),
    "depthwise_3": ((2, 17, 4, 19), (17, 1, 3, 3), "group=17, pads=[1,1,1,1]"),
    "depthwise_3_by_2": ((2, 32, 5, 31), (32, 1, 2, 3), "group=32, pads=[0,1,0,0], strides=[1,2]"),
    "depthwise_5_by_2": ((1, 24, 45), (24, 1, 5), "group=24, pads=[2,2], strides=[2]"),
    "depthwise_7": ((1, 20, 8, 16), (20, 1, 7, 7), "group=20, pads=[3,3,3,3]"),
    "dilated_depthwise": ((1, 20, 6, 20), (20, 1, 3, 3), "group=20, dilations=[1,2]"),
    "few_depthwise": ((1, 3, 7, 7), (3, 1, 3, 3), "group=3"),
    "multiplied_depthwise": ((1, 6, 7, 7), (12, 1, 3, 3), "group=6"),
    "line": ((2, 24, 50), (16, 24, 3), "pads=[1,1], strides=[2]"),
    "volume": ((1, 4, 5, 6, 7), (8, 4, 3, 2, 3), "pads=[1,0,1,1,0,1]"),
    "long_sum": ((1, 700, 3, 3), (8, 700, 3, 3), "pads=[1,1,1,1]"),
}


def convolution(name, dtype):
    image, filters, attributes = CONVOLUTIONS[name]
    w = noise(filters, seed=1) / np.sqrt(np.prod(filters[1:]))
    arrays = [x.astype(dtype) for x in (noise(image), w, noise(filters[0], seed=2))]
    return f"c = Conv<{attributes}>(x, w, b) y = Relu(c)", arrays


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(device, name, dtype):
    body, (x, w, b) = convolution(name, dtype)
    (y,) = device.run(graph(body, {"x": x}, w=w, b=b), {"x": x})
    x, w, b = (array.astype(np.float32) for array in (x, w, b))
    (expected,) = open_peer(graph(body, {"x": x}, w=w, b=b)).run(None, {"x": x})
    # A half-precision product is rounded before its bias is added.
    assert_close(y, expected, atol={"float16": 4e-3, "bfloat16": 3e-2}.get(dtype.name, 1e-5))


@pytest.mark.parametrize("channels", [3, 16, 23, 70])
@pytest.mark.parametrize("activation", ["Identity", "Relu", "HardSwish"])
@pytest.mark.parametrize("is_depthwise", [False, True])
def test_a_bias_a_residual_and_an_activation(device, channels, activation, is_depthwise):
    groups = channels if is_depthwise else 1
    conv = f"Conv<group={groups}, pads=[1,1]>"
    body = (
        f"a = {conv}(x, w) c = {conv}(a, w, b) s = Add(c, a) t = {activation}(s) y = {conv}(t, w)"
    )
    w = noise((channels, channels // groups, 3), seed=1) / np.float32((channels // groups) ** 0.5)
    feeds = {"x": noise((2, channels, 29))}
    model = graph(body, feeds, w=w, b=noise(channels, seed=2))
    assert_close(device.run(model, feeds)[0], open_peer(model).run(None, feeds)[0], atol=1e-4)


@pytest.mark.parametrize("name", ["plain", "few_channels", "depthwise", "same"])
def test_filters_fed_at_run_time_and_images_of_any_size(device, name):
    body, (x, w, b) = convolution(name, "float32")
    inputs = f"float[batch,{x.shape[1]},height,width] x, float{list(w.shape)} w"
    model = parse(f"g ({inputs}) => (y) {{ {body} }}", initializers={"b": b})
    session, peer = device.session(model), open_peer(model)
    for batch, height, width in [(1, 8, 8), (3, 13, 10), (2, 9, 24)]:
        feeds = {"x": noise((batch, x.shape[1], height, width)), "w": w}
        assert_close(session.run(None, feeds)[0], peer.run(None, feeds)[0], atol=1e-5)


def by_winograd(x, w, threads=1):
    session = onnxfuse.Session(
        graph("y = Conv<pads=[1,1,1,1]>(x, w)", {"x": x}, w=w), "cpu", threads
    )
    assert any("winograd" in step.implementations for step in session.explain({"x": x}).steps)
    return session.run(None, {"x": x})[0]


@pytest.mark.parametrize(("channels", "filters"), [(16, 16), (37, 129), (200, 24)])
def test_winograd_is_as_accurate_as_plain_sums_at_any_thread_count(monkeypatch, channels, filters):
    x, w = noise((3, channels, 17, 22)), noise((filters, channels, 3, 3), seed=1)
    y = by_winograd(x, w)
    np.testing.assert_array_equal(y, by_winograd(x, w, threads=5))

    def plainly(dtype):
        feeds = {"x": x.astype(dtype)}
        model = graph("y = Conv<pads=[1,1,1,1]>(x, w)", feeds, w=w.astype(dtype))
        return onnxfuse.Session(model, "cpu").run(None, feeds)[0]

    monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", "implicit_gemm")
    expected = plainly("float64")
    assert np.linalg.norm(y - expected) < 1.5 * np.linalg.norm(plainly("float32") - expected)


def test_winograd_keeps_an_infinity_and_a_nan_under_their_own_windows():
    x, w = noise((2, 16, 12, 12)), noise((16, 16, 3, 3), seed=1)
    x[0, 3, 5, 6], x[1, 0, 2, 9] = np.inf, np.nan
    model = graph("y = Conv<pads=[1,1,1,1]>(x, w)", {"x": x}, w=w)
    (expected,) = onnxfuse.Session(model, "reference").run(None, {"x": x})
    assert np.isinf(expected).sum() == np.isnan(expected).sum() == 16 * 9
    assert_close(by_winograd(x, w), expected, atol=1e-4)


def test_pieces_that_a_convolution_reads_are_written_in_place_on_the_cpu():
    body = """a = Conv(x, w)  b = Conv(x, v)  r = Relu(a)  s = Sigmoid(b)
              c = Concat<axis=1>(r, s)  y = Conv(c, u)"""
    shapes = {"w": (16, 8, 1, 1), "v": (16, 8, 1, 1), "u": (1, 32, 1, 1)}
    weights = {name: noise(shape, seed=ord(name)) for name, shape in shapes.items()}
    feeds = {"x": noise((1, 8, 5, 6))}
    model = graph(body, feeds, **weights)
    session = onnxfuse.Session(model, "cpu")
    assert_close(session.run(None, feeds)[0], open_peer(model).run(None, feeds)[0], atol=1e-5)
    assert [step.kind for step in session.explain(feeds).steps][-3:] == ["matmul"] * 3


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_residual_block_stays_channels_last_and_keeps_nan(device, dtype):
    body = """
        a = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(a, gain, shift, shift, gain)
        r = Relu(n)
        b = Conv<pads=[1,1,1,1]>(r, w) m = BatchNormalization(b, gain, shift, shift, gain)
        s = Add(m, r) t = Relu(s) c = Conv(t, mix, shift) u = Relu(c) y = GlobalAveragePool(u)"""
    constants = {
        "w": (noise((16, 16, 3, 3), seed=1) / 12).astype(dtype),
        "mix": (noise((16, 16, 1, 1), seed=2) / 4).astype(dtype),
        "gain": np.linspace(0.5, 1.5, 16).astype(dtype),
        "shift": noise(16, dtype, 3),
    }
    feeds = {"x": noise((2, 16, 6, 5), dtype)}
    feeds["x"][1, 0, 0, 0] = np.nan
    model = graph(body, feeds, **constants)
    session = device.session(model)
    (expected,) = onnxfuse.Session(model, "reference").run(None, feeds)
    assert_close(session.run(None, feeds)[0], expected, atol=1e-5 if dtype == "float32" else 5e-3)
    if (device.name, dtype) == ("cuda", "float32") and not HAS_WGMMA:
        return  # cuDNN has the convolutions, and takes no residual.
    # The CPU's GEMM takes its rows in float32.
    between = ["pointwise"] * ((device.name, dtype) == ("cpu", "float16")) + ["convolution"]
    kinds = [step.kind for step in session.explain(feeds).steps]
    assert kinds == ["pointwise", "convolution", *between, "matmul", "reduction"]


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 6, 5, 7), (6, 4, 4, 4), "strides=[2,2], pads=[1,1,1,1]"),
        ((1, 6, 5, 7), (6, 2, 3, 2), "strides=[3,2], group=3, output_padding=[2,1]"),
        ((1, 4, 6, 6), (4, 1, 3, 3), "strides=[2,2], dilations=[2,3], group=4, pads=[0,1,2,0]"),
        ((2, 8, 20), (8, 5, 16), "strides=[8], pads=[4,4]"),
        ((1, 2, 3, 4, 5), (2, 3, 2, 2, 2), "strides=[2,2,2]"),
    ],
)
def test_transposed_convolution(device, image, filters, attributes):
    feeds = {"x": noise(image)}
    model = graph(f"y = ConvTranspose<{attributes}>(x, w)", feeds, w=noise(filters, seed=1))
    assert_matches_peer(device, model, feeds)


@pytest.mark.parametrize(
    "node",
    [
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
        "y = MaxPool<kernel_shape=[9,2], dilations=[1,3], ceil_mode=1, strides=[2,4]>(x)",
        "v, y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1]>(x)",
        "v, y = MaxPool<kernel_shape=[2,3], storage_order=1>(x)",
        "y = AveragePool<kernel_shape=[3,8], pads=[1,2,0,3], strides=[2,3]>(x)",
        "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
        'y = AveragePool<kernel_shape=[4,4], auto_pad="SAME_UPPER", strides=[3,3]>(x)',
        "y = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)",
        "y = AveragePool<kernel_shape=[5,3], pads=[2,0,1,2], dilations=[1,2]>(x)",
        "y = LpPool<kernel_shape=[2,3], p=3>(x)",
        "y = GlobalLpPool(x)",
    ],
)
def test_pooling(device, node):
    feeds = {"x": noise((2, 19, 14, 23))}
    assert_matches_peer(device, graph(node, feeds, opset=21), feeds)


@pytest.mark.parametrize("channels", [3, 100, 1200])
def test_integer_products_are_exact_at_the_extremes(device, channels):
    x, w = np.full((1, channels, 3, 3), 255, np.uint8), np.full((2, channels, 3, 3), -128, np.int8)
    x[0, 0], w[1] = 254, noise(w.shape[1:], "int8")
    body = """c = ConvInteger(x, w, zero, high)
        rows = Flatten(x) filters = Flatten(w) t = Transpose(filters)
        m = MatMulInteger(rows, t, zero, high)"""
    model = graph(body, {"x": x}, "c, m", w=w, zero=np.uint8(0), high=np.int8(127))
    expected = (x.astype(np.int64) * (w.astype(np.int64) - 127)).sum((1, 2, 3)).astype(np.int32)
    for y in device.session(model, precision="float16").run(None, {"x": x}):
        assert_close(y.ravel(), expected)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((1, 4, 5, 5), (8, 3, 3, 3), (8,)), "the channels of"),
        (((1, 4, 5, 5), (64, 4, 3, 3), (256,)), r"must have shape \[64\]"),
        (((1, 4, 2, 5), (8, 4, 3, 3), (8,)), "its window spans 3"),
        (((1, 4, 5, 5), (8, 4, 3), (8,)), "must have rank 4"),
    ],
)
def test_operands_that_do_not_fit(shapes, message):
    feeds = dict(zip("xwb", map(noise, shapes), strict=True))
    with pytest.raises(onnxfuse.InputError, match=message):
        onnxfuse.Session(graph("y = Conv(x, w, b)", feeds)).run(None, feeds)


def test_columns_return_to_their_image(device):
    feeds = {"x": noise((2, 3 * 6, 4 * 5))}
    body = "y = Col2Im<strides=[2,1], dilations=[1,2], pads=[1,0,1,1]>(x, image, block)"
    assert_matches_peer(device, graph(body, feeds, image=i64(7, 6), block=i64(3, 2)), feeds)


def test_a_deformable_convolution_without_offsets_is_a_plain_one(device):
    feeds, w = {"x": noise((2, 8, 6, 7))}, noise((6, 4, 3, 3), seed=1)
    body = """y = DeformConv<group=2, offset_group=4, pads=[1,1,1,1]>(x, w, offsets)
        z = Conv<group=2, pads=[1,1,1,1]>(x, w)"""
    model = graph(body, feeds, "y, z", w=w, offsets=np.zeros((2, 72, 6, 7), np.float32))
    y, z = device.run(model, feeds)
    assert_close(y, exact(z), atol=1e-5)


@pytest.mark.parametrize(
    ("image", "block", "strides", "pads"),
    [
        ((20, 23), (7, 7), (3, 3), (3, 3, 3, 3)),
        ((9, 14), (3, 4), (1, 4), (0, 2, 1, 0)),
        ((1, 90), (1, 32), (1, 8), (0, 0, 0, 0)),
        ((5, 6, 7), (2, 3, 2), (2, 1, 2), (1, 0, 0, 0, 1, 1)),
    ],
)
def test_columns_that_overlap_little_are_summed_without_a_reduction(
    device, image, block, strides, pads
):
    padded = np.add(image, np.reshape(pads, (2, -1)).sum(0))
    feeds = {"x": noise((2, 3 * np.prod(block), np.prod((padded - block) // strides + 1)))}
    body = f"y = Col2Im<strides={list(strides)}, pads={list(pads)}>(x, image, block)"
    model = graph(body, feeds, image=i64(*image), block=i64(*block))
    assert_matches_peer(device, model, feeds)
    assert {step.kind for step in device.session(model).explain(feeds).steps} == {"pointwise"}
