"""Pooling in plain NumPy: one axis at a time, one strided slice per tap."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.arrays import Array, as_numpy
from bench.pooling.case import Case
from bench.pooling.workload import PoolingWorkload
from bench.rows import Trial

_Slices = tuple[slice, ...]


def plane_positions(case: Case) -> Array:
    """Each element's index in its plane, shaped to broadcast against the stored `x`."""
    shape = case.stored_shape((1, 1, *case.shape[2:]))
    return np.arange(case.plane_size, dtype=np.int32).reshape(shape)


def window_counts(case: Case) -> Array:
    """The input elements in each window, shaped to broadcast against the stored `y`."""
    return _reduce(case, np.ones(plane_positions(case).shape, np.float32), np.add, 0)


def _taps(case: Case, shape: tuple[int, ...], axis: int) -> Iterator[tuple[_Slices, _Slices]]:
    """For each tap along an axis, the outputs where it is not padding and the inputs it reads."""
    before = (slice(None),) * axis
    pooled = _pooled_along(case, shape, axis)[axis]
    for offset in range(-case.padding, case.kernel - case.padding):
        first = max(0, -(offset // case.stride))
        stop = min(pooled, (shape[axis] - 1 - offset) // case.stride + 1)
        begin, last = first * case.stride + offset, (stop - 1) * case.stride + offset
        yield (*before, slice(first, stop)), (*before, slice(begin, last + 1, case.stride))


def _pooled_along(case: Case, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], case.stored_shape(case.pooled_shape)[axis], *shape[axis + 1 :])


def _reduce(case: Case, x: Array, combine: np.ufunc, start: float) -> Array:
    for axis in case.stored_spatial_axes:
        y = np.full(_pooled_along(case, x.shape, axis), start, x.dtype)
        for target, source in _taps(case, x.shape, axis):
            combine(y[target], x[source], out=y[target])
        x = y
    return x


def _widened(x: Array) -> Array:
    # NumPy's 16-bit arithmetic converts element by element, so converting once is faster.
    return x.astype(np.float32, copy=False)


def _max_pool(case: Case, x: Array) -> Array:
    return _reduce(case, _widened(x), np.maximum, -np.inf).astype(x.dtype, copy=False)


def _avg_pool(case: Case, x: Array) -> Array:
    total = _reduce(case, _widened(x), np.add, 0)
    total /= window_counts(case)
    return total.astype(x.dtype, copy=False)


def _max_pool_with_argmax(case: Case, x: Array) -> tuple[Array, Array]:
    values, positions = _widened(x), np.broadcast_to(plane_positions(case), x.shape)
    # Going from the last axis to the first leaves ties with the first element in row-major order.
    for axis in reversed(case.stored_spatial_axes):
        best = np.full(_pooled_along(case, values.shape, axis), -np.inf, np.float32)
        index = np.zeros(best.shape, np.int32)
        for target, source in _taps(case, values.shape, axis):
            index[target] += (values[source] > best[target]) * (positions[source] - index[target])
            np.maximum(best[target], values[source], out=best[target])
        values, positions = best, index
    return values.astype(x.dtype, copy=False), positions.astype(np.int64)


def _max_pool_grad_with_argmax(case: Case, dy: Array, index: Array) -> Array:
    batch, channels = case.shape[:2]
    outer, inner = (batch, channels) if case.channels_last else (batch * channels, 1)
    plane_starts = np.arange(outer)[:, None, None] * (case.plane_size * inner) + np.arange(inner)
    targets = index.reshape(outer, -1, inner) * inner + plane_starts
    dx = np.zeros(math.prod(case.shape), np.float32)
    np.add.at(dx, targets.ravel(), _widened(dy).ravel())
    return dx.astype(dy.dtype, copy=False).reshape(case.stored_shape(case.shape))


def _max_pool_grad(case: Case, x: Array, dy: Array) -> Array:
    return _max_pool_grad_with_argmax(case, dy, _max_pool_with_argmax(case, x)[1])


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "max_pool": _max_pool,
    "max_pool_with_argmax": _max_pool_with_argmax,
    "max_pool_grad_with_argmax": _max_pool_grad_with_argmax,
    "max_pool_grad": _max_pool_grad,
    "avg_pool": _avg_pool,
}


def prepare(workload: PoolingWorkload) -> Trial:
    inputs = [as_numpy(tensor) for tensor in workload.stored_inputs()]
    call = functools.partial(_OPERATIONS[workload.function], workload.case, *inputs)
    return Trial(call, workload.from_stored)
