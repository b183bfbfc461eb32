"""NumPy arrays and lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from pyops._abi import CPU
from pyops._adapters.base import Adapter, ForeignArrayError, Inspection, Shortcut, one_or_all
from pyops._builtins import address_of, numpy_layouts, run_on_arrays
from pyops._host_array import (
    HOST_TYPES,
    as_host_array,
    host_allocator,
    name_of,
    numpy_dtype,
    refuse_masked,
)
from pyops._plan import Layout, Output, Plan


@lru_cache
def _workspace_allocator(size: int) -> Callable[[], Any]:
    return host_allocator((size,), np.dtype(np.uint8))


def _made_plain(function: str, array: Any) -> Any:
    if not isinstance(array, HOST_TYPES):
        raise ForeignArrayError
    return as_host_array(function, array)


class NumpyAdapter(Adapter):
    kind = "NumPy array"

    def __init__(self) -> None:
        self.fingerprint = numpy_layouts  # type: ignore[method-assign, assignment]

    def inspect(self, function: str, arrays: Sequence[Any]) -> Inspection:
        arrays = tuple(arrays)
        if (layouts := numpy_layouts(arrays)) is None:
            return self.inspect(function, [_made_plain(function, each) for each in arrays])
        return arrays, [layouts], [*map(address_of, arrays)]

    def shortcut(self, plan: Plan, like: Sequence[Any]) -> Shortcut | None:
        def repeat(arrays: Sequence[Any], seed: int) -> Any:
            addresses = [*map(address_of, arrays)]
            return one_or_all(self.run(plan, arrays, None, addresses, None, seed))

        def repeat_simply(arrays: Sequence[Any], seed: int) -> Any:
            run_on_arrays(plan._address, arrays, y := allocate(), seed)
            return y

        allocate = plan._allocators[0]
        return repeat_simply if plan._is_simple else repeat

    def check_writable(self, function: str, array: Any) -> None:
        refuse_masked(function, array)
        if not isinstance(array, ndarray):
            raise TypeError(f"{function}: out is a {type(array).__name__}; it must be an array")
        if not array.dtype.isnative:
            raise TypeError(f"{function}: out has dtype {array.dtype}; results are native-endian")
        if not array.flags.writeable:
            raise ValueError(f"{function}: out is read-only; it must be writable")

    def layout(self, function: str, array: Any) -> Layout:
        unaligned = bool(address_of(array) & array.itemsize - 1)
        return Layout(name_of(array.dtype), array.shape, array.strides, unaligned, CPU)

    def dtype_named(self, name: str) -> Any:
        return numpy_dtype(name)

    def allocator(self, output: Output, device: int) -> Callable[..., Any]:
        return host_allocator(*output)

    def run(
        self,
        plan: Plan,
        inputs: Sequence[Any],
        out: Sequence[Any] | None,
        addresses: list[int],
        stream: Any,
        seed: int,
    ) -> Sequence[Any]:
        if out is None:
            out = []
            for allocate in plan._allocators:
                result = allocate()
                out.append(result)
                addresses.append(address_of(result))
        if plan.workspace_bytes:
            workspace = _workspace_allocator(plan.workspace_bytes)()
            plan._run(addresses, address_of(workspace), 0, seed)
        else:
            plan._run(addresses, 0, 0, seed)
        return out
