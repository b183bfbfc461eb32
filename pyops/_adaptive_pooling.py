"""Pooling to a given size: window `j` of `o` over `i` is `[floor(j*i/o), ceil((j+1)*i/o))`."""

from __future__ import annotations

from typing import Any

from pyops._operator_cache import operator_cache
from pyops._types import Array, PerAxis

_WINDOW = ("output_size", "channels_last")

_adaptive_max_pool = operator_cache("adaptive_max_pool", *_WINDOW)
_adaptive_max_pool_with_argmax = operator_cache("adaptive_max_pool_with_argmax", *_WINDOW)
_adaptive_max_pool_grad_with_argmax = operator_cache(
    "adaptive_max_pool_grad_with_argmax", *_WINDOW, "input_shape"
)
_adaptive_avg_pool = operator_cache("adaptive_avg_pool", *_WINDOW)
_adaptive_avg_pool_grad = operator_cache("adaptive_avg_pool_grad", *_WINDOW, "input_shape")


def adaptive_max_pool(
    x: Array,
    output_size: PerAxis,
    *,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """The maximum of each adaptive window. NaN always wins."""
    operator = _adaptive_max_pool(output_size, channels_last)
    return operator._call((x,), device, out, stream)


def adaptive_max_pool_with_argmax(
    x: Array,
    output_size: PerAxis,
    *,
    channels_last: bool = False,
    device: str | None = None,
    out: tuple[Array, Array] | None = None,
    stream: Any = None,
) -> Array:
    """`(y, index)`: each maximum, and where it first is, row-major in the plane, as int64."""
    operator = _adaptive_max_pool_with_argmax(output_size, channels_last)
    return operator._call((x,), device, out, stream)


def adaptive_max_pool_grad_with_argmax(
    dy: Array,
    index: Array,
    input_shape: PerAxis,
    output_size: PerAxis,
    *,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`dx` of shape `input_shape`: each element of `dy` added at its `index`."""
    operator = _adaptive_max_pool_grad_with_argmax(output_size, channels_last, input_shape)
    return operator._call((dy, index), device, out, stream)


def adaptive_avg_pool(
    x: Array,
    output_size: PerAxis,
    *,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """The mean of each adaptive window. An `output_size` of 1 is global pooling."""
    operator = _adaptive_avg_pool(output_size, channels_last)
    return operator._call((x,), device, out, stream)


def adaptive_avg_pool_grad(
    dy: Array,
    input_shape: PerAxis,
    output_size: PerAxis,
    *,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`dx` of shape `input_shape`: each element of `dy` shared out over its window."""
    operator = _adaptive_avg_pool_grad(output_size, channels_last, input_shape)
    return operator._call((dy,), device, out, stream)
