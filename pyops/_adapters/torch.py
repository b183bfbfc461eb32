"""PyTorch tensors, on the CPU or a GPU. Imported when the first one arrives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from pyops._abi import CPU
from pyops._adapters.base import Adapter, ForeignArrayError
from pyops._plan import Layout, Output, Plan


def _torch_device(device: int) -> torch.device:
    return torch.device("cpu") if device == CPU else torch.device("cuda", device)


def _current_stream(device: int) -> int:
    # The public current_stream() builds an object, which takes as long as a launch.
    return 0 if device == CPU else torch._C._cuda_getCurrentRawStream(device)


def _on_stream(device: int, handle: int) -> torch.cuda.StreamContext:
    """PyTorch's allocator ties memory to the stream that is current when it is made."""
    chosen = torch.cuda.default_stream(device)
    if handle != chosen.cuda_stream:
        chosen = torch.cuda.get_stream_from_external(handle, device)
    return torch.cuda.stream(chosen)


def seed_tensor(device: torch.device, generator: torch.Generator | None) -> torch.Tensor:
    """64 random bits. In a CUDA graph, PyTorch draws new ones on every replay."""
    seed = torch.empty((), dtype=torch.int64, device=device)
    return seed.random_(-(2**63), None, generator=generator)


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _refuse_gradient(function: str) -> None:
    raise TypeError(
        f"{function}: got a tensor that requires grad, and pyops has no autograd; "
        "call it under torch.no_grad() or on tensor.detach()"
    )


def _refuse_special(function: str, tensor: Any) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise ForeignArrayError
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"{function}: got a {kind} tensor; it must be a dense, strided one")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"{function}: got a {type(tensor).__name__}; it must be a plain tensor")


class TorchAdapter(Adapter):
    kind = "PyTorch tensor"

    def inspect(
        self, function: str, arrays: Sequence[Any]
    ) -> tuple[list[Any], list[Any], list[int]]:
        accepted = []
        key: list[Any] = []
        addresses = []
        for tensor in arrays:
            is_exact = type(tensor) is torch.Tensor
            if not is_exact or tensor.layout is not torch.strided or tensor.is_nested:
                _refuse_special(function, tensor)
            if tensor.requires_grad and torch.is_grad_enabled():
                _refuse_gradient(function)
            if forward_ad._current_level >= 0 and _has_tangent(tensor):
                _refuse_gradient(function)
            if tensor.is_neg() or tensor.is_conj():  # their memory holds other values
                tensor = tensor.resolve_neg().resolve_conj()
            address, dtype = tensor.data_ptr(), tensor.dtype
            accepted.append(tensor)
            key += tensor.shape, tensor.stride(), dtype, address % dtype.itemsize, tensor.device
            addresses.append(address)
        return accepted, key, addresses

    def check_writable(self, function: str, array: Any) -> None:
        if isinstance(array, torch.Tensor) and (array.is_neg() or array.is_conj()):
            raise ValueError(f"{function}: out is a lazily negated or conjugated view")

    def layout(self, function: str, array: Any) -> Layout:
        if array.device.type not in ("cpu", "cuda"):
            raise ValueError(f"{function}: a tensor is on {array.device}; it must be cpu or cuda")
        size = array.dtype.itemsize
        return Layout(
            str(array.dtype).removeprefix("torch."),
            tuple(array.shape),
            tuple(stride * size for stride in array.stride()),
            array.data_ptr() % size != 0,
            array.device.index if array.is_cuda else CPU,
        )

    def dtype_named(self, name: str) -> Any:
        return getattr(torch, name)

    def allocator(self, output: Output, device: int) -> Callable[..., Any]:
        strides = tuple(stride // output.dtype.itemsize for stride in output.strides)
        where = _torch_device(device)
        return partial(torch.empty_strided, output.shape, strides, dtype=output.dtype, device=where)

    def device_and_stream(self, array: Any) -> tuple[int, int]:
        device = array.device.index if array.is_cuda else CPU
        return device, _current_stream(device)

    def draw_seed(self, array: Any, generator: Any, stream: int | None) -> Any:
        is_beside = isinstance(generator, torch.Generator) and (
            generator.device in (array.device, torch.device(array.device.type))
        )
        if generator is not None and not is_beside:
            return None
        if stream is None or not array.is_cuda:
            return seed_tensor(array.device, generator)
        with _on_stream(array.device.index, stream):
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
            with _on_stream(device, stream.handle):
                return self.run(plan, inputs, out, addresses, None, seed)
        workspace = None
        try:
            if out is None:
                out = [allocate() for allocate in plan._allocators]
                addresses += [tensor.data_ptr() for tensor in out]
            else:
                torch.autograd.graph.increment_version(out)
            if plan.workspace_bytes:
                workspace = inputs[0].new_empty(plan.workspace_bytes, dtype=torch.uint8)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "can't allocate" in str(error):
                raise MemoryError(f"{plan.kernel.partition('.')[0]}: {error}") from None
            raise
        handle = _current_stream(device)
        plan._run(addresses, 0 if workspace is None else workspace.data_ptr(), handle, seed)
        return out
