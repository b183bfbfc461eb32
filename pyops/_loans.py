"""Views of another library's arrays, through DLPack or the CUDA array interface.

They are NumPy arrays on the host, and DeviceArrays on a GPU.
"""

from __future__ import annotations

from collections.abc import Iterable
from ctypes import byref, c_int32
from typing import Any, NamedTuple

import numpy as np

from pyops import _dlpack
from pyops._abi import CPU, DTYPE_NAMES, check, lib
from pyops._attributes import spelled
from pyops._device_array import DeviceArray, borrow
from pyops._dlpack import NO_STREAM, Description
from pyops._gpu import LEGACY_STREAM, is_capturing, stream_handle, wait_for_stream
from pyops._gpu_memory import DEFAULT_STREAM, Stream
from pyops._host_array import numpy_dtype, view_of_memory
from pyops._shapes import refuse_dtype
from pyops._strides import c_strides

_HOST_DEVICES = (_dlpack.HOST, _dlpack.PINNED_HOST)


def _gpu_holding(function: str, address: int) -> int:
    if not address:  # an empty array
        return 0
    device = c_int32()
    check(lib.pyops_dlpack_locate(address, byref(device)))
    if device.value == CPU:
        raise ValueError(f"{function}: an array claims to be on a GPU, but {address:#x} is on none")
    return device.value


def _gpu_view(device: int, found: Description, stream: Stream) -> DeviceArray:
    dtype = numpy_dtype(found.dtype)
    strides = c_strides(found.shape, dtype.itemsize) if found.strides is None else found.strides
    return borrow(device, found.address, found.shape, dtype, strides, stream)


def _host_view(found: Description, capsule: Any) -> Any:
    dtype = numpy_dtype(found.dtype)
    return view_of_memory(found.address, found.shape, dtype, found.strides, found.writable, capsule)


class Loan(NamedTuple):
    """A view of an array, for the length of a call."""

    view: Any
    writable: bool = True
    capsule: Any = None  # keeps a GPU array's memory
    producer: Stream | None = None  # the stream that a CUDA array interface named


def by_interface(function: str, array: Any) -> Loan | None:
    """None where DLPack serves better: on the host, or to learn a stream or a dtype."""
    has_dlpack = hasattr(array, "__dlpack_device__")
    if has_dlpack and array.__dlpack_device__()[0] not in (_dlpack.CUDA, _dlpack.MANAGED):
        return None
    try:
        interface = array.__cuda_array_interface__
    except (AttributeError, TypeError, KeyError):  # how libraries refuse a dtype
        if has_dlpack:
            return None
        raise
    if interface.get("mask") is not None:
        raise TypeError(f"{function}: got a masked array, whose mask would be lost")
    dtype, number = np.dtype(interface["typestr"]), interface.get("stream")
    is_known = str(dtype) in DTYPE_NAMES
    if has_dlpack and (number is None or not is_known):
        return None
    if not is_known:
        refuse_dtype(function, f"dtype {dtype}")
    if number == 0:
        raise ValueError(f"{function}: __cuda_array_interface__ names stream 0, which it forbids")
    producer = None
    if number is not None:
        producer = Stream(spelled(function, "stream", number, stream_handle), array)
    (address, read_only), strides = interface["data"], interface.get("strides")
    shape, strides = tuple(interface["shape"]), None if strides is None else tuple(strides)
    found = Description(address or 0, shape, strides, str(dtype), not read_only)
    device = array.__dlpack_device__()[1] if has_dlpack and not address else None
    if device is None:
        device = _gpu_holding(function, found.address)
    view = _gpu_view(device, found, producer or DEFAULT_STREAM)
    return Loan(view, found.writable, producer=producer)


def by_dlpack(function: str, array: Any, stream: Stream | None) -> Loan:
    """The producer makes the stream wait for its own work. None asks only for a description."""
    device_type, device = array.__dlpack_device__()
    if device_type in _HOST_DEVICES:
        keywords = {}
    elif device_type in (_dlpack.CUDA, _dlpack.MANAGED):
        keywords = {"stream": NO_STREAM if stream is None else stream.handle or LEGACY_STREAM}
    else:
        raise ValueError(
            f"{function}: an array is on DLPack device type {int(device_type)}; "
            "it must be on the CPU or a CUDA GPU"
        )
    try:
        capsule = array.__dlpack__(**keywords, max_version=_dlpack.VERSION)
    except TypeError:  # a producer from before DLPack 1
        capsule = array.__dlpack__(**keywords)
    found = _dlpack.read_capsule(function, capsule)
    if device_type in _HOST_DEVICES:
        return Loan(_host_view(found, capsule), found.writable)
    if device_type == _dlpack.MANAGED:  # whose device number is always 0
        device = _gpu_holding(function, found.address)
    return Loan(_gpu_view(device, found, stream or DEFAULT_STREAM), found.writable, capsule)


def default_stream(loans: Iterable[Loan | None]) -> Stream:
    """A producer's stream may die before the results do, so only a capture is worth joining it."""
    for loan in loans:
        if loan and loan.producer and is_capturing(loan.view._memory.device, loan.producer.handle):
            return loan.producer
    return DEFAULT_STREAM


def give_back(loans: Iterable[Loan], stream: Stream) -> None:
    """Keeps the producers from reusing their memory while the call is still running."""
    on_gpu = [loan for loan in loans if loan.producer or loan.capsule is not None]
    if not on_gpu or is_capturing(device := on_gpu[0].view._memory.device, stream.handle):
        return
    for loan in on_gpu:
        if loan.producer:
            loan.view._memory.before_writing(loan.producer)
    # DLPack doesn't name the producer's stream, so only the host can hold it back.
    if any(loan.capsule is not None for loan in on_gpu):
        wait_for_stream(device, stream.handle)


def read_count(function: str, array: Any) -> int:
    """The one element of an array that offers nothing but a protocol."""
    loan = by_interface(function, array) or by_dlpack(function, array, DEFAULT_STREAM)
    return int(loan.view.numpy() if isinstance(loan.view, DeviceArray) else loan.view)
