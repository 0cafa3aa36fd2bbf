"""Runs ONNX models on CPUs and NVIDIA GPUs, with reductions and pointwise operators fused."""

from onnxfuse import _native
from onnxfuse._native import (
    Component,
    Explanation,
    ImplementationInfo,
    Listing,
    OperatorInfo,
    Profile,
    StageReport,
    StepReport,
    Tensor,
    TimedStep,
    ValueInfo,
    check_cuda_source,
    devices,
    get_ep_name,
    get_ep_stats,
    get_library_path,
    implementations,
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
    "ImplementationInfo",
    "InputError",
    "Listing",
    "ModelError",
    "OperatorInfo",
    "OutOfMemoryError",
    "Profile",
    "Session",
    "StageReport",
    "StepReport",
    "Tensor",
    "TimedStep",
    "UnsupportedError",
    "ValueInfo",
    "check_cuda_source",
    "devices",
    "get_ep_name",
    "get_ep_stats",
    "get_library_path",
    "implementations",
    "libraries",
    "operators",
]
