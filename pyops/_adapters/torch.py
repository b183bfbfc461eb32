"""PyTorch tensors, on the CPU or a GPU. Imported when the first one arrives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._C import _len_torch_dispatch_stack
from torch.autograd import forward_ad

from pyops._abi import CPU
from pyops._adapters.base import (
    Adapter,
    ForeignArrayError,
    Inspection,
    Shortcut,
    as_tuple,
    one_or_all,
)
from pyops._adapters.torch_autograd import apply
from pyops._adapters.torch_memory import make_allocator, on_stream, stream_getter
from pyops._adapters.torch_modes import are_plain, in_plain_mode, needs_derivative
from pyops._adapters.torch_shapes import dtype_name
from pyops._adapters.torch_shortcut import plain_shortcut, training_shortcut
from pyops._attributes import spelled
from pyops._calls import call_of
from pyops._gpu import stream_handle
from pyops._plan import Layout, Output, Plan
from pyops._seeds import SEEDED_OPERATORS
from pyops._visiting import gpu_to_visit

if TYPE_CHECKING:
    from pyops._operator import Operator


def seed_tensor(device: torch.device, generator: torch.Generator | None) -> Tensor:
    """63 random bits, which are new on each run of a graph and follow `vmap`'s `randomness`."""
    if generator is None:  # Inductor compiles only this overload
        return torch.randint(2**63 - 1, (), device=device)
    return torch.randint(2**63 - 1, (), device=device, generator=generator)


def constant_seed(seed: int, device: torch.device) -> Tensor:
    signed = seed - 2**64 if seed >= 2**63 else seed
    return torch.full((), signed, dtype=torch.int64, device=device)


def write_results(function: str, results: Sequence[Tensor], out: Any) -> Any:
    """What the call returns, where no kernel could be given `out`."""
    if out is None:
        return one_or_all(results)
    outputs = as_tuple(out)
    if len(outputs) != len(results):
        raise ValueError(f"{function}: out must hold {len(results)} arrays, not {len(outputs)}")
    for tensor, result in zip(outputs, results, strict=True):
        if not isinstance(tensor, Tensor) or tensor.dtype != result.dtype:
            raise TypeError(f"{function}: out must be a tensor of dtype {result.dtype}")
        if tensor.shape != result.shape or tensor.device != result.device:
            raise ValueError(f"{function}: out must have shape {result.shape} on {result.device}")
        tensor.copy_(result)
    return out


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _require_dense(function: str, tensor: Tensor) -> None:
    if isinstance(tensor, torch.masked.MaskedTensor):
        raise TypeError(
            f"{function}: got a MaskedTensor, whose mask would be lost; use .to_tensor(value)"
        )
    if not _is_dense(tensor):
        kind = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"{function}: got a {kind} tensor; it must be a dense, strided one")


def _has_memory(tensor: Tensor) -> bool:
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return not is_wrapper and torch._C._has_storage(tensor)


def _requires_grad(out: Any) -> bool:
    for tensor in as_tuple(out):
        if isinstance(tensor, Tensor) and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


