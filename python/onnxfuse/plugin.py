"""onnxfuse as a provider for the sessions that other libraries make."""

from __future__ import annotations

import importlib
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from onnxfuse import _native
from onnxfuse.errors import DeviceError, Error

Provider = str | tuple[str, Mapping[str, Any]]

_lock = threading.Lock()

# One for each `preferred` that has not ended, oldest first.
_preferences: list[Provider] = []
_undo = ExitStack()


def _host() -> Any:
    return importlib.import_module("onnxruntime")


def _our_devices() -> list[Any]:
    return [each for each in _host().get_ep_devices() if each.ep_name == _native.get_ep_name()]


def get_ep_names() -> list[str]:
    """The names of the providers that the library at `get_library_path()` offers."""
    return [_native.get_ep_name()]


def register() -> str:
    """Registers the plugin with ONNX Runtime if need be, and gives its name for `providers`."""
    host, name = _host(), _native.get_ep_name()
    # An older host would take the name, and run on the CPU without us.
    if tuple(map(int, host.__version__.split(".")[:2])) < (1, 25):
        raise Error(f"ONNX Runtime {host.__version__} takes no plugin by name; use 1.25 or later")
    with _lock:
        if not _our_devices():
            host.register_execution_provider_library("onnxfuse", _native.get_library_path())
    return name


def _choice_of(device: str) -> dict[str, str]:
    """The provider options that choose it. ONNX Runtime takes the first device unasked."""
    offered = {each.ep_metadata["device"]: each.ep_options["device_id"] for each in _our_devices()}
    for position, (name, number) in enumerate(offered.items()):
        if device in ("auto", name, name.partition(":")[0]):
            return {"device_id": number} if position > 0 else {}
    raise DeviceError(f"there is no device {device!r}; use one of {', '.join(offered)}")


def provider_for(device: str, options: Mapping[str, object]) -> Provider:
    """An entry for `providers`. Given a bad option, ONNX Runtime would only go on without us."""
    texts = {name: str(value) for name, value in options.items() if value is not None}
    for name, value in texts.items():
        _native.check_provider_option(name, value)
    return register(), texts | _choice_of(device)


def name_of(provider: Provider) -> str:
    return provider if isinstance(provider, str) else provider[0]


def _with_ours_first(initialise: Callable[..., None]) -> Callable[..., None]:
    @wraps(initialise)
    def initialise_with_ours(*arguments: Any, **keywords: Any) -> None:
        call = inspect.signature(initialise).bind(*arguments, **keywords)
        providers = list(call.arguments.get("providers") or [])
        if (options := call.arguments.get("provider_options")) is not None:
            providers = list(zip(providers, options, strict=True))
        name = _native.get_ep_name()
        # A library may have kept this function, or be in it as the last `preferred` ends.
        for latest in _preferences[-1:]:
            own = [each for each in providers if name_of(each) == name] or [latest]
            others = [each for each in providers if name_of(each) != name]
            call.arguments.update(providers=own + others, provider_options=None)
        initialise(*call.args, **call.kwargs)

    return initialise_with_ours


@contextmanager
def preferred(device: str = "auto", **options: object) -> Iterator[str]:
    """Puts onnxfuse first among the providers of each `InferenceSession` that is made within.

    That is so on every thread, and such sessions keep it afterwards.

    Args:
        device: As for a `Session`.
        options: Provider options, such as `precision="float16"`.
    """
    preference = provider_for(device, options)
    # The class itself is changed, for libraries import it by name and derive from it.
    session = _host().InferenceSession
    with _lock:
        if not _preferences:
            _undo.callback(setattr, session, "__init__", session.__init__)
            session.__init__ = _with_ours_first(session.__init__)
        _preferences.append(preference)
    try:
        yield name_of(preference)
    finally:
        with _lock:
            _preferences[:] = [each for each in _preferences if each is not preference]
            if not _preferences:
                _undo.close()
