"""Runs ONNX models on CPUs and NVIDIA GPUs, with reductions and pointwise operators fused."""

from onnxfuse import _native
from onnxfuse._native import (
    Component,
    Explanation,
    Generation,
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
from onnxfuse.generator import Generator
from onnxfuse.session import Session
from onnxfuse.state import State

__version__ = _native.version()

__all__ = [
    "Component",
    "DeviceError",
    "Error",
    "Explanation",
    "Generation",
    "Generator",
    "ImplementationInfo",
    "InputError",
    "Listing",
    "ModelError",
    "OperatorInfo",
    "OutOfMemoryError",
    "Profile",
    "Session",
    "StageReport",
    "State",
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
