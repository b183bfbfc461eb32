"""PyTorch's allocator and streams, by the quickest ways to them."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from pyops._abi import CPU

# Where NumPy, too, starts to ask for huge pages.
_HUGE_PAGES_FROM_BYTES = 4 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)

# What Inductor's code allocates with: they skip the dispatcher, and deterministic mode's filling.
_guards: Any = torch._C._dynamo.guards
_empty_on_cpu, _empty_on_current_gpu = _guards._empty_strided_cpu, _guards._empty_strided_cuda


@cache
def stream_getter(device: int) -> Callable[[], int]:
    """Of the current stream. The public way builds an object, which takes as long as a launch."""
    return int if device == CPU else partial(torch._C._cuda_getCurrentRawStream, device)


def on_stream(device: int, handle: int) -> torch.cuda.StreamContext:
    """PyTorch's allocator ties memory to the stream that is current when it is made."""
    chosen = torch.cuda.default_stream(device)
    if handle != chosen.cuda_stream:
        chosen = torch.cuda.get_stream_from_external(handle, device)
    return torch.cuda.stream(chosen)


def _empty_on_huge_pages(size: int, *description: Any) -> Tensor:
    """Faulting in small pages takes longer than the kernel that fills them."""
    tensor: Tensor = _empty_on_cpu(*description)
    lead = -tensor.data_ptr() % mmap.PAGESIZE
    _madvise(tensor.data_ptr() + lead, size - lead, mmap.MADV_HUGEPAGE)
    return tensor


def make_allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: int
) -> Callable[[], Tensor]:
    if device == CPU:
        if (size := math.prod(shape) * dtype.itemsize) >= _HUGE_PAGES_FROM_BYTES:
            return partial(_empty_on_huge_pages, size, shape, strides, dtype)
        return partial(_empty_on_cpu, shape, strides, dtype)
    if torch.cuda.device_count() == 1:
        return partial(_empty_on_current_gpu, shape, strides, dtype)
    where = torch.device("cuda", device)
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=where)
