from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

class ValueInfo:
    """An input or output as the model declares it."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> str:
        """As ONNX Runtime spells it, such as "tensor(float)"."""
    @property
    def shape(self) -> list[int | str | None] | None: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...

class Component:
    """A device or an optional library. If it is not available, `detail` says how to get it."""

    name: str
    available: bool
    detail: str

class StepReport:
    """One kernel or library call."""

    kind: str
    schedule: str
    nodes: list[str]
    sources: list[str]
    bytes: int
    operations: int
    implementations: list[str]
    notes: list[str]
    factors: str

class TimedStep(StepReport):
    """Bytes, operations and seconds cover all the step's calls in one run."""

    calls: int
    seconds: float
    @property
    def roofline_share(self) -> float: ...

class Profile:
    device: str
    bytes_per_second: float
    operations_per_second: float
    @property
    def steps(self) -> list[TimedStep]:
        """By the time that each takes beyond its roofline, worst first."""
    @property
    def seconds(self) -> float: ...
    def trace(self) -> str:
        """JSON that Perfetto opens."""
    def html(self) -> str:
        """A self-contained page with a roofline plot and a sortable table."""

class StageReport:
    """A stretch of the model that runs without the host looking at any data."""

    steps: list[StepReport]
    arena_bytes: int
    guards: int
    ending: str

class Explanation:
    nodes: int
    stages: list[StageReport]
    @property
    def steps(self) -> list[StepReport]: ...

class Listing:
    """A program at one point of its compilation: "trace", the name of a pass, or "plan"."""

    stage: int
    loop_depth: int
    after: str
    text: str

class ImplementationInfo:
    """One way in which a kind of device runs matmuls, convolutions or attention."""

    device: str
    kind: str
    name: str
    summary: str
    available: bool

class OperatorInfo:
    """A row of the operator table."""

    domain: str
    name: str
    first_opset: int
    last_opset: int
    signature: str
    attributes: str
    @property
    def types(self) -> dict[str, list[np.dtype[Any]]]: ...

class Tensor:
    """An array on a GPU, which PyTorch, CuPy and JAX take through DLPack without a copy."""

    def __init__(self, array: Any, device: str = "cuda") -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    def data_ptr(self) -> int: ...
    def numpy(self) -> NDArray[Any]:
        """Waits for the tensor, and copies it to the host."""
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class Session:
    def __init__(
        self,
        model: str | bytes,
        device: str,
        threads: int,
        tf32: bool,
        precision: str | None,
        weights: str | None = None,
        memory_limit: int | None = None,
        skip_padding: str | None = None,
    ) -> None: ...
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
        *,
        stream: object = None,
        outputs: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> list[Any]:
        """NumPy arrays for host inputs; `Tensor`s, not yet waited for, if any is on the GPU."""
    def _warm(
        self,
        sizes: dict[str, list[int]],
        input_feed: Mapping[str, Any],
        output_names: Sequence[str] | None,
    ) -> None: ...
    def explain(self, input_feed: Mapping[str, Any], device: str | None = None) -> Explanation:
        """The kernels that these inputs run. "cuda" needs no GPU, nor do "sm_75" and its like."""
    def explain_ir(
        self, input_feed: Mapping[str, Any], device: str | None = None, after: str | None = None
    ) -> list[Listing]:
        """The compiler's IR as traced, after each pass and as a plan; or only `after` one."""
    def profile(self, input_feed: Mapping[str, Any]) -> Profile:
        """Runs the model several times, and times each kernel."""
    def get_inputs(self) -> list[ValueInfo]: ...
    def get_outputs(self) -> list[ValueInfo]: ...
    def get_overridable_initializers(self) -> list[ValueInfo]: ...
    def _metadata(self) -> tuple[str, str, str, str, str, int, dict[str, str]]: ...
    @property
    def device(self) -> str: ...
    def _to_bytes(self) -> bytes: ...
    def stats(self) -> dict[str, int]: ...
    def synchronize(self) -> None:
        """Waits for all queued runs, and raises any fault that they found in their data."""
    def release_memory(self) -> None: ...

class State:
    def __init__(self, session: Session, pairs: dict[str, str], capacity: int | None) -> None: ...
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        stream: object = None,
    ) -> list[Any]:
        """As `Session.run`, for the inputs and outputs that are not in a pair."""
    def get(self, name: str) -> Any:
        """A copy of what the next run will take as this input."""
    def set(self, name: str, value: Any) -> None: ...
    def reset(self) -> None: ...
    def truncate(self, length: int) -> None:
        """Keeps the first positions."""
    def get_inputs(self) -> list[ValueInfo]: ...
    def get_outputs(self) -> list[ValueInfo]: ...
    @property
    def pairs(self) -> dict[str, str]: ...
    @property
    def length(self) -> int:
        """Along the axis that grows, or 0 if there is none."""
    @property
    def in_place_updates(self) -> int:
        """How often a run has written only the new positions of a pair."""

class Answer:
    def results(self) -> list[Any]:
        """Only once it is ready."""
    def hasten(self) -> None: ...
    def cancel(self) -> None: ...

class Batcher:
    def __init__(
        self,
        session: Session,
        pad: dict[str, float],
        max_batch: int | None,
        max_positions: int | None,
        max_queue: int,
        round_sizes: bool | None,
    ) -> None: ...
    def submit(
        self,
        future: object,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        timeout: float | None,
    ) -> Answer:
        """Calls `future._settle(answer)` when that is ready."""
    def close(self) -> None: ...
    def stats(self) -> dict[str, int]: ...

class Generation:
    """The tokens of one answer, as they are made. Dropping or closing it cancels the rest."""

    def __iter__(self) -> Generation: ...
    def __next__(self) -> int: ...
    def close(self) -> None: ...

class Generator:
    def __init__(
        self,
        model: str,
        device: str,
        threads: int,
        tf32: bool,
        precision: str | None,
        weights: str | None,
        max_length: int | None,
        max_batch: int,
        kept_caches: int,
    ) -> None: ...
    def _generate(
        self,
        prompt: list[int],
        max_new_tokens: int,
        temperature: float,
        top_k: int | None,
        top_p: float | None,
        seed: int | None,
        stop: list[int] | None,
        encoder_inputs: dict[str, Any],
    ) -> Generation: ...
    def get_encoder_inputs(self) -> list[ValueInfo]: ...
    def stats(self) -> dict[str, int]: ...
    @property
    def device(self) -> str: ...
    @property
    def end_tokens(self) -> list[int]: ...
    @property
    def max_length(self) -> int | None: ...

def version() -> str: ...
def devices() -> list[Component]: ...
def libraries() -> list[Component]: ...
def operators() -> list[OperatorInfo]: ...
def implementations() -> list[ImplementationInfo]: ...
def check_cuda_source(source: str, architecture: str = "sm_90") -> None:
    """Compiles one of a step's `sources`, and raises if NVRTC refuses."""

def check_provider_option(name: str, value: str) -> None: ...
def get_ep_name() -> str:
    """The name of the execution provider for ONNX Runtime."""

def get_library_path() -> str:
    """The library to register with ONNX Runtime. Raises if it was built without the plugin."""

def get_ep_stats() -> dict[str, int]:
    """What the provider holds and has run, over all of ONNX Runtime's sessions."""
