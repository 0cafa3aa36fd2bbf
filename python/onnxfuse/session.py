"""The session: a loaded model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol, runtime_checkable

from onnxfuse._arguments import axis_sizes, optional_integer, thread_count
from onnxfuse._inference_session import InferenceSession
from onnxfuse.errors import InputError, ModelError


@runtime_checkable
class ModelProto(Protocol):
    """An `onnx.ModelProto`, described so that the onnx package need not be installed."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Model = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto
Precision = Literal["float16", "bfloat16"]
Weights = Literal["int8", "int4"]


def _source_of(model: Model) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, ModelProto):
        raise ModelError(f"the model is a {type(model).__name__}; give a path, bytes or ModelProto")
    try:
        return model.SerializeToString()
    except Exception as error:
        raise ModelError(
            f"the model cannot be serialised ({error}); if it is over 2 GB, save it with external "
            "data and give its path"
        ) from error


@dataclass
class RunOptions:
    """Setting `terminate`, from any thread, stops the runs that were given this object."""

    terminate: bool = False


class Session(InferenceSession):
    """A loaded model, which any number of threads may run at once.

    Args:
        model: A path, the bytes of a file, or an `onnx.ModelProto`.
        device: "cpu", "cuda", "cuda:N", or "auto" for the first usable GPU and else the CPU.
        threads: CPU threads. By default, as many as the process may use.
        tf32: Lets float32 matmuls and convolutions use TF32 on the GPU.
        precision: Runs float32 matmuls, convolutions and attention in this type.
        weights: Quantises the large matrices of a float model to this type, by blocks of 32.
        memory_limit: The most bytes of weights, arenas and results to hold on the device.
        skip_padding: The name of an input of [rows, positions] that is zero at padding. Outputs
            are then zero there, and the padding is computed only where other results need it.
    """

    def __init__(
        self,
        model: Model,
        device: str = "auto",
        threads: int | None = None,
        *,
        tf32: bool = False,
        precision: Precision | None = None,
        weights: Weights | None = None,
        memory_limit: int | None = None,
        skip_padding: str | None = None,
    ) -> None:
        count = thread_count(threads)
        source = _source_of(model)
        limit = optional_integer("memory_limit", memory_limit)
        if skip_padding is not None and not (isinstance(skip_padding, str) and skip_padding):
            raise InputError(f"skip_padding is {skip_padding!r}; give the name of a mask, or None")
        super().__init__(source, str(device), count, tf32, precision, weights, limit, skip_padding)
        self._model_path = os.path.abspath(source) if isinstance(source, str) else None
        # A subclass need not know of the options that it does not use.
        rare: dict[str, Any] = {
            "weights": weights,
            "memory_limit": limit,
            "skip_padding": skip_padding,
        }
        used = {name: value for name, value in rare.items() if value is not None}
        self._reopen = partial(type(self), tf32=tf32, precision=precision, **used)
        self._options = {"threads": count, "tf32": tf32, "precision": precision, **used}
        self._placement = (str(device), threads)

    def warm(
        self,
        sizes: Mapping[str, int | Iterable[int]],
        input_feed: Mapping[str, Any] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> None:
        """Compiles and allocates ahead of time, by running every combination of the sizes.

        Args:
            sizes: For each dynamic axis, by its name. Axis 1 of "x" is "x:1" if it has none.
            input_feed: The inputs for which zeros will not do.
            output_names: As the later runs will ask for them.
        """
        self._warm(axis_sizes(sizes), {} if input_feed is None else input_feed, output_names)

    def __reduce__(self) -> tuple[partial[Session], tuple[()]]:
        """Pickles the arguments, so that "auto" is decided again where the session is loaded."""
        return partial(self._reopen, self._model_path or self._to_bytes(), *self._placement), ()
