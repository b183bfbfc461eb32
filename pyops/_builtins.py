"""What every call needs of the native library, at a fraction of the cost of a ctypes call."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_char_p, py_object
from typing import Any

from numpy import empty, ndarray

from pyops._abi import check, lib

_builtin = PYFUNCTYPE(py_object, c_char_p, py_object)(("pyops_python_builtin", lib))

# (plan, addresses, workspace, workspace_bytes, stream, status_word, seed)
run: Callable[[int, list[int], int, int, int, int, int], object] = _builtin(b"run", check)
# (plan, inputs, result, seed), with ndarrays, for a plan that needs nothing else.
run_on_arrays: Callable[[int, Any, Any, int], object] = _builtin(b"run_on_arrays", check)
# (device, size, stream)
gpu_allocate: Callable[[int, int, int], int] = _builtin(b"gpu_allocate", check)
# (device, address, stream). Only gives its status: after a fork or a fatal CUDA error there is
# nothing left to free.
gpu_free: Callable[[int, int, int], object] = _builtin(b"gpu_free", int)
# (device, destination, source, size, stream)
gpu_copy: Callable[[int, int, int, int, int], object] = _builtin(b"gpu_copy", check)
# The same, for a caller that keeps the host's memory until it has waited for the stream.
gpu_start_copy: Callable[[int, int, int, int, int], object] = _builtin(b"gpu_start_copy", check)

# Of an ndarray that is no subclass.
address_of: Callable[[Any], int] = _builtin(b"numpy_address", ndarray)
# Bytes that determine the layouts of a tuple of such arrays; None unless all are native-endian.
numpy_layouts: Callable[[tuple[Any, ...]], bytes | None] = _builtin(b"numpy_layouts", ndarray)

_numpy_api = empty.__self__._ARRAY_API  # type: ignore[attr-defined]
# Calls a function that makes an ndarray, which reuses the memory of a freed one of its size.
recycled: Callable[[Callable[[], Any]], Any] = _builtin(b"recycled", _numpy_api)
