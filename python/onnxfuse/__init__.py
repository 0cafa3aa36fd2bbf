"""Runs ONNX models on CPUs and NVIDIA GPUs, with reductions and pointwise operators fused."""

from onnxfuse import _native
from onnxfuse._native import (
    Component,
    Explanation,
    OperatorInfo,
    StageReport,
    StepReport,
    Tensor,
    ValueInfo,
    check_cuda_source,
    devices,
    libraries,
    operators,
)
from onnxfuse.errors import (
    DeviceError,
    Error,
    InputError,
    ModelError,
    OutOfMemoryError,
    UnsupportedError,
)
from onnxfuse.session import Session

__version__ = _native.version()

__all__ = [
    "Component",
    "DeviceError",
    "Error",
    "Explanation",
    "InputError",
    "ModelError",
    "OperatorInfo",
    "OutOfMemoryError",
    "Session",
    "StageReport",
    "StepReport",
    "Tensor",
    "UnsupportedError",
    "ValueInfo",
    "check_cuda_source",
    "devices",
    "libraries",
    "operators",
]
