"""GPUs and streams by name."""

from __future__ import annotations

from ctypes import byref, c_int32
from typing import Any

from pyops._abi import CPU, GpuInfo, check, lib
from pyops._builtins import gpu_copy
from pyops._errors import DeviceError

# CUDA's cudaStreamLegacy, for which pyops writes 0, and cudaStreamPerThread.
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2

devices_in_use: set[int] = set()


def gpu_count() -> int:
    """Raises DeviceError with the reason if there is none."""
    count = c_int32()
    check(lib.pyops_gpu_count(byref(count)))
    return count.value


def describe_gpu(device: int) -> GpuInfo:
    info = GpuInfo()
    check(lib.pyops_gpu_describe(device, byref(info)))
    return info


def cuda_available() -> bool:
    """Whether there is a GPU to use. `python -m pyops` says why not."""
    try:
        return gpu_count() > 0
    except DeviceError:
        return False


def device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


def parse_device(device: Any, default_gpu: int = 0) -> int:
    """The number of "cpu", "cuda", "cuda:1" or a torch.device."""
    rule = "must be 'cpu', 'cuda' or 'cuda:N'"
    if not isinstance(device, str) and type(device).__module__ != "torch":
        raise TypeError(rule)
    name = str(device)
    if name in ("cpu", "cuda"):
        return CPU if name == "cpu" else default_gpu
    kind, _, number = name.partition(":")
    if kind != "cuda" or not number.isdecimal() or int(number) >= 2**31:
        raise ValueError(rule)
    return int(number)


def stream_handle(stream: Any) -> int:
    """The cudaStream_t of an int, or of a PyTorch, CuPy or cuda.core stream."""
    if hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    elif type(stream).__module__ == "cupy.cuda.stream":  # before CuPy 14
        stream = stream.ptr
    if type(stream) is not int:
        raise TypeError("must be a CUDA stream or its handle")
    if not 0 <= stream < 2**64:
        raise ValueError("is no stream's handle")
    return 0 if stream == LEGACY_STREAM else stream


def wait_for_stream(device: int, stream: int) -> None:
    gpu_copy(device, 0, 0, 0, stream)


def is_capturing(device: int, stream: int) -> bool:
    capturing = c_int32()
    check(lib.pyops_gpu_is_capturing(device, stream, byref(capturing)))
    return bool(capturing.value)
