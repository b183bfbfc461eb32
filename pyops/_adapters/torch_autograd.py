"""Calls that PyTorch differentiates, batches or traces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _is_tracing,
)
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import Function, forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.overrides import has_torch_function

from pyops import _gradients
from pyops._adapters.base import as_tuple
from pyops._adapters.torch_library import Library, memory_format_of
from pyops._adapters.torch_modes import (
    Tensors,
    are_plain,
    has_dispatch_mode,
    is_functionalized,
    needs_derivative,
)
from pyops._adapters.torch_shapes import check_example, results_of
from pyops._batching import batched
from pyops._calls import Call, operator_for


def apply(call: Call, tensors: Tensors) -> Tensors:
    """The call's results, in whatever mode PyTorch is in."""
    if _is_tracing():
        return _library.dispatch(call, tensors)
    call = _gradients.runnable(call, tensors[0].shape)
    is_transformed = _are_functorch_transforms_active()
    # Neither of these takes an autograd.Function along, but the operators have the same rules.
    if is_functionalized() if is_transformed else torch.compiler.is_exporting():
        return _library.dispatch(call, tensors)
    function: Any = _Transformed if is_transformed else _Differentiated
    if not needs_derivative(tensors):
        return function.apply(call, *tensors) if is_transformed else _run(call, tensors)
    if call.name not in _gradients.WINDOWED:
        _gradients.refuse_derivative(call.name)
    keeping = _gradients.keeping_index(call, tensors[0].ndim)
    try:
        # A subclass's result is a view, which nothing may write to if a Function made it.
        if not is_transformed and has_torch_function(tensors):
            results: Tensors = _library.dispatch(keeping, tensors)
        else:
            results = function.apply(keeping, *tensors)
    except (TypeError, ValueError) as error:
        if keeping is call:
            raise
        raise type(error)(str(error).replace(keeping.name, call.name, 1)) from None
    return results if keeping is call else results[:1]


def _run(call: Call, tensors: Tensors) -> Tensors:
    """Goes through PyTorch's dispatcher only where it must, as that costs more than a launch."""
    if has_dispatch_mode() or not are_plain(tensors):
        return _library.dispatch(call, tensors)
    return as_tuple(operator_for(call)._call(tuple(tensors), None, None, None, now=True))


def _dispatch(call: Call, tensors: Tensors) -> Tensors:
    """`apply` for the rules of `torch.ops.pyops`, which run within one level of `torch.func`."""
    return _library.dispatch(_gradients.runnable(call, tensors[0].shape), tensors)


class Derivative(NamedTuple):
    """A call and what its derivative needs to know of its first input."""

    call: Call
    shape: _gradients.Shape
    memory_format: torch.memory_format

    @staticmethod
    def of(call: Call, first: Tensor) -> Derivative:
        return Derivative(call, tuple(first.shape), memory_format_of(first))

    def pull_back(self, kept: Tensors, gradient: Tensor) -> Any:
        run = partial(_apply_in_format, self.memory_format)
        return _gradients.pull_back(self.call, self.shape, kept, gradient, run)


def _set_up(ctx: Any, call: Call, tensors: Tensors, results: Tensors) -> None:
    ctx.derivative = Derivative.of(call, tensors[0])
    ctx.result_count = len(results)
    kept = _gradients.kept_arrays(call, tensors, results)
    ctx.save_for_backward(*kept)
    ctx.save_for_forward(*kept)
    # Or PyTorch would fill an index's gradient with zeros.
    ctx.set_materialize_grads(False)


def _input_gradients(ctx: Any, gradient: Tensor | None, count: int) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None] * count
    if gradient is not None:
        found = ctx.derivative.pull_back(ctx.saved_tensors, gradient)
        gradients[_gradients.differentiable_input(ctx.derivative.call)] = found
    return gradients


