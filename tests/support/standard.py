"""The test cases of the onnx package, which builds them in memory."""

import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.case import model as model_cases
from onnx.backend.test.case import node as node_cases


class Case:
    def __init__(self, theirs):
        self.name = f"{theirs.kind}/{theirs.name.removeprefix('test_')}"
        self._theirs = theirs

    def model(self):
        return onnx.ModelProto.FromString(self._theirs.model.SerializeToString())

    def tolerances(self):
        """The suite's own."""
        return self._theirs.rtol, self._theirs.atol

    def data_sets(self):
        for inputs, outputs in self._theirs.data_sets:
            yield _as_arrays(list(inputs)), _as_arrays(list(outputs))


def _as_arrays(value):
    if isinstance(value, list):
        return [_as_arrays(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [*node_cases.collect_testcases(None), *model_cases.collect_testcases()]
    return sorted((Case(each) for each in found if each.model), key=lambda case: case.name)


def assert_similar(actual, expected, rtol, atol):
    """As the suite's runner compares."""
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_similar(ours, theirs, rtol, atol)
    elif expected is None:
        assert actual is None
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)
        if expected.dtype.kind == "V":
            actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
