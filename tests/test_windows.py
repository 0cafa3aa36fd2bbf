"""Pooling and resampling where the attributes are unusual."""

import numpy as np
import onnx
import pytest

import onnxfuse
from support.models import assert_close, exact, graph, i64, noise
from support.peer import assert_matches_peer

X = {"x": noise((2, 3, 5, 4))}
HUGE = 2**31 - 1


@pytest.mark.parametrize(
    "node",
    ["y, z = MaxPool<", "y = AveragePool<", "y = AveragePool<count_include_pad=1, ", "y = LpPool<"],
)
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[40,3], pads=[38,1,20,1], strides=[3,1]",
        "kernel_shape=[21,30], pads=[20,29,20,29], strides=[7,5], ceil_mode=1",
        "kernel_shape=[25,2], pads=[24,0,24,0], dilations=[2,1]",
    ],
)
def test_a_window_far_longer_than_the_image(device, node, window):
    model = graph(f"{node}{window}>(x)", X, node.split(" = ")[0], opset=22)
    assert_matches_peer(device, model, X)


def test_the_work_of_a_huge_window_is_bounded_by_the_image(device):
    window = f'kernel_shape=[{HUGE},{HUGE}], auto_pad="SAME_UPPER"'
    body = f"""a = AveragePool<{window}>(x)  b, c = MaxPool<{window}>(x)
        d = LRN<size={HUGE}, alpha=1e9>(x)"""
    session = device.session(graph(body, X, "a, b, c, d"))
    assert sum(step.operations for step in session.explain(X).steps) < 1000 * X["x"].size
    mean, peak, position, normalized = session.run(None, X)
    x = exact(X["x"])
    assert_close(mean, np.broadcast_to(x.mean((2, 3), keepdims=True), x.shape), atol=1e-6)
    assert_close(peak, np.broadcast_to(x.max((2, 3), keepdims=True), x.shape))
    assert_close(X["x"].ravel()[position], peak, ulps=0)
    assert_close(normalized, x / (1 + 1e9 / HUGE * (x * x).sum(1, keepdims=True)) ** 0.75, ulps=8)


@pytest.mark.parametrize(("ratio", "corner"), [(1 << 20, 3), (0, 1e9)])
def test_too_many_samples_for_a_region_are_refused(device, ratio, corner):
    feeds = X | {"r": np.float32([[0, 0, corner, corner]]), "i": i64(0)}
    model = graph(f"y = RoiAlign<sampling_ratio={ratio}>(x, r, i)", feeds)
    with pytest.raises(onnxfuse.InputError, match="samples along a bin are past the limit"):
        device.run(model, feeds)


@pytest.mark.parametrize(
    "node", ["Conv<>(x, w)", "ConvTranspose<>(x, w)", "MaxPool<kernel_shape=[2,2]>(x)"]
)
def test_empty_attributes_are_their_defaults(device, node):
    plain, emptied = (
        graph(f"y = {node.replace('<>', '')}", X, w=noise((3, 3, 2, 2))) for _ in range(2)
    )
    emptied.graph.node[0].attribute.append(onnx.helper.make_attribute("auto_pad", ""))
    for name in ("pads", "strides", "dilations"):
        emptied.graph.node[0].attribute.add(name=name, type=onnx.AttributeProto.INTS)
    assert_close(device.run(emptied, X)[0], device.run(plain, X)[0], ulps=0)


def test_unpooling_counts_its_indices_in_the_given_shape(device):
    feeds = {"x": np.float32([[[[5, 6], [7, 8]]]]), "i": i64([[[6, 8], [16, 24]]])}
    body = "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, i, shape)"
    expected = np.zeros(25)
    expected[[6, 8, 16, 24]] = [5, 6, 7, 8]
    (y,) = device.run(graph(body, feeds, shape=i64(1, 1, 5, 5)), feeds)
    assert_close(y, expected.reshape(1, 1, 5, 5), ulps=0)


def resize(transformation, rounding, scale):
    attributes = f'coordinate_transformation_mode="{transformation}", nearest_mode="{rounding}"'
    feeds = {"x": np.arange(210, dtype="f4")[None, None]}
    return graph(
        f"y = Resize<{attributes}>(x, , s)", feeds, opset=19, s=np.float32([1, 1, scale])
    ), feeds


@pytest.mark.parametrize(("above", "below"), [(1, 5), (1, 10), (2, 5), (4, 5), (1, 3), (8, 5)])
def test_nearest_by_a_fraction_takes_the_elements_that_were_meant(device, above, below):
    (y,) = device.run(*resize("asymmetric", "floor", above / below))
    assert_close(y.ravel(), np.arange(210 * above // below) * below // above, ulps=0)


@pytest.mark.parametrize("scale", [0.1, 0.2, 0.3, 1 / 3, 0.6, 0.7, 1.1, 1.2, 2.4])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("transformation", ["asymmetric", "half_pixel", "pytorch_half_pixel"])
def test_nearest_by_a_scale_agrees_with_onnx_runtime(device, transformation, rounding, scale):
    assert_matches_peer(device, *resize(transformation, rounding, scale), atol=0)
