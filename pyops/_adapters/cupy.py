"""CuPy arrays. Imported when the first one arrives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy
from cupy.cuda import alloc, get_current_stream
from cupy.cuda.runtime import getDevice

from pyops._abi import check, lib
from pyops._adapters.base import Adapter, ForeignArrayError, Inspection
from pyops._gpu import is_capturing
from pyops._gpu_memory import Allocation, Stream
from pyops._host_array import numpy_dtype
from pyops._plan import Layout, Output, Plan


def _memory(device: int, size: int) -> Any:
    """From CuPy's allocator, which serves the current device."""
    if device == getDevice():
        return alloc(size)
    with cupy.cuda.Device(device):
        return alloc(size)


class CupyAdapter(Adapter):
    kind = "CuPy array"

    def inspect(self, function: str, arrays: Sequence[Any]) -> Inspection:
        key: list[Any] = []
        addresses = []
        for array in arrays:
            if not isinstance(array, cupy.ndarray):
                raise ForeignArrayError
            data, dtype = array.data, array.dtype
            address = data.ptr
            key += array.shape, array.strides, dtype, address & dtype.itemsize - 1, data.device_id
            addresses.append(address)
        return arrays, key, addresses

    def check_writable(self, function: str, array: Any) -> None:
        """Every CuPy array is."""

    def layout(self, function: str, array: Any) -> Layout:
        unaligned = bool(array.data.ptr & array.itemsize - 1)
        return Layout(str(array.dtype), array.shape, array.strides, unaligned, array.data.device_id)

    def dtype_named(self, name: str) -> Any:
        return numpy_dtype(name)

    def allocator(self, output: Output, device: int) -> Callable[..., Any]:
        shape, dtype, strides = output
        size = math.prod(shape) * dtype.itemsize
        return lambda: cupy.ndarray(shape, dtype, _memory(device, size), strides)

    def device_and_stream(self, array: Any) -> tuple[int, int]:
        device = array.data.device_id
        return device, get_current_stream(device).ptr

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
        current = get_current_stream(device).ptr
        if out is None:
            out = [allocate() for allocate in plan._allocators]
            addresses += [array.data.ptr for array in out]
        handle = current if stream is None else stream.handle
        size = plan.workspace_bytes
        detours = handle != current
        is_captured = (size or detours) and is_capturing(device, handle)
        workspace: Any = None
        address = 0
        if size and is_captured:
            # CuPy's pool would hand the workspace on while the graph still writes to it.
            workspace = Allocation(device, size, Stream(handle))
            address = workspace.address
        elif size:
            workspace = _memory(device, size)
            address = workspace.ptr
        # CuPy orders its arrays, and the reuse of their memory, by the current stream alone.
        if detours:
            check(lib.pyops_gpu_stream_wait(device, handle, current))
        plan._run(addresses, address, handle, seed)
        if detours and (not is_captured or is_capturing(device, current)):
            check(lib.pyops_gpu_stream_wait(device, current, handle))
        return out
