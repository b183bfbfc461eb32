"""The pooling functions. docs/pooling.md describes the arguments that they share."""

from __future__ import annotations

from typing import Any

from pyops._operator_cache import operator_cache
from pyops._types import Array, Padding, PerAxis

WINDOW = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "channels_last")

_max_pool = operator_cache("max_pool", *WINDOW)
_max_pool_with_argmax = operator_cache("max_pool_with_argmax", *WINDOW, "index_dtype", "compact")
_max_pool_grad_with_argmax = operator_cache(
    "max_pool_grad_with_argmax", *WINDOW, "input_shape", "compact"
)
_max_pool_grad = operator_cache("max_pool_grad", *WINDOW)
_avg_pool = operator_cache("avg_pool", *WINDOW, "count_include_pad")
_min_pool = operator_cache("min_pool", *WINDOW)
_min_pool_with_argmin = operator_cache("min_pool_with_argmin", *WINDOW, "index_dtype", "compact")
_avg_pool_grad = operator_cache("avg_pool_grad", *WINDOW, "input_shape", "count_include_pad")
_lp_pool = operator_cache("lp_pool", *WINDOW, "p")
_lp_pool_grad = operator_cache("lp_pool_grad", *WINDOW, "p")


def max_pool(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """The maximum of each window. Padding never wins; NaN always does."""
    operator = _max_pool(kernel_size, stride, padding, dilation, ceil_mode, channels_last)
    return operator._call((x,), device, out, stream)


def max_pool_with_argmax(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    index_dtype: Any = "int64",
    compact: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: tuple[Array, Array] | None = None,
    stream: Any = None,
) -> Array:
    """`(y, index)`: each window's maximum, and where its first occurrence is.

    The index counts row-major within the spatial plane, or with `compact=True` within the window,
    as uint8 (uint16 above 256 taps).
    """
    operator = _max_pool_with_argmax(
        kernel_size, stride, padding, dilation, ceil_mode, channels_last, index_dtype, compact
    )
    return operator._call((x,), device, out, stream)


def max_pool_grad_with_argmax(
    dy: Array,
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
    """`dx` of shape `input_shape`: each element of `dy` added at its `index`."""
    operator = _max_pool_grad_with_argmax(
        kernel_size, stride, padding, dilation, ceil_mode, channels_last, input_shape, compact
    )
    return operator._call((dy, index), device, out, stream)


def max_pool_grad(
    x: Array,
    dy: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`dx`: each element of `dy` added where its window of `x` has its first maximum."""
    operator = _max_pool_grad(kernel_size, stride, padding, dilation, ceil_mode, channels_last)
    return operator._call((x, dy), device, out, stream)


def avg_pool(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """The mean of each window's input elements, or with `count_include_pad` of its padding too."""
    operator = _avg_pool(
        kernel_size, stride, padding, dilation, ceil_mode, channels_last, count_include_pad
    )
    return operator._call((x,), device, out, stream)


def min_pool(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """The minimum of each window. Padding never wins; NaN always does."""
    operator = _min_pool(kernel_size, stride, padding, dilation, ceil_mode, channels_last)
    return operator._call((x,), device, out, stream)


def min_pool_with_argmin(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    index_dtype: Any = "int64",
    compact: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: tuple[Array, Array] | None = None,
    stream: Any = None,
) -> Array:
    """`(y, index)`: each window's minimum, and where it first is, as in `max_pool_with_argmax`."""
    operator = _min_pool_with_argmin(
        kernel_size, stride, padding, dilation, ceil_mode, channels_last, index_dtype, compact
    )
    return operator._call((x,), device, out, stream)


def avg_pool_grad(
    dy: Array,
    input_shape: PerAxis,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`dx` of shape `input_shape`: each element of `dy` shared out over its window."""
    operator = _avg_pool_grad(
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        channels_last,
        input_shape,
        count_include_pad,
    )
    return operator._call((dy,), device, out, stream)


def lp_pool(
    x: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    p: float = 2,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`sum(abs(x) ** p) ** (1 / p)` over each window, for a finite `p > 0`."""
    operator = _lp_pool(kernel_size, stride, padding, dilation, ceil_mode, channels_last, p)
    return operator._call((x,), device, out, stream)


def lp_pool_grad(
    x: Array,
    dy: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    p: float = 2,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """`dx` of `lp_pool`. It is 0 wherever `x` is."""
    operator = _lp_pool_grad(kernel_size, stride, padding, dilation, ceil_mode, channels_last, p)
    return operator._call((x, dy), device, out, stream)
