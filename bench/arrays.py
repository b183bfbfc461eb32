"""Copy-free conversions between PyTorch, which holds all benchmark data, and other libraries."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import torch

Array = npt.NDArray[Any]


def as_numpy(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return tensor.numpy()


def as_pyops_input(tensor: torch.Tensor) -> Any:
    """pyops is timed on NumPy arrays on the CPU, and on PyTorch tensors on the GPU."""
    return tensor if tensor.is_cuda else as_numpy(tensor)


def as_tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    if not isinstance(array, np.ndarray):
        return torch.utils.dlpack.from_dlpack(array)
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def as_tensors(result: Any) -> tuple[torch.Tensor, ...]:
    arrays = result if isinstance(result, (tuple, list)) else (result,)
    return tuple(as_tensor(array) for array in arrays)
