"""A quick, seeded share of the campaign in tests/fuzz, and what that has found."""

from collections import Counter
from functools import partial

import numpy as np
import onnx
import pytest

import onnxfuse
from fuzz.shrink import describe, shrink
from fuzz.trial import find_fault, make_trial
from support.models import i64, noise, parse


def assert_no_fault(seed, open_session, tally=None):
    fails = partial(find_fault, open_session=open_session)
    trial = make_trial(seed)
    assert not fails(trial, tally=tally), describe(shrink(trial, fails))


@pytest.mark.parametrize("seed", range(16))
def test_a_few_on_each_device(device, seed):
    assert_no_fault(seed, device.session)


@pytest.mark.parametrize("first", range(100, 1100, 100))
def test_many_on_the_cpu(first):
    tally = Counter()
    for seed in range(first, first + 100):
        assert_no_fault(seed, partial(onnxfuse.Session, device="cpu"), tally)
    assert tally["compared"] >= 0.6 * tally.total(), "ONNX Runtime checks too few of the graphs"


def test_joining_slices_that_a_later_guard_shows_to_be_empty(device):
    model = parse(
        """g (float[3,n] x, float[3,0] nothing) => (joined, largest) {
            part = Slice(x, two, one, one)
            joined = Concat<axis=1>(part, part)
            largest = Max(part, nothing) }""",
        initializers={"one": i64(1), "two": i64(2)},
    )
    results = device.run(model, {"x": noise((3, 1)), "nothing": noise((3, 0))})
    assert [result.shape for result in results] == [(3, 0), (3, 0)]


def test_a_transposed_result_whose_size_is_known_under_several_names(device):
    model = parse(
        """g (double[4,5,n] x, bool[5,1] flags, bool[n] keep, double[4,?,5] y, double[4,5,?] z)
                => (empty, kept, less) {
            xt = Transpose<perm=[0,2,1]>(x)
            norms = ReduceL1(xt, two)
            numbers = GreaterOrEqual(x, x)
            none = Slice(numbers, two, zero, zero)
            empty = Slice(none, two, zero, zero)
            same = Equal(numbers, flags)
            kept = Compress<axis=2>(same, keep)
            zt = Transpose<perm=[0,2,1]>(z)
            shares = Div(zt, norms)
            less = Less(y, shares) }""",
        initializers={"zero": i64(0), "two": i64(2)},
    )
    x, y, z = (noise(s, "float64", i) for i, s in enumerate([(4, 5, 8), (4, 8, 5), (4, 5, 8)]))
    feeds = {"x": x, "flags": noise((5, 1), bool), "keep": noise(8, bool), "y": y, "z": z}
    shares = z / abs(x).sum(1, keepdims=True)
    np.testing.assert_array_equal(device.run(model, feeds)[2], y < shares.transpose(0, 2, 1))


def test_a_planted_fault_is_caught_and_shrunk_to_its_node():
    def open_faulty(model):
        faulty = onnx.ModelProto.FromString(model.SerializeToString())
        for node in faulty.graph.node:
            node.op_type = "Add" if node.op_type == "Sub" else node.op_type
        return onnxfuse.Session(faulty, "cpu")

    fails = partial(find_fault, open_session=open_faulty)
    trial = next(
        t for t in map(make_trial, range(200)) if len(t.model.graph.node) > 20 and fails(t)
    )
    assert [node.op_type for node in shrink(trial, fails).model.graph.node] == ["Sub"]
