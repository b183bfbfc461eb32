"""Puts test arrays on a device, with any strides and alignment, between guard bytes."""

from dataclasses import dataclass

import numpy as np

import pyops

# Fills outputs, so that an element that is never written shows.
POISON = 0xA5
# Surrounds inputs. It is huge or NaN in every dtype, so a stray read wins its window.
_LOUD = 0x7F
_ALIGNMENT = 64


@dataclass(frozen=True)
class Layout:
    # The axes from slowest to fastest; C order by default.
    order: tuple | None = None
    # Per axis: 2 leaves gaps, -1 flips.
    steps: tuple | None = None
    # Moves the array off its aligned address.
    shift_elements: int = 0
    shift_bytes: int = 0
    # Without guards the array ends where its allocation does, which is what sanitizers watch.
    guard_bytes: int = 256

    def locate(self, shape, itemsize):
        """Return the strides, the offset of the first element and the size of the buffer."""
        strides = [0] * len(shape)
        offset = self.guard_bytes + self.shift_elements * itemsize + self.shift_bytes
        start, span = offset, itemsize
        for axis in reversed(self.order or range(len(shape))):
            strides[axis] = span * (self.steps[axis] if self.steps else 1)
            span = abs(strides[axis]) * shape[axis]
            offset -= min(strides[axis], 0) * (shape[axis] - 1)
        return tuple(strides), offset, start + span + self.guard_bytes


DENSE = Layout()


def channels_last_order(ndim):
    return (0, *range(2, ndim), 1)


def fortran_order(ndim):
    return tuple(reversed(range(ndim)))


class Guarded:
    """An `array` on a device, inside a larger buffer."""

    def __init__(self, backend, shape, dtype, layout, fill, values=None):
        self._backend = backend
        self._shape, self._dtype = tuple(shape), np.dtype(dtype)
        self._strides, self._offset, size = layout.locate(self._shape, self._dtype.itemsize)
        host = _aligned_bytes(size) if layout.guard_bytes else np.empty(size, np.uint8)
        host[:] = fill
        if values is not None:
            self._elements(host)[...] = values.view(self._raw_dtype)
        self._initial = host.copy()
        self._buffer = backend.put(host)
        self.array = backend.view(
            self._buffer, self._shape, self._dtype, self._strides, self._offset
        )

    @property
    def _raw_dtype(self):
        size = self._dtype.itemsize
        return np.dtype(f"u{size}" if size <= 8 else f"V{size}")

    def _elements(self, host):
        return np.ndarray(self._shape, self._raw_dtype, host, self._offset, self._strides)

    def read(self):
        """Return the values, having checked that no byte around or between them has changed."""
        host = self._backend.get(self._buffer).copy()
        values = self._elements(host).copy().view(self._dtype)
        self._elements(host)[...] = self._elements(self._initial)
        changed = np.flatnonzero(host != self._initial) - self._offset
        assert not len(changed), f"bytes outside the array were written, at offsets {changed}"
        return values

    def assert_unchanged(self):
        assert np.array_equal(self._backend.get(self._buffer), self._initial), "it was written to"


class Backend:
    def input(self, values, layout=DENSE):
        return Guarded(self, values.shape, values.dtype, layout, _LOUD, values)

    def output(self, shape, dtype, layout=DENSE):
        return Guarded(self, shape, dtype, layout, POISON)

    def call(self, function, *arguments, **keywords):
        """Call a function with its NumPy arguments moved here, and return NumPy results."""
        moved = [self.put(each) if isinstance(each, np.ndarray) else each for each in arguments]
        result = function(*moved, **keywords)
        return tuple(map(self.get, result)) if isinstance(result, tuple) else self.get(result)


class _Cpu(Backend):
    device = "cpu"

    def put(self, array):
        return array

    def get(self, array):
        assert type(array) is np.ndarray
        return array

    def view(self, buffer, shape, dtype, strides, offset=0):
        return np.ndarray(shape, dtype, buffer, offset, strides)


class _Cuda(Backend):
    device = "cuda"

    def put(self, array):
        return pyops.to_device(array)

    def get(self, array):
        assert type(array) is pyops.DeviceArray
        return array.numpy()

    def view(self, buffer, shape, dtype, strides, offset=0):
        return buffer.view(shape, dtype, strides, offset)


CPU, CUDA = _Cpu(), _Cuda()
BACKENDS = {backend.device: backend for backend in (CPU, CUDA)}


def _aligned_bytes(size):
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + size]
