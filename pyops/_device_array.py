"""An array in GPU memory, for programs that have no framework."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyops import _dlpack, _exports
from pyops._abi import CPU, DTYPE_NAMES
from pyops._attributes import spelled
from pyops._builtins import address_of, gpu_copy, gpu_start_copy
from pyops._gpu import device_name, parse_device
from pyops._gpu_memory import DEFAULT_STREAM, Allocation, GpuMemory, Stream
from pyops._host_array import HOST_TYPES, as_host_array, host_allocator, name_of, numpy_dtype
from pyops._late_errors import raise_recorded_error
from pyops._strides import byte_span, c_strides, extent


def _checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    found = numpy_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    if name_of(found) not in DTYPE_NAMES or not found.isnative:
        raise TypeError(f"DeviceArray: dtype is {found}; supported: {', '.join(DTYPE_NAMES)}")
    return found


def _checked_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if any(size < 0 for size in sizes):
        raise ValueError(f"DeviceArray: shape={shape} must have no negative size")
    return sizes


def _gpu_number(function: str, device: Any) -> int:
    number: int = spelled(function, "device", device, parse_device)
    if number == CPU:
        raise ValueError(f"{function}: device={device!r} must be a GPU")
    return number


class DeviceArray:
    """A strided array on a GPU. The constructor leaves it uninitialised, in C order.

    pyops orders the streams that use it, so it may be written on one and read on another.
    """

    __module__ = "pyops"
    __slots__ = ("__weakref__", "_dtype", "_memory", "_ptr", "_shape", "_strides")

    _memory: GpuMemory
    _ptr: int
    _shape: tuple[int, ...]
    _strides: tuple[int, ...]
    _dtype: np.dtype[Any]

    def __new__(
        cls, shape: int | Sequence[int], dtype: DTypeLike, device: str = "cuda"
    ) -> DeviceArray:
        sizes, kind = _checked_shape(shape), _checked_dtype(dtype)
        strides = c_strides(sizes, kind.itemsize)
        return allocate(_gpu_number("DeviceArray", device), sizes, kind, strides, DEFAULT_STREAM)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ptr(self) -> int:
        """The address of the first element."""
        return self._ptr

    @property
    def device(self) -> str:
        return device_name(self._memory.device)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def view(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike | None = None,
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> DeviceArray:
        """The same memory, starting `offset` bytes after this array's first element.

        `strides` are in bytes, and C order by default.
        """
        sizes = _checked_shape(shape)
        kind = self._dtype if dtype is None else _checked_dtype(dtype)
        steps = c_strides(sizes, kind.itemsize) if strides is None else tuple(map(int, strides))
        if len(steps) != len(sizes):
            raise ValueError(f"DeviceArray.view: strides={steps} must match shape={sizes}")
        start = self._ptr + operator.index(offset)
        low, high = byte_span(sizes, steps, kind.itemsize)
        memory = self._memory
        if high > low and not memory.address <= start + low <= start + high <= (
            memory.address + memory.size
        ):
            raise ValueError(
                f"DeviceArray.view: shape={sizes}, strides={steps} and offset={offset} reach "
                f"outside the array's {memory.size} bytes"
            )
        return _over(memory, start, sizes, kind, steps)

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, in the same memory order. Waits for the work that writes it."""
        low, size, is_dense = extent(self._shape, self._strides, self._dtype.itemsize)
        if is_dense and size:
            array = raw = host_allocator(self._shape, self._dtype, self._strides)()
        else:
            raw = np.empty(size, np.uint8)
            strides = self._strides if size else None
            array = np.ndarray(self._shape, self._dtype, raw, -low, strides)
        self._memory.copy(address_of(raw), self._ptr + low, size)
        raise_recorded_error()
        return array if array is raw else array.copy(order="K")

    def _copy(self) -> DeviceArray:
        low, size, _ = extent(self._shape, self._strides, self._dtype.itemsize)
        memory = Allocation(self._memory.device, size, DEFAULT_STREAM)
        self._memory.before_reading(DEFAULT_STREAM)
        memory.copy(memory.address, self._ptr + low, size)
        return _over(memory, memory.address - low, self._shape, self._dtype, self._strides)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return _exports.as_interface(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self._memory.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The consumer's stream waits for the work on this array."""
        return _exports.as_capsule(self, stream, max_version, dl_device, copy)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a DeviceArray is on a GPU; call .numpy() to copy it to the host")

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self._shape}, dtype={self._dtype}, device={self.device!r})"


def _over(
    memory: GpuMemory,
    start: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    strides: tuple[int, ...],
) -> DeviceArray:
    array = object.__new__(DeviceArray)
    array._memory = memory
    array._ptr = start
    array._shape = shape
    array._dtype = dtype
    array._strides = strides
    return array


def allocate(
    device: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    dense_strides: tuple[int, ...],
    stream: Stream,
) -> DeviceArray:
    memory = Allocation(device, math.prod(shape) * dtype.itemsize, stream)
    return _over(memory, memory.address, shape, dtype, dense_strides)


def borrow(
    device: int,
    address: int,
    shape: Sequence[int],
    dtype: DTypeLike,
    strides: Sequence[int],
    stream: int | Stream,
) -> DeviceArray:
    """A view of memory that the caller keeps alive, last written on `stream`.

    `address` is the first element's, and `strides` are in bytes.
    """
    kind = _checked_dtype(dtype)
    low, high = byte_span(shape, strides, kind.itemsize)
    writer = stream if isinstance(stream, Stream) else Stream(stream)
    memory = GpuMemory(device, address + low, high - low, writer)
    return _over(memory, address, tuple(shape), kind, tuple(strides))


def to_device(x: Any, device: str = "cuda") -> DeviceArray:
    """Copies a NumPy array or a list to a GPU, keeping its memory order."""
    if isinstance(x, DeviceArray):
        stays = device in ("cuda", x.device)
        return x if stays else to_device(x.numpy(), device)
    if not isinstance(x, HOST_TYPES):
        raise TypeError(f"to_device: x is a {type(x).__name__}; it must be a NumPy array or a list")
    host = as_host_array("to_device", x)
    _checked_dtype(host.dtype)
    return upload(host, _gpu_number("to_device", device))


def upload(host: NDArray[Any], gpu: int, waits: bool = True) -> DeviceArray:
    """`to_device`, of a good dtype. Unless it waits, keep `host` until the array has been used."""
    if not (host.flags.c_contiguous or extent(host.shape, host.strides, host.itemsize)[2]):
        return upload(host.copy(order="C" if 0 in host.strides else "K"), gpu)
    memory = Allocation(gpu, size := host.nbytes, DEFAULT_STREAM)
    if size:
        copy = gpu_copy if waits else gpu_start_copy
        copy(gpu, memory.address, address_of(host), size, DEFAULT_STREAM.handle)
    return _over(memory, memory.address, host.shape, host.dtype, host.strides)
