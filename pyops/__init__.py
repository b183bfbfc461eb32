"""Pooling, block-move and mask-sampling kernels at memory speed, on the GPU and the CPU."""

from pyops import registry
from pyops._abi import lib as _lib
from pyops._device_array import DeviceArray, to_device
from pyops._errors import DeviceError, UnsupportedError
from pyops._gpu import cuda_available, synchronize
from pyops._operator import Operator
from pyops._plan import Plan
from pyops._pooling import (
    avg_pool,
    max_pool,
    max_pool_grad,
    max_pool_grad_with_argmax,
    max_pool_with_argmax,
)
from pyops._threads import get_num_threads, set_num_threads

__version__: str = _lib.pyops_version().decode()

__all__ = [
    "DeviceArray",
    "DeviceError",
    "Operator",
    "Plan",
    "UnsupportedError",
    "avg_pool",
    "cuda_available",
    "get_num_threads",
    "max_pool",
    "max_pool_grad",
    "max_pool_grad_with_argmax",
    "max_pool_with_argmax",
    "registry",
    "set_num_threads",
    "synchronize",
    "to_device",
]