class TorchAdapter(Adapter):
    kind = "PyTorch tensor"

    def fingerprint(self, arrays: tuple[Any, ...]) -> int | None:
        # A shortcut's guard notices the other modes, as they change the dispatch keys.
        if _len_torch_dispatch_stack() or forward_ad._current_level >= 0:
            return None
        return first.numel() if type(first := arrays[0]) is Tensor else None

    def shortcut(self, plan: Plan, like: Sequence[Any]) -> Shortcut | None:
        return plain_shortcut(self, plan, like) if in_plain_mode() else None

    def shortcut_for_taking_over(self, operator: Operator, like: Sequence[Any]) -> Shortcut | None:
        is_training = in_plain_mode() and are_plain(like) and needs_derivative(like)
        if not is_training or len(like) > 1:
            return None
        return training_shortcut(call_of(operator), like[0])

    def take_over(
        self,
        operator: Operator,
        arrays: Sequence[Any],
        device: Any,
        out: Any,
        stream: Any,
        seed: int,
    ) -> Any:
        for tensor in arrays:
            if not isinstance(tensor, Tensor):
                return None  # to be refused as a mixture
        is_ordinary = in_plain_mode() and are_plain(arrays) and not needs_derivative(arrays)
        if is_ordinary and (out is None or not _requires_grad(out)):
            return None
        return self._apply(operator, arrays, device, out, stream, seed)

    def _apply(
        self,
        operator: Operator,
        arrays: Sequence[Any],
        device: Any,
        out: Any,
        stream: Any,
        seed: int,
    ) -> Any:
        name, first = operator.name, arrays[0]
        for tensor in arrays:
            _require_dense(name, tensor)
        if device is not None:
            gpu_to_visit(operator.name, self, first, device)
        if stream is not None:
            if not first.is_cuda:
                raise ValueError(f"{name}: stream={stream!r} was given for a call on the CPU")
            with on_stream(first.device.index, spelled(name, "stream", stream, stream_handle)):
                return self._apply(operator, arrays, None, out, None, seed)
        if out is not None and (needs_derivative(arrays) or _requires_grad(out)):
            raise ValueError(
                f"{name}: out= can't be differentiated, but a tensor requires grad; "
                "leave out= away, or call it under torch.no_grad()"
            )
        if len(arrays) == SEEDED_OPERATORS.get(name):
            arrays = (*arrays, constant_seed(seed, first.device))
        return write_results(name, apply(call_of(operator), arrays), out)

    def inspect(self, function: str, arrays: Sequence[Any]) -> Inspection:
        accepted = []
        key: list[Any] = []
        addresses = []
        for tensor in arrays:
            if type(tensor) is not Tensor and not isinstance(tensor, Tensor):
                raise ForeignArrayError
            try:
                address, dtype, shape = tensor.data_ptr(), tensor.dtype, tensor.shape
            except RuntimeError:
                _require_dense(function, tensor)
                raise TypeError(f"{function}: got a tensor without memory of its own") from None
            # The memory of these holds other values than they mean, or none.
            is_lazy = tensor.is_neg() or (dtype.is_complex and tensor.is_conj())
            if is_lazy or (not address and tensor._is_zerotensor()):
                tensor = tensor.clone()
                address = tensor.data_ptr()
            accepted.append(tensor)
            key += shape, tensor.stride(), dtype, address % dtype.itemsize, tensor.device
            addresses.append(address)
        return accepted, key, addresses

    def check_writable(self, function: str, array: Any) -> None:
        if array.is_neg() or array.is_conj():
            raise ValueError(f"{function}: out is a lazily negated or conjugated view")
        if type(array) is not Tensor and not _has_memory(array):
            raise TypeError(
                f"{function}: out is a {type(array).__name__}; it must be a plain tensor"
            )

    def layout(self, function: str, array: Any) -> Layout:
        if array.device.type not in ("cpu", "cuda"):
            raise ValueError(f"{function}: a tensor is on {array.device}; it must be cpu or cuda")
        size = array.dtype.itemsize
        return Layout(
            dtype_name(array),
            tuple(array.shape),
            tuple(stride * size for stride in array.stride()),
            _has_memory(array) and array.data_ptr() % size != 0,
            array.device.index if array.is_cuda else CPU,
        )

    def dtype_named(self, name: str) -> Any:
        return getattr(torch, name)

    def allocator(self, output: Output, device: int) -> Callable[..., Any]:
        strides = tuple(stride // output.dtype.itemsize for stride in output.strides)
        return make_allocator(output.shape, strides, output.dtype, device)

    def device_and_stream(self, array: Any) -> tuple[int, int]:
        device = array.device.index if array.is_cuda else CPU
        return device, stream_getter(device)()

    def draw_seed(self, array: Any, generator: Any, stream: int | None) -> Any:
        is_beside = isinstance(generator, torch.Generator) and (
            generator.device in (array.device, torch.device(array.device.type))
        )
        if generator is not None and not is_beside:
            return None
        if stream is None or not array.is_cuda:
            return seed_tensor(array.device, generator)
        with on_stream(array.device.index, stream):
            return seed_tensor(array.device, generator)

    def run(
        self,
        plan: Plan,
        inputs: Sequence[Any],
        out: Sequence[Any] | None,
        addresses: list[int],
        stream: Any,
        seed: int,
    ) -> Sequence[Any]:
        device = plan._device
        if stream is not None:
            with on_stream(device, stream.handle):
                return self.run(plan, inputs, out, addresses, None, seed)
        workspace = None
        try:
            if out is None:
                out = []
                for allocate in plan._allocators:
                    result = allocate()
                    out.append(result)
                    addresses.append(result.data_ptr())
            else:
                torch.autograd.graph.increment_version(out)
            if plan.workspace_bytes:
                workspace = make_allocator((plan.workspace_bytes,), (1,), torch.uint8, device)()
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "can't allocate" in str(error):
                raise MemoryError(f"{plan.kernel.partition('.')[0]}: {error}") from None
            raise
        handle = stream_getter(device)()
        plan._run(addresses, 0 if workspace is None else workspace.data_ptr(), handle, seed)
        return out
