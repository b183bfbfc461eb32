"""Pooling, block-move and mask-sampling kernels at memory speed, on the GPU and the CPU."""

import importlib as _importlib
import typing as _typing

from pyops._abi import lib as _lib
from pyops._adaptive_pooling import (
    adaptive_avg_pool,
    adaptive_avg_pool_grad,
    adaptive_max_pool,
    adaptive_max_pool_grad_with_argmax,
    adaptive_max_pool_with_argmax,
)
from pyops._block_moves import batch_to_space, depth_to_space, space_to_batch, space_to_depth
from pyops._device_array import DeviceArray, to_device
from pyops._errors import DeviceError, UnsupportedError
from pyops._gpu import cuda_available
from pyops._late_errors import synchronize
from pyops._operator import Operator
from pyops._plan import Plan
from pyops._pooling import (
    avg_pool,
    avg_pool_grad,
    lp_pool,
    lp_pool_grad,
    max_pool,
    max_pool_grad,
    max_pool_grad_with_argmax,
    max_pool_with_argmax,
    min_pool,
    min_pool_with_argmin,
)
from pyops._sampling import MaskSampler, random_choice_with_mask
from pyops._threads import get_num_threads, set_num_threads
from pyops._unpooling import max_unpool, max_unpool_grad, take_at_index

__version__: str = _lib.pyops_version().decode()

__all__ = [
    "DeviceArray",
    "DeviceError",
    "MaskSampler",
    "Operator",
    "Plan",
    "UnsupportedError",
    "adaptive_avg_pool",
    "adaptive_avg_pool_grad",
    "adaptive_max_pool",
    "adaptive_max_pool_grad_with_argmax",
    "adaptive_max_pool_with_argmax",
    "avg_pool",
    "avg_pool_grad",
    "batch_to_space",
    "compat",
    "cuda_available",
    "depth_to_space",
    "get_num_threads",
    "lp_pool",
    "lp_pool_grad",
    "max_pool",
    "max_pool_grad",
    "max_pool_grad_with_argmax",
    "max_pool_with_argmax",
    "max_unpool",
    "max_unpool_grad",
    "min_pool",
    "min_pool_with_argmin",
    "random_choice_with_mask",
    "registry",
    "set_num_threads",
    "space_to_batch",
    "space_to_depth",
    "synchronize",
    "take_at_index",
    "to_device",
]

if _typing.TYPE_CHECKING:  # `__getattr__` would make every name valid
    from pyops import compat, registry
else:

    def __getattr__(name: str) -> object:
        """These wait until they are used: `torch` imports PyTorch, and few need the others."""
        if name not in ("compat", "registry", "torch"):
            raise AttributeError(f"module 'pyops' has no attribute {name!r}")
        return _importlib.import_module(f"pyops.{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
