"""Where a strided array's elements lie. Strides are in bytes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def byte_span(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """From the lowest element to the end of the highest, relative to the first."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + itemsize


@lru_cache(maxsize=256)
def extent(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> tuple[int, int, bool]:
    """Where the bytes start, how many there are, and whether they are dense in some axis order."""
    low, high = byte_span(shape, strides, itemsize)
    axes = sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size != 1)
    dense_strides = accumulate((size for _, size in axes), operator.mul, initial=itemsize)
    is_dense = all(axis[0] == dense for axis, dense in zip(axes, dense_strides, strict=False))
    return low, high - low, is_dense
