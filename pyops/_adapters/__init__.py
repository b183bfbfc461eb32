"""One adapter per array library, found by an array's type."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from pyops._adapters.base import Adapter
from pyops._adapters.device_array import DeviceArrayAdapter
from pyops._adapters.numpy import NumpyAdapter
from pyops._device_array import DeviceArray
from pyops._gpu import device_name
from pyops._host_array import HOST_TYPES
from pyops._shapes import Spec

NUMPY = NumpyAdapter()
adapters_by_type: dict[type, Adapter] = {DeviceArray: DeviceArrayAdapter()}


# A library's module and array class, and its adapter's in this package. Nobody holds an array of a
# library that isn't imported, so pyops never has to import one.
_LIBRARIES = (
    ("torch", "Tensor", "torch", "TorchAdapter"),
    ("cupy", "ndarray", "cupy", "CupyAdapter"),
    ("jax", "Array", "jax", "JaxAdapter"),
    ("dask.array", "Array", "dask", "DaskAdapter"),
)

_PROTOCOLS = ("__dlpack_device__", "__cuda_array_interface__")


@cache
def _load_adapter(module: str, name: str) -> Adapter:
    adapter: Adapter = getattr(import_module(f"{__name__}.{module}"), name)()
    return adapter


def _exchange() -> Adapter:
    return _load_adapter("exchange", "ExchangeAdapter")


def _speaks_a_protocol(array_or_class: Any) -> bool:
    return any(hasattr(array_or_class, name) for name in _PROTOCOLS)


def _adapter_of_class(array: Any) -> Adapter | None:
    if isinstance(array, HOST_TYPES):
        return NUMPY
    for library, array_class, module, name in _LIBRARIES:
        if isinstance(array, getattr(sys.modules.get(library), array_class, ())):
            return _load_adapter(module, name)
    return _exchange() if _speaks_a_protocol(type(array)) else None


def adapter_for(function: str, array: Any) -> Adapter:
    kind = type(array)
    if adapter := adapters_by_type.get(kind) or _adapter_of_class(array):
        return adapters_by_type.setdefault(kind, adapter)
    if _speaks_a_protocol(array):  # which others of its class may not
        return _exchange()
    raise TypeError(
        f"{function}: got a {kind.__module__}.{kind.__qualname__} for an array; supported: NumPy "
        "arrays, lists, pyops.DeviceArray, PyTorch, CuPy, JAX and Dask arrays, and whatever has "
        "__dlpack__ or __cuda_array_interface__"
    )


def describe(function: str, array: Any) -> Spec:
    """Also of lazy and traced arrays, which have no memory to inspect."""
    dtype = getattr(array, "dtype", None)
    if isinstance(dtype, np.dtype) and hasattr(array, "shape"):
        return Spec(tuple(array.shape), dtype.name)
    if type(dtype).__module__ == "torch":
        return Spec(tuple(array.shape), str(dtype).removeprefix("torch."))
    adapter = adapter_for(function, array)
    layout = adapter.layout(function, adapter.inspect(function, (array,))[0][0])
    return Spec(layout.shape, layout.dtype)


def adapter_for_mixture(function: str, arrays: Sequence[Any]) -> Adapter:
    """An unknown library's arrays mix with its results, which are NumPy's or DeviceArrays."""
    adapters = {adapter_for(function, array) for array in arrays}
    if adapters - {NUMPY, adapters_by_type[DeviceArray]} != {_exchange()}:
        refuse_mixture(function, arrays)
    return _exchange()


def refuse_mixture(function: str, arrays: Sequence[Any]) -> NoReturn:
    """Explains why arrays of several libraries can't share a call."""
    found = []
    for array in arrays:
        adapter = adapter_for(function, array)
        accepted = adapter.inspect(function, (array,))[0][0]
        found.append((adapter.kind, device_name(adapter.layout(function, accepted).device)))
    listed = " and ".join(f"a {kind} on {device}" for kind, device in dict.fromkeys(found))
    if len({device for _, device in found}) > 1:
        raise ValueError(f"{function}: got {listed}; the arrays must be on one device") from None
    raise TypeError(f"{function}: got {listed}; the arrays must be of one kind") from None
