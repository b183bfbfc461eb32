"""PyTorch's layers with pyops's kernels.

Each is a subclass that adds no state, so arguments, defaults and `isinstance` are PyTorch's. What
pyops would not do as PyTorch does is left to the inherited `forward`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

import pyops
from pyops._abi import DTYPE_NAMES, MAX_RANK
from pyops._adapters.torch_library import memory_format_of
from pyops._operator import Operator
from pyops._operator_cache import operator_cache
from pyops.torch._verdicts import recall, remember

_DTYPES = tuple(getattr(torch, name) for name in DTYPE_NAMES)

_WINDOW = ("kernel_size", "stride", "padding", "ceil_mode")
_max_pool = operator_cache("max_pool", *_WINDOW, "dilation")
_max_pool_with_argmax = operator_cache("max_pool_with_argmax", *_WINDOW, "dilation")
_avg_pool = operator_cache("avg_pool", *_WINDOW, "count_include_pad")
_adaptive_max_pool = operator_cache("adaptive_max_pool", "output_size")
_adaptive_max_pool_with_argmax = operator_cache("adaptive_max_pool_with_argmax", "output_size")
_adaptive_avg_pool = operator_cache("adaptive_avg_pool", "output_size")
_depth_to_space = operator_cache("depth_to_space", "block_size", "mode")
_space_to_depth = operator_cache("space_to_depth", "block_size", "mode")


def _with_python_ints(value: Any) -> Any:
    """`torch.compile` would take NumPy's for data, and break the graph."""
    if type(value) in (tuple, list) and any(isinstance(each, np.integer) for each in value):
        return type(value)(map(_with_python_ints, value))
    return int(value) if isinstance(value, np.integer) else value


class Layer(nn.Module):
    _axes: ClassVar[int]
    # PyTorch's CPU autocast runs some of its pools in float32.
    _autocasts_on_cpu: ClassVar[bool] = False

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _with_python_ints(value))

    def forward(self, input: Tensor) -> Any:
        is_eager = not is_dynamo_compiling() and type(input) is Tensor
        x, operator = input, recall(self, input) if is_eager else None
        if operator is None:
            if not self._takes(input):
                return super().forward(input)
            x, operator = self._autocast(input), self._operator(input)
            if is_eager and x is input:
                remember(self, input, operator)
        result = operator._call((x,), None, None, None)
        return result if input.is_contiguous() else self._restrided(input, result)

    def mismatch(self) -> str | None:
        """Why pyops can't do what these arguments ask."""
        return None

    def _operator(self, x: Tensor) -> Operator:
        raise NotImplementedError

    def _takes(self, x: Any) -> bool:
        # Not so a torch.fx proxy, say, or another kind of device.
        is_reachable = isinstance(x, Tensor) and (x.is_cuda or x.is_cpu) and not x.is_nested
        return is_reachable and self._takes_tensor(x) and self.mismatch() is None

    def _takes_tensor(self, x: Tensor) -> bool:
        is_dense_float = x.layout == torch.strided and x.is_floating_point()
        return is_dense_float and x.ndim - self._axes in (1, 2)

    def _autocast(self, x: Tensor) -> Tensor:
        casts = self._autocasts_on_cpu and x.is_cpu and torch.is_autocast_enabled("cpu")
        return x.float() if casts and x.dtype != torch.float64 else x

    def _restrided(self, x: Tensor, result: Any) -> Any:
        """pyops keeps more memory orders than PyTorch, which would break a later `view`."""
        order = memory_format_of(x) if x.ndim == self._axes + 2 else torch.contiguous_format
        if isinstance(result, tuple):
            return tuple(each.contiguous(memory_format=order) for each in result)
        return result.contiguous(memory_format=order)

    def _per_axis(self, value: Any) -> tuple[Any, ...]:
        if not isinstance(value, (tuple, list)):
            return (value,) * self._axes
        return tuple(value) * self._axes if len(value) == 1 else tuple(value)


class _WindowLayer(Layer):
    kernel_size: Any
    stride: Any
    padding: Any

    def _window(self) -> tuple[tuple[int, ...], ...]:
        kernel = self._per_axis(self.kernel_size)
        return kernel, self._per_axis(self.stride) or kernel, self._per_axis(self.padding)

    def mismatch(self) -> str | None:
        if len(self._per_axis(self.kernel_size)) != self._axes:
            return f"its kernel doesn't have {self._axes} axes"
        return None


class _MaxPool(_WindowLayer):
    dilation: Any
    ceil_mode: bool
    return_indices: bool

    def _takes_tensor(self, x: Tensor) -> bool:
        return super()._takes_tensor(x) and (self.dilation == 1 or not self._may_miss(x))

    def _may_miss(self, x: Tensor) -> bool:
        """Taps further apart than the input is long can, which PyTorch answers with -inf."""
        steps = zip(self._per_axis(self.dilation), x.shape[-self._axes :], strict=True)
        return any(step > size for step, size in steps)

    def _operator(self, x: Tensor) -> Operator:
        pool = _max_pool_with_argmax if self.return_indices else _max_pool
        return pool(*self._window(), self.ceil_mode, self._per_axis(self.dilation))


class _AvgPool(_WindowLayer):
    ceil_mode: bool
    count_include_pad: bool

    def mismatch(self) -> str | None:
        if getattr(self, "divisor_override", None) is not None:
            return "pyops has no divisor_override"
        return super().mismatch()

    def _operator(self, x: Tensor) -> Operator:
        return _avg_pool(*self._window(), self.ceil_mode, self.count_include_pad)


