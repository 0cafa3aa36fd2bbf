"""The test cases that ship with the onnx package."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
SETS = ["node", "simple", "pytorch-converted", "pytorch-operator"]


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def name(self):
        return f"{self.folder.parent.name}/{self.folder.name.removeprefix('test_')}"

    def model(self):
        return onnx.load(self.folder / "model.onnx")

    def tolerances(self):
        """The suite's own."""
        custom = self.folder / "data.json"
        settings = json.loads(custom.read_text()) if custom.exists() else {}
        return settings.get("rtol", 1e-3), settings.get("atol", 1e-7)

    def data_sets(self, model):
        defaults = {tensor.name for tensor in model.graph.initializer}
        inputs = [port for port in model.graph.input if port.name not in defaults]
        for folder in sorted(self.folder.glob("test_data_set_*")):
            yield _load(folder, "input", inputs), _load(folder, "output", model.graph.output)


def _load(folder, kind, ports):
    readers = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }
    values = []
    for index, port in enumerate(ports):
        message, convert = readers[port.type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{kind}_{index}.pb").read_bytes())))
    return values


def cases():
    return [
        Case(model.parent) for name in SETS for model in sorted((DATA / name).glob("*/model.onnx"))
    ]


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
