"""onnxfuse behind the interface of `onnx.backend`, through which the standard's tests run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import onnxfuse


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: onnxfuse.Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in order, or as one array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [info.name for info in self.session.get_inputs()]
            if len(values) != len(names):
                raise onnxfuse.InputError(f"the model takes {len(names)} inputs, not {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        return tuple(self.session.run(None, inputs, **kwargs))


class Backend(base.Backend):
    """Devices are named as onnx names them: "CPU", "CUDA" or "CUDA:1"."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            onnxfuse.Session(model, "cpu")
        except onnxfuse.UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        return BackendRep(onnxfuse.Session(model, device.lower(), **kwargs))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in feeds.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = max(row.last_opset for row in onnxfuse.operators() if row.domain == node.domain)
        opset = onnx.helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = {"cuda": "cuda:0"}.get(device.lower(), device.lower())
        return any(found.name == name and found.available for found in onnxfuse.devices())


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
