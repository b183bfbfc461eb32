"""What in PyTorch wants to see a call: autograd, a transform, a tracer or a subclass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    DispatchKey,
    _are_functorch_transforms_active,
    _has_storage,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C import _dispatch_tls_is_dispatch_key_included as _is_key_included
from torch._C._functorch import (
    TransformType,
    get_interpreter_stack,
    is_legacy_batchedtensor,
    peek_interpreter_stack,
)
from torch.autograd import forward_ad

Tensors = Sequence[Tensor]

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_functionalized() -> bool:
    return any(each.key() == TransformType.Functionalize for each in get_interpreter_stack())


def _innermost_transform() -> TransformType | None:
    return peek_interpreter_stack().key() if _are_functorch_transforms_active() else None


def needs_derivative(tensors: Tensors) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    if forward_ad._current_level < 0:
        return False
    if _innermost_transform() == TransformType.Vmap:
        return False  # the batching rule asks again, of the whole batch
    if any(map(is_legacy_batchedtensor, tensors)):
        return False  # as in `jacobian(vectorize=True)`, which asks again for each entry
    unpack: Any = forward_ad.unpack_dual
    return any(unpack(tensor).tangent is not None for tensor in tensors)


def has_dispatch_mode() -> bool:
    # Those that come before the dispatcher are on a stack of their own.
    return bool(_len_torch_dispatch_stack()) or _is_key_included(DispatchKey.PreDispatch)


def in_plain_mode() -> bool:
    """Whether no transform, tracer, dispatch mode or forward-mode level is active."""
    return not (
        _are_functorch_transforms_active()
        or has_dispatch_mode()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def are_plain(tensors: Tensors) -> bool:
    """Not so a subclass, a meta tensor, or a wrapper that a transform has left behind."""
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or not _has_storage(tensor) or tensor.is_meta:
            return False
    return True
