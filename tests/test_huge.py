"""More than 2^32 elements."""

import numpy as np
import onnx
import pytest

from support.models import graph, i64

pytestmark = pytest.mark.huge
SIZE = (1 << 32) + 1030


def test_one_reduction_group(device):
    x = np.zeros(SIZE, np.int8)
    x[[5, 1 << 31, SIZE - 3]] = [1, 2, 4]
    body = "wide = Cast<to=7>(x) total = ReduceSum(wide) best = ArgMax(x)"
    assert device.run(graph(body, {"x": x}, "total, best"), {"x": x}) == [7, SIZE - 3]


def test_pointwise_and_columns(device):
    x = np.zeros((SIZE // 1001, 1001), np.int8)
    x[-1] = np.arange(1001) % 100
    model = graph("y = Neg(x) m = ReduceMax<keepdims=0>(x, first)", {"x": x}, "y, m", first=i64(0))
    y, greatest = device.session(model).run(None, {"x": x})
    assert np.count_nonzero(y) == np.count_nonzero(x[-1])
    np.testing.assert_array_equal(y[-1], -x[-1])
    np.testing.assert_array_equal(greatest, x[-1])


def test_a_model_with_that_many_weights(device, tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.seek(SIZE - 1)
        file.write(b"\x07")
    feeds = {"i": i64(0, SIZE - 1)}
    model = graph("y = Gather(w, i)", feeds)
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.INT8, dims=[SIZE])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert device.run(tmp_path / "model.onnx", feeds)[0].tolist() == [0, 7]
