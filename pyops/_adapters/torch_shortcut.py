"""Repeats a call without looking at its tensors from Python.

Reading a tensor's attributes one by one would make a small call slower than PyTorch's own. One of
TorchDynamo's guards compares its type, dispatch keys, dtype, device, shape, strides and
`requires_grad` at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function
from torch.overrides import has_torch_function

from pyops import _gradients
from pyops._adapters.base import Adapter, Shortcut, as_tuple, one_or_all
from pyops._adapters.torch_autograd import Derivative
from pyops._adapters.torch_library import memory_format_of
from pyops._adapters.torch_memory import stream_getter
from pyops._adapters.torch_modes import Tensors, are_plain, in_plain_mode
from pyops._calls import Call, operator_for
from pyops._plan import Plan

_TensorGuards: Any = torch._C._dynamo.guards.TensorGuards


def guard_for(like: Tensors) -> Callable[..., bool]:
    guards = _TensorGuards(*like, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    matches: Callable[..., bool] = guards.check
    return matches


def plain_shortcut(adapter: Adapter, plan: Plan, like: Tensors) -> Shortcut | None:
    """For a call that autograd has no part in."""
    count, misalignment = len(like), max(tensor.itemsize for tensor in like) - 1
    if any(tensor.data_ptr() & misalignment for tensor in like):
        return None
    matches, requires_grad = guard_for(like), any(tensor.requires_grad for tensor in like)
    allocate, run, current_stream = plan._allocators[0], plan._run, stream_getter(plan._device)

    def repeat(tensors: Tensors, seed: int) -> Any:
        if len(tensors) != count or not matches(*tensors):
            return None
        if requires_grad and is_grad_enabled():
            return None
        addresses = []
        for tensor in tensors:
            if (address := tensor.data_ptr()) & misalignment:
                return None
            addresses.append(address)
        if not plan._is_simple:
            return one_or_all(adapter.run(plan, tensors, None, addresses, None, seed))
        try:
            y = allocate()
        except RuntimeError:
            return None  # to be reported in the usual way
        addresses.append(y.data_ptr())
        run(addresses, 0, current_stream(), seed)
        return y

    return repeat


def training_shortcut(call: Call, x: Tensor) -> Shortcut | None:
    """For a call that autograd records, if its gradient is one call on `dy` and any index."""
    if has_torch_function((x,)) or torch.compiler.is_exporting():
        return None
    keeping = _gradients.keeping_index(call, x.ndim)
    if (gradient := _gradients.direct_gradient(keeping, tuple(x.shape))) is None:
        return None
    matches, step = guard_for((x,)), _Step(keeping, gradient, x, hides_index=keeping is not call)

    def repeat(tensors: Tensors, _seed: int) -> Any:
        is_alike = len(tensors) == 1 and is_grad_enabled() and matches(*tensors)
        return _record(step, *tensors) if is_alike else None

    return repeat


class _Step:
    """All that the two passes of a call have in common with those of the next."""

    def __init__(self, call: Call, gradient: Call, x: Tensor, hides_index: bool) -> None:
        self.derivative = Derivative.of(call, x)
        self.forward, self.backward = operator_for(call), operator_for(gradient)
        self.hides_index = hides_index

    def is_direct(self, tensors: Tensors) -> bool:
        """Whether these give `dx` its memory format as they are, and nothing watches the call."""
        if is_grad_enabled() or not (in_plain_mode() and are_plain(tensors)):
            return False
        leader, order = tensors[-1], self.derivative.memory_format
        return memory_format_of(leader) == order and leader.is_contiguous(memory_format=order)


class _DifferentiatedAgain(Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, x: Tensor) -> Any:
        results = step.forward._call((x,), None, None, None, 0, True)
        y, *index = as_tuple(results)
        ctx.step = step
        ctx.save_for_backward(*index)
        ctx.set_materialize_grads(False)
        return y if step.hides_index else results

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *_: Any) -> Any:
        step, kept = ctx.step, ctx.saved_tensors
        if dy is None:
            return None, None
        if step.is_direct(tensors := (dy, *kept)):
            return None, step.backward._call(tensors, None, None, None, 0, True)
        return None, step.derivative.pull_back(kept, dy)


# Function.apply would first look for torch.func's transforms again.
_record: Callable[..., Any] = super(Function, _DifferentiatedAgain).apply
