"""What onnxfuse raises. A session stays usable after any of these."""


class Error(RuntimeError):
    """The base of all the others."""


class ModelError(Error):
    """The model cannot be read, or breaks the ONNX standard."""


class UnsupportedError(ModelError):
    """The model needs an operator, type or size that onnxfuse does not offer."""


class InputError(Error, ValueError):
    """The inputs or options of a call do not suit the model."""


class DeviceError(Error):
    """A device, or a library that drives it, is missing or has failed."""


class OutOfMemoryError(DeviceError):
    """The host, the GPU or `memory_limit` has too little memory for this run."""


class CancelledError(Error):
    """The caller asked for the run to stop."""


class DeadlineError(CancelledError, TimeoutError):
    """A run or a request did not end within its timeout."""


class QueueFullError(Error):
    """A batcher has as many requests waiting as it may. Try again later, or elsewhere."""