class _AdaptivePool(Layer):
    output_size: Any

    def mismatch(self) -> str | None:
        sizes = self._per_axis(self.output_size)
        if len(sizes) != self._axes or 0 in sizes:
            return f"its output_size isn't {self._axes} positive sizes"
        return None

    def _takes_tensor(self, x: Tensor) -> bool:
        # `jit.trace` would fix the size that None stands for.
        is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        is_fixed = is_traced and None in self._per_axis(self.output_size)
        return not is_fixed and super()._takes_tensor(x)

    def _output_size(self, x: Tensor) -> tuple[int, ...]:
        wanted = self._per_axis(self.output_size)
        if None not in wanted:
            return wanted
        sizes = zip(wanted, x.shape[-self._axes :], strict=True)
        return tuple(given if size is None else size for size, given in sizes)


class _AdaptiveMaxPool(_AdaptivePool):
    return_indices: bool

    def _operator(self, x: Tensor) -> Operator:
        pool = _adaptive_max_pool_with_argmax if self.return_indices else _adaptive_max_pool
        return pool(self._output_size(x))


class _AdaptiveAvgPool(_AdaptivePool):
    def _operator(self, x: Tensor) -> Operator:
        return _adaptive_avg_pool(self._output_size(x))


class _MaxUnpool(_WindowLayer):
    def forward(  # type: ignore[override]
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Any:
        plane = self._plane(input, output_size) if self._takes(input) else None
        if plane is None:
            inherited: Any = super(Layer, self).forward
            return inherited(input, indices, output_size)
        sizes, ceil_mode = plane
        shape = (*input.shape[: -self._axes], *sizes)
        y = self._autocast(input)
        x = pyops.max_unpool(y, indices, shape, *self._window(), ceil_mode=ceil_mode)
        return self._restrided(indices, x)

    def _plane(
        self, y: Tensor, output_size: Sequence[int] | None
    ) -> tuple[Sequence[int], bool] | None:
        """The result's spatial sizes and the `ceil_mode` that pools them to `y`'s, if one does."""
        axes = list(zip(y.shape[-self._axes :], *self._window(), strict=True))
        filled = [(count - 1) * stride - 2 * pad + kernel for count, kernel, stride, pad in axes]
        if output_size is None:
            return filled, False
        if len(output_size) not in (self._axes, self._axes + 2):
            return None
        sizes = tuple(output_size[-self._axes :])
        rounded_down = rounded_up = True
        for size, full, (count, _, stride, pad) in zip(sizes, filled, axes, strict=True):
            rounded_down = rounded_down and full <= size < full + stride
            starts_inside = (count - 1) * stride - pad < size
            rounded_up = rounded_up and full - stride < size <= full and starts_inside
        return (sizes, not rounded_down) if rounded_down or rounded_up else None


class _PixelMove(Layer):
    _axes = 2

    def _takes_tensor(self, x: Tensor) -> bool:
        is_known = x.layout == torch.strided and x.dtype in _DTYPES
        return is_known and 3 <= x.ndim <= MAX_RANK and x.numel() > 0


class PixelShuffle(_PixelMove, nn.PixelShuffle):
    def _operator(self, x: Tensor) -> Operator:
        return _depth_to_space(self._per_axis(self.upscale_factor), "CRD")


class PixelUnshuffle(_PixelMove, nn.PixelUnshuffle):
    def _operator(self, x: Tensor) -> Operator:
        return _space_to_depth(self._per_axis(self.downscale_factor), "CRD")


class MaxPool1d(_MaxPool, nn.MaxPool1d):
    _axes = 1


class MaxPool2d(_MaxPool, nn.MaxPool2d):
    _axes = 2


class MaxPool3d(_MaxPool, nn.MaxPool3d):
    _axes = 3
    _autocasts_on_cpu = True

    def _autocast(self, x: Tensor) -> Tensor:
        return x if self.return_indices else super()._autocast(x)


class AvgPool1d(_AvgPool, nn.AvgPool1d):
    _axes = 1


class AvgPool2d(_AvgPool, nn.AvgPool2d):
    _axes = 2


class AvgPool3d(_AvgPool, nn.AvgPool3d):
    _axes = 3
    _autocasts_on_cpu = True


class AdaptiveMaxPool1d(_AdaptiveMaxPool, nn.AdaptiveMaxPool1d):
    _axes = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool, nn.AdaptiveMaxPool2d):
    _axes = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool, nn.AdaptiveMaxPool3d):
    _axes = 3
    _autocasts_on_cpu = True


class AdaptiveAvgPool1d(_AdaptiveAvgPool, nn.AdaptiveAvgPool1d):
    _axes = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool, nn.AdaptiveAvgPool2d):
    _axes = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool, nn.AdaptiveAvgPool3d):
    _axes = 3
    _autocasts_on_cpu = True


class MaxUnpool1d(_MaxUnpool, nn.MaxUnpool1d):
    _axes = 1
    _autocasts_on_cpu = True


class MaxUnpool2d(_MaxUnpool, nn.MaxUnpool2d):
    _axes = 2
    _autocasts_on_cpu = True


class MaxUnpool3d(_MaxUnpool, nn.MaxUnpool3d):
    _axes = 3
    _autocasts_on_cpu = True
