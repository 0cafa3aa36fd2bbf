"""Bytes that are summed in 16 bits stay exact, however the large weights lie."""

import re

import numpy as np
import pytest

import onnxfuse
from support.models import graph, noise

ROWS = {row.name for row in onnxfuse.implementations() if row.available}
pytestmark = pytest.mark.skipif("narrow_bytes" not in ROWS, reason="needs AVX2")


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", "narrow_bytes,narrow_byte_images")


def bell(shape, deviation):
    values = np.random.default_rng(0).normal(0, deviation, shape)
    return values.round().clip(-128, 127).astype("int8")


def hardest_rows(w, count):
    """Each gives one column its largest sum or its least, or else is noise."""
    x = noise((count, len(w)), "uint8")
    for row in range(0, count - 1, 3):
        column = w[:, row % w.shape[1]]
        x[row], x[row + 1] = 255 * (column > 0), 255 * (column < 0)
    return x


def multiply(w, rows):
    """Checks the product, and gives its schedule."""
    feeds = {"x": hardest_rows(w, rows)}
    session = onnxfuse.Session(graph("y = MatMulInteger(x, w)", feeds, w=w), "cpu")
    np.testing.assert_array_equal(session.run(None, feeds)[0], feeds["x"] @ w.astype(np.float64))
    return session.explain(feeds).steps[-1].schedule


@pytest.mark.parametrize("rows", [24, 45, 171])
@pytest.mark.parametrize(
    ("deviation", "sums"),
    [(18, "runs of 4"), (34, "runs of 2"), (50, "runs of 1"), (500, "some bytes widened")],
)
def test_larger_weights_take_shorter_runs_on_the_cpu(deviation, sums, rows):
    schedule = multiply(bell((1001, 125), deviation), rows)
    assert sums in schedule
    assert (int(re.search(r"(\d+) outliers", schedule)[1]) == 0) == (deviation == 500)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_few_rows_leave_the_outliers_in_on_the_cpu(rows):
    assert "outliers" not in multiply(bell((300, 70), 34), rows)


@pytest.mark.parametrize(("weights", "count"), [((64, 64), 0), ((65, 64), 1), ((-128, -128), 2)])
def test_the_bound_of_a_sum_on_the_cpu(weights, count):
    w = np.zeros((64, 1), "int8")
    w[[20, 29], 0] = weights
    assert f" {count} outliers, runs of 4" in multiply(w, 40)


@pytest.mark.parametrize("weight", [-128, 127])
@pytest.mark.parametrize(("pairs", "sums"), [(64, "runs of 4"), (65, "some bytes widened")])
def test_as_many_outliers_as_one_column_may_have_on_the_cpu(weight, pairs, sums):
    w = np.zeros((4096, 16), "int8")
    w[: 16 * pairs : 16, 0] = w[1 : 16 * pairs : 16, 0] = weight
    assert sums in multiply(w, 40)


def test_a_depth_too_great_for_the_lists_on_the_cpu():
    w = np.zeros((66000, 3), "int8")
    w[-4:] = 100
    assert "some bytes widened" in multiply(w, 24)


@pytest.mark.parametrize("groups", [1, 3])
def test_a_convolution_on_the_cpu(groups):
    feeds, w = {"x": noise((2, 21 * groups, 9, 11), "uint8")}, bell((57, 21, 3, 3), 30)
    body = f"y = ConvInteger<pads=[1,0,2,1], group={groups}>(x, w, p)"
    model = graph(body, feeds, w=w, p=np.uint8(201))
    session = onnxfuse.Session(model, "cpu")
    (expected,) = onnxfuse.Session(model, "reference").run(None, feeds)
    np.testing.assert_array_equal(session.run(None, feeds)[0], expected)
    assert any("runs of" in step.schedule for step in session.explain(feeds).steps)
