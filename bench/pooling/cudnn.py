"""cuDNN's pooling, through ctypes."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_void_p

import torch
from torch import Tensor

from bench.pooling.case import Case
from bench.pooling.workload import PoolingWorkload
from bench.rows import Trial

_DATA_TYPES = {torch.float32: 0, torch.float16: 2, torch.bfloat16: 9}
_POOLING_MAX = 0
_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING = 2
_PROPAGATE_NAN = 1
_ALPHA, _BETA = c_float(1), c_float(0)


@functools.cache
def _library() -> ctypes.CDLL:
    # PyTorch loads the copy in its wheels, and the loader then finds that one by name.
    if not torch.backends.cudnn.version():  # type: ignore[no-untyped-call]
        raise ModuleNotFoundError("this PyTorch has no cuDNN")
    library = ctypes.CDLL("libcudnn.so.9")
    library.cudnnGetErrorString.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: object) -> None:
    """Pointers must come as ctypes objects: a Python int is passed as a C int."""
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name}: {_library().cudnnGetErrorString(status).decode()}")


def _create(name: str) -> c_void_p:
    created = c_void_p()
    _call(name, byref(created))
    return created


def _ints(values: Sequence[int]) -> ctypes.Array[c_int]:
    return (c_int * len(values))(*values)


@functools.cache
def _handle() -> c_void_p:
    handle = _create("cudnnCreate")
    _call("cudnnSetStream", handle, c_void_p(torch.cuda.current_stream().cuda_stream))
    return handle


@functools.cache
def _pooling_descriptor(mode: int, case: Case) -> c_void_p:
    descriptor = _create("cudnnCreatePoolingDescriptor")
    kernel, stride, padding = map(_ints, case.window)
    settings = (mode, _PROPAGATE_NAN, case.rank, kernel, padding, stride)
    _call("cudnnSetPoolingNdDescriptor", descriptor, *settings)
    return descriptor


@functools.cache
def _tensor_descriptor(dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...]) -> c_void_p:
    descriptor = _create("cudnnCreateTensorDescriptor")
    settings = (_DATA_TYPES[dtype], len(shape), _ints(shape), _ints(strides))
    _call("cudnnSetTensorNdDescriptor", descriptor, *settings)
    return descriptor


def _operands(*tensors: Tensor) -> list[c_void_p]:
    return [
        argument
        for each in tensors
        for argument in (
            _tensor_descriptor(each.dtype, each.shape, each.stride()),
            c_void_p(each.data_ptr()),
        )
    ]


def prepare(workload: PoolingWorkload) -> Trial:
    is_average = workload.function.startswith("avg_pool")
    mode = _POOLING_AVERAGE_COUNT_EXCLUDE_PADDING if is_average else _POOLING_MAX
    pooling = _pooling_descriptor(mode, workload.case)
    x, dy = workload.data.x, workload.data.dy

    def run(name: str, inputs: Sequence[Tensor], like: Tensor) -> Tensor:
        output = torch.empty_like(like)
        operands = (byref(_ALPHA), *_operands(*inputs), byref(_BETA), *_operands(output))
        _call(name, _handle(), pooling, *operands)
        return output

    if not workload.function.endswith("grad"):
        return Trial(lambda: run("cudnnPoolingForward", [x], like=dy))
    # The backward pass also wants `y`. It gets that for free, as it would in training.
    y = run("cudnnPoolingForward", [x], like=dy)
    return Trial(lambda: run("cudnnPoolingBackward", [y, dy, x], like=x))
