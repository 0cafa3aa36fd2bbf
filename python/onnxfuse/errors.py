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
    """The host or the GPU has too little memory for this run."""
