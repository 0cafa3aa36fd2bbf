"""What callers ask of an `onnxruntime.InferenceSession`, besides running it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Thread
from typing import Any

from onnxfuse import _native
from onnxfuse.errors import Error, InputError
from onnxfuse.plugin import Provider, name_of, provider_for


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession(_native.Session):
    """A session whose one provider is onnxfuse."""

    _model_path: str | None  # Optimum reads it by this name.
    _options: dict[str, Any]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._metadata())

    def get_providers(self) -> list[str]:
        return [_native.get_ep_name()]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The device, and the options that were given, as text."""
        given = {name: str(value) for name, value in self._options.items() if value}
        return {_native.get_ep_name(): {"device": self.device, **given}}

    def get_session_options(self) -> Any:
        """A new `onnxruntime.SessionOptions` with this session's count of threads."""
        options = importlib.import_module("onnxruntime").SessionOptions()
        options.intra_op_num_threads = self._options["threads"]
        return options

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """A session cannot move, so the first provider must be ours, or name its kind of device."""
        alike = "CPUExecutionProvider" if self.device == "cpu" else "CUDAExecutionProvider"
        if providers and name_of(providers[0]) not in (_native.get_ep_name(), alike):
            raise InputError(
                f"a session on {self.device} cannot move to {name_of(providers[0])}; open another"
            )

    def disable_fallback(self) -> None:
        """Does nothing, for a session never falls back to another device."""

    def enable_fallback(self) -> None:
        """Does nothing, for there is no other provider to fall back to."""

    def end_profiling(self) -> str:
        """No file's name, as when ONNX Runtime's profiler is off. See `profile`."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    @cached_property
    def _hosted(self) -> Any:
        """The same model under the plugin, for the calls that take ONNX Runtime's own objects."""
        options = {name: value for name, value in self._options.items() if value}
        # The package's own name for the class may have been given to ours.
        home = importlib.import_module("onnxruntime.capi.onnxruntime_inference_collection")
        return home.InferenceSession(
            self._model_path or self._to_bytes(),
            providers=[provider_for(self.device, options)],
            enable_fallback=0,
        )

    @property
    def _sess(self) -> Any:
        """`onnxruntime.IOBinding(session)` reads it by this name."""
        return self._hosted._sess

    def io_binding(self) -> Any:
        return self._hosted.io_binding()

    def run_with_iobinding(self, iobinding: Any, run_options: object = None) -> None:
        self._hosted.run_with_iobinding(iobinding, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: object = None,
    ) -> Any:
        return self._hosted.run_with_ort_values(output_names, input_dict_ort_values, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Runs on a new thread, and calls back with the results, `user_data` and any error."""

        def run() -> None:
            try:
                results, message = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        Thread(target=run).start()
