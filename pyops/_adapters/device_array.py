"""pyops's own GPU arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from pyops._adapters.base import Adapter, ForeignArrayError, Inspection, Shortcut, one_or_all
from pyops._device_array import DeviceArray, allocate
from pyops._gpu_memory import DEFAULT_STREAM, Allocation
from pyops._host_array import name_of, numpy_dtype
from pyops._plan import Layout, Output, Plan


def _facts(array: DeviceArray) -> tuple[Any, ...]:
    misalignment = array._ptr & array._dtype.itemsize - 1
    return array._shape, array._strides, array._dtype, misalignment, array._memory.device


class DeviceArrayAdapter(Adapter):
    kind = "DeviceArray"

    def fingerprint(self, arrays: tuple[Any, ...]) -> Hashable:
        return _facts(arrays[0]) if len(arrays) == 1 else None

    def shortcut(self, plan: Plan, like: Sequence[Any]) -> Shortcut:
        return lambda arrays, seed: one_or_all(
            self.run(plan, arrays, None, [arrays[0]._ptr], None, seed)
        )

    def inspect(self, function: str, arrays: Sequence[Any]) -> Inspection:
        key: list[Any] = []
        addresses = []
        for array in arrays:
            if type(array) is not DeviceArray:
                raise ForeignArrayError
            key += _facts(array)
            addresses.append(array._ptr)
        return arrays, key, addresses

    def check_writable(self, function: str, array: Any) -> None:
        """Every DeviceArray is."""

    def layout(self, function: str, array: Any) -> Layout:
        unaligned = bool(array.ptr & array.dtype.itemsize - 1)
        return Layout(
            name_of(array.dtype), array.shape, array.strides, unaligned, array._memory.device
        )

    def dtype_named(self, name: str) -> Any:
        return numpy_dtype(name)

    def allocator(self, output: Output, device: int) -> Callable[..., Any]:
        return partial(allocate, device, output.shape, output.dtype, output.strides)

    def allocate(self, plan: Plan, position: int, stream: Any) -> Any:
        return plan._allocators[position](stream or DEFAULT_STREAM)

    def device_and_stream(self, array: Any) -> tuple[int, int]:
        return array._memory.device, DEFAULT_STREAM.handle

    def run(
        self,
        plan: Plan,
        inputs: Sequence[Any],
        out: Sequence[Any] | None,
        addresses: list[int],
        stream: Any,
        seed: int,
    ) -> Sequence[Any]:
        stream = stream or DEFAULT_STREAM
        for array in inputs:
            array._memory.before_reading(stream)
        if out is None:
            out = []
            for make in plan._allocators:
                out.append(result := make(stream))
                addresses.append(result._ptr)
        else:
            for array in out:
                array._memory.before_writing(stream)
        if plan.workspace_bytes:
            workspace = Allocation(plan._device, plan.workspace_bytes, stream)
            plan._run(addresses, workspace.address, stream.handle, seed)
        else:
            plan._run(addresses, 0, stream.handle, seed)
        return out
