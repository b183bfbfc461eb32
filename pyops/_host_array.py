"""NumPy arrays as pyops takes them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyops._abi import MAX_RANK
from pyops._builtins import recycled

HOST_TYPES = (np.ndarray, np.generic, list, tuple)

# Below this, malloc reuses freed memory by itself.
_RECYCLED_FROM_BYTES = 32 << 20

# NumPy would take a list of these out of their graph: module, class, name and how to join them.
_NOT_IN_LISTS = (
    ("torch", "Tensor", "PyTorch tensors", "torch.stack"),
    ("jax", "Array", "JAX arrays", "jax.numpy.stack"),
    ("jax.core", "Tracer", "JAX arrays", "jax.numpy.stack"),
    ("dask.array", "Array", "Dask arrays", "dask.array.stack"),
)


def _types_in(value: Any, depth: int = MAX_RANK) -> set[type]:
    """Of the value and, if it is a nested list, of its entries."""
    if not isinstance(value, (list, tuple)) or depth == 0:
        return {type(value)}
    # The types alone settle a row of numbers, at the speed of C.
    types = set(map(type, value))
    if any(issubclass(each, (list, tuple)) for each in types):
        return types.union(*(_types_in(entry, depth - 1) for entry in value))
    return types


def _any_is(types: set[type], module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and any(issubclass(each, kind) for each in types)


def _refuse_masked_types(function: str, types: set[type]) -> None:
    if _any_is(types, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{function}: got a masked array, whose mask would be lost; use .filled()")


def refuse_masked(function: str, value: object) -> None:
    _refuse_masked_types(function, _types_in(value))


def as_host_array(function: str, value: Any) -> NDArray[Any]:
    """A plain native-endian array. Copies only for lists and byte order."""
    if type(value) is np.ndarray and value.dtype.isnative:
        return value
    types = _types_in(value)
    _refuse_masked_types(function, types)
    if isinstance(value, (list, tuple)):
        for module, name, arrays, stack in _NOT_IN_LISTS:
            if _any_is(types, module, name):
                raise TypeError(f"{function}: got a list of {arrays}; join them with {stack}")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{function}: the list is no array: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


@lru_cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to work it out."""
    return dtype.name


@lru_cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def host_allocator(
    shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None = None
) -> Callable[[], NDArray[Any]]:
    """Of dense arrays."""
    ndarray: Callable[..., NDArray[Any]] = np.ndarray
    make = partial(ndarray, shape, dtype, None, 0, strides)
    is_large = math.prod(shape) * dtype.itemsize >= _RECYCLED_FROM_BYTES
    return partial(recycled, make) if is_large else make


def view_of_memory(
    address: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    strides: tuple[int, ...] | None,
    writable: bool,
    owner: object = None,
) -> NDArray[Any]:
    """`owner` is kept for as long as the view is."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (address, not writable),
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{dtype.itemsize}",  # bfloat16 has none of its own
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)
