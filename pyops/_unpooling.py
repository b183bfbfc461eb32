"""The functions that move values to and from stored indices."""

from __future__ import annotations

from typing import Any

from pyops._operator_cache import operator_cache
from pyops._pooling import WINDOW
from pyops._types import Array, Padding, PerAxis

_max_unpool = operator_cache("max_unpool", *WINDOW, "input_shape", "compact")
_max_unpool_grad = operator_cache("max_unpool_grad", *WINDOW, "compact")
_take_at_index = operator_cache("take_at_index", *WINDOW, "compact")


def max_unpool(
    y: Array,
    index: Array,
    input_shape: PerAxis,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    compact: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`y` put back at `index` among zeros. The last writer in row-major order wins."""
    operator = _max_unpool(
        kernel_size, stride, padding, dilation, ceil_mode, channels_last, input_shape, compact
    )
    return operator._call((y, index), device, out, stream)


def max_unpool_grad(
    dx: Array,
    index: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    compact: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`dy` of `max_unpool`: `dx` read at `index`, but zero for a writer that lost."""
    operator = _max_unpool_grad(
        kernel_size, stride, padding, dilation, ceil_mode, channels_last, compact
    )
    return operator._call((dx, index), device, out, stream)


def take_at_index(
    x: Array,
    index: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    compact: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`x` read at `index`: the adjoint of `max_pool_grad_with_argmax`."""
    operator = _take_at_index(
        kernel_size, stride, padding, dilation, ceil_mode, channels_last, compact
    )
    return operator._call((x, index), device, out, stream)
