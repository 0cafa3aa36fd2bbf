"""Scans, sorts, scatters and what is made of them, at sizes that cross every block boundary."""

import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, exact, graph, i64, noise
from support.peer import assert_matches_peer


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int32"])
@pytest.mark.parametrize("shape", [(1, 1_100_003, 1), (3, 1025, 1), (2, 1100, 3), (5, 7, 600)])
def test_running_sums(device, shape, dtype):
    feeds = {"x": noise(shape, dtype)}
    body = "y = CumSum(x, one) z = CumSum<exclusive=1, reverse=1>(x, one)"
    y, z = device.run(graph(body, feeds, "y, z", one=np.int64(1)), feeds)
    x = exact(feeds["x"])
    assert_close(y, x.cumsum(1, x.dtype), atol=2e-4)
    assert_close(z, x[:, ::-1].cumsum(1, x.dtype)[:, ::-1] - x, atol=2e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint64"])
@pytest.mark.parametrize(
    ("rows", "size", "k"),
    [(700, 5, 2), (3, 2048, 2048), (2, 2049, 2049), (2, 150_001, 50), (1, 11_000, 5000)],
)
def test_top_k_is_a_stable_sort(device, rows, size, k, dtype):
    x = noise((rows, size), dtype)
    if "float" in dtype:
        x[:, :4] = [np.inf, 0.0, np.nan, -0.0]
        x[0, size * 9 // 10] = np.nan
    body = "high, at_high = TopK(x, k) low, at_low = TopK<largest=0>(x, k)"
    results = device.run(graph(body, {"x": x}, "high, at_high, low, at_low", k=i64(k)), {"x": x})
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for values, positions, sign in [(*results[:2], -1), (*results[2:], 1)]:
        assert_close(positions, np.argsort(sign * ranks, 1, kind="stable")[:, :k])
        assert_close(values, np.take_along_axis(x, positions, 1), ulps=0)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("width", [1, 33])
def test_updates_of_one_row_apply_in_order(device, reduction, width):
    feeds = {
        "x": noise((500, width)),
        "rows": np.random.default_rng(0).integers(-500, 500, (5000, 1)),
        "updates": noise((5000, width), seed=1),
    }
    body = f'y = ScatterND<reduction="{reduction}">(x, rows, updates)'
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    expected = feeds["x"].copy()
    for (row,), update in zip(feeds["rows"], feeds["updates"], strict=True):
        expected[row] = combine.get(reduction, lambda _, new: new)(expected[row], update)
    assert_close(device.run(graph(body, feeds), feeds)[0], expected, ulps=0)


def test_a_scatter_out_of_range_is_an_error(device):
    feeds = {"x": noise(4), "i": i64(1, 4), "u": noise(2)}
    with pytest.raises(onnxfuse.InputError, match="index 4 is out of range"):
        device.run(graph("y = ScatterElements(x, i, u)", feeds), feeds)


def test_counts_from_data_need_no_new_trace(device):
    body = "at = NonZero(flags) f = Flatten<axis=0>(flags) c = Squeeze(f, first) y = Compress(x, c)"
    feeds = {"x": noise((1, 1)), "flags": noise((1, 1), bool)}
    session = device.session(graph(body, feeds, "at, y", dynamic=True, first=i64(0)))
    for shape, share in [((30, 70), 0.5), ((300, 41), 0.01), ((5, 5), 0), ((9, 8), 1)]:
        x, flags = noise(shape), np.random.default_rng(0).random(shape) < share
        at, y = session.run(None, {"x": x, "flags": flags})
        assert_close(at, np.array(np.nonzero(flags)))
        assert_close(y, x[flags], ulps=0)
    assert session.stats()["traces"] == 3


@pytest.mark.parametrize("attributes", ["sorted=1", "sorted=0", "axis=0", "axis=1, sorted=0"])
def test_unique(device, attributes):
    feeds = {"x": np.random.default_rng(0).integers(-2, 3, (900, 3)).astype(np.float32)}
    model = graph(f"y, i, j, n = Unique<{attributes}>(x)", feeds, "y, i, j, n")
    assert_matches_peer(device, model, feeds)


@pytest.mark.parametrize(
    ("most", "overlap", "floor"), [(10, 0.5, 0), (2**62, 0.3, -9), (500, 0.1, 1), (5, 0.5, 99)]
)
def test_non_max_suppression(device, most, overlap, floor):
    corners = np.random.default_rng(0).random((2, 600, 2), np.float32) * 20
    feeds = {"boxes": np.concatenate([corners, corners + 3], 2), "scores": noise((2, 3, 600))}
    limits = {"most": i64(most), "overlap": np.float32([overlap]), "floor": np.float32([floor])}
    body = "y = NonMaxSuppression(boxes, scores, most, overlap, floor)"
    assert_matches_peer(device, graph(body, feeds, **limits), feeds)


@pytest.mark.parametrize(("count", "size"), [(3, 1), (3, 4), (3, 31), (40, 7)])
def test_determinants(device, count, size):
    x = noise((count, size, size), "float64")
    x[0, 0, 0], x[1, :, 0] = 0, 0
    assert_close(device.run(graph("y = Det(x)", {"x": x}), {"x": x})[0], np.linalg.det(x), ulps=1e4)


@pytest.mark.parametrize(
    ("count", "size"), [(1, 1), (2, 5), (1, 70), (9, 3), (20, 8), (1, 0), (0, 4)]
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_all_but_many_tiny_determinants_have_a_kernel_on_the_cpu_alone(count, size, dynamic):
    feeds = {"x": noise((count, size, size)) / np.float32(max(size, 1) ** 0.5)}
    session = onnxfuse.Session(graph("y = Det(x)", feeds, dynamic=dynamic), "cpu")
    np.testing.assert_allclose(session.run(None, feeds)[0], np.linalg.det(feeds["x"]), 1e-3)
    if not dynamic and count * size > 0:
        for target, has_kernel in [("cpu", count <= size or size >= 8), ("sm_90", False)]:
            kinds = {step.kind for step in session.explain(feeds, target).steps}
            assert ("determinant" in kinds) == has_kernel
