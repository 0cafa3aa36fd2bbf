"""More than 2^32 elements."""

import numpy as np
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