def _apply_in_format(order: torch.memory_format, call: Call, tensors: Tensors) -> Tensors:
    """Gives `dx` the memory format of `x`, which the call would otherwise take from `dy`."""
    if "input_shape" not in call.attributes or _are_functorch_transforms_active():
        return apply(call, tensors)
    leader = tensors[-1]
    if not _has_storage(leader):
        return apply(call, tensors)
    tensors = (*tensors[:-1], leader := leader.contiguous(memory_format=order))
    is_ambiguous = order != torch.contiguous_format and leader.is_contiguous()
    if not is_ambiguous or call.spatial_axes(leader.ndim) != range(2, leader.ndim):
        return apply(call, tensors)
    # After global pooling the strides don't tell the formats apart, so the shape has to.
    batch, channels, *plane = call.attributes["input_shape"]
    call = call.changed(call.name, channels_last=True, input_shape=(batch, *plane, channels))
    return (apply(call, [tensor.movedim(1, -1) for tensor in tensors])[0].movedim(-1, 1),)


def _result_tangents(ctx: Any, tangents: Sequence[Tensor | None], run: _gradients.Apply) -> Any:
    (call, shape, _), kept = ctx.derivative, ctx.saved_tensors
    tangent = tangents[_gradients.differentiable_input(call)]
    if tangent is None:
        if call.name != "max_pool_grad":
            _gradients.refuse_derivative(call.name)
        return torch.zeros_like(kept[0])
    found = _gradients.push_forward(call, shape, kept, tangent, run)
    return found, *[None] * (ctx.result_count - 1)


def _batch(
    run: _gradients.Apply, size: int, axes: Sequence[int | None], call: Call, tensors: Tensors
) -> tuple[Tensors, tuple[int, ...]]:
    stacks = [
        tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, axes, strict=True)
    ]
    entry = [torch.empty(each.shape[1:], dtype=each.dtype, device="meta") for each in stacks]
    check_example(call, entry)
    if (whole := batched(call, entry[0].ndim, size)) is not None:
        call, axis = whole
        results = tuple(run(call, [stack.movedim(0, axis) for stack in stacks]))
        return results, (axis,) * len(results)
    if size == 0:
        specs = results_of(call, entry)
        results = tuple(stacks[0].new_empty((0, *shape), dtype=dtype) for shape, dtype in specs)
    else:
        entries = [run(call, [stack[i] for stack in stacks]) for i in range(size)]
        results = tuple(torch.stack(parts) for parts in zip(*entries, strict=True))
    return results, (0,) * len(results)


class _Rules(Function):
    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: Any) -> Any:
        return None, *_input_gradients(ctx, gradient, len(ctx.needs_input_grad) - 1)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        return _result_tangents(ctx, tangents, apply)


class _Differentiated(_Rules):
    """For plain autograd. Without `setup_context`, a call costs a third as much."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> Tensors:
        results = _run(call, tensors)
        _set_up(ctx, call, tensors, results)
        return results


class _Transformed(_Rules):
    """For `torch.func`."""

    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> Tensors:
        return _run(call, tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        _set_up(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], call: Call, *tensors: Tensor) -> Any:
        return _batch(apply, info.batch_size, in_dims[1:], call, tensors)


class _Dispatched(_SingleLevelFunction):
    """For `torch.ops.pyops`. Like PyTorch's own operators, it serves one level of `torch.func`."""

    @staticmethod
    def forward(ctx: Any, call: Call, run: Callable[..., Tensors], *tensors: Tensor) -> Tensors:
        results = run(*tensors)
        _set_up(ctx, call, tensors, results)
        return results

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: Any) -> Any:
        return None, None, *_input_gradients(ctx, gradient, len(ctx.needs_input_grad) - 2)

    @staticmethod
    def jvp(ctx: Any, _call: None, _run: None, *tangents: Tensor | None) -> Any:
        return _result_tangents(ctx, tangents, _dispatch)


def _differentiate(
    decode_call: Callable[[], Call], tensors: Tensors, run: Callable[..., Tensors]
) -> Tensors:
    if not _are_functorch_transforms_active() and not needs_derivative(tensors):
        return run(*tensors)
    is_recording = torch.is_grad_enabled()

    def run_for_outer_levels(*tensors: Tensor) -> Tensors:
        # A Function turns both modes off, which would hide the call from the other transforms.
        with torch.set_grad_enabled(is_recording), forward_ad._set_fwd_grad_enabled(True):
            return run(*tensors)

    function: Any = _Dispatched
    with enable_single_level_autograd_function():
        results: Tensors = function.apply(decode_call(), run_for_outer_levels, *tensors)
    return results


_library = Library(_differentiate, partial(_batch, _dispatch))
