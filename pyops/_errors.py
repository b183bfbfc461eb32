"""The exceptions that pyops adds to Python's own."""


class DeviceError(RuntimeError):
    """There is no such GPU, or CUDA failed."""

    __module__ = "pyops"


class UnsupportedError(ValueError):
    """The call is valid, but the kernels that were tried declined it."""

    __module__ = "pyops"
