"""Runs ONNX models on CPUs and NVIDIA GPUs, with reductions and pointwise operators fused."""

import logging

from onnxfuse import _native
from onnxfuse._inference_session import ModelMetadata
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
from onnxfuse.batcher import Batcher
from onnxfuse.errors import (
    CancelledError,
    DeadlineError,
    DeviceError,
    Error,
    InputError,
    ModelError,
    OutOfMemoryError,
    QueueFullError,
    UnsupportedError,
)
from onnxfuse.generator import Generator
from onnxfuse.plugin import get_ep_names, preferred, register
from onnxfuse.session import RunOptions, Session
from onnxfuse.state import State

__version__ = _native.version()

logging.getLogger(__name__).addHandler(logging.NullHandler())

__all__ = [
    "Batcher",
    "CancelledError",
    "Component",
    "DeadlineError",
    "DeviceError",
    "Error",
    "Explanation",
    "Generation",
    "Generator",
    "ImplementationInfo",
    "InputError",
    "Listing",
    "ModelError",
    "ModelMetadata",
    "OperatorInfo",
    "OutOfMemoryError",
    "Profile",
    "QueueFullError",
    "RunOptions",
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
    "get_ep_names",
    "get_ep_stats",
    "get_library_path",
    "implementations",
    "libraries",
    "operators",
    "preferred",
    "register",
]
