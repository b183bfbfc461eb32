"""The named pooling cases, and which peers run each function."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import torch

from bench.pooling.case import Case
from bench.pooling.workload import OPERANDS, PoolingWorkload
from bench.results import MAX_FAMILY
from bench.rows import Peer, Row

_RESNET = Case("resnet", (128, 64, 112, 112), 3, 2, 1)
_UNET3D = Case("unet3d", (2, 32, 128, 128, 128), 2, 2, 0)
_I3D = Case("i3d", (8, 192, 32, 28, 28), 3, 1, 1)
_VGG = Case("vgg", (32, 64, 224, 224), 2, 2, 0)

CASES = (
    _RESNET,
    replace(_RESNET, dtype=torch.bfloat16),
    replace(_RESNET, dtype=torch.bfloat16, channels_last=True),
    _VGG,
    Case("sppf", (128, 512, 20, 20), 5, 1, 2, torch.float16),
    Case("centernet", (32, 80, 128, 128), 3, 1, 1),
    _UNET3D,
    replace(_UNET3D, dtype=torch.float16, channels_last=True),
    Case("resnet3d", (8, 64, 32, 56, 56), 3, 2, 1, torch.float16),
    _I3D,
    replace(_I3D, dtype=torch.float16, channels_last=True),
)

_GLOBAL = Case("global7x7", (512, 2048, 7, 7), output_size=(1, 1))
_SQUEEZE = Case("global56x56", (128, 256, 56, 56), output_size=(1, 1))
_PYRAMID = Case("65to6", (16, 2048, 65, 65), output_size=(6, 6))
_HEAD = Case("17to7", (512, 512, 17, 17), output_size=(7, 7))
_ADAPTIVE_CASES = (
    *(
        variant
        for case in (_GLOBAL, _SQUEEZE, _PYRAMID, _HEAD)
        for variant in (case, replace(case, dtype=torch.float16, channels_last=True))
    ),
    replace(_GLOBAL, dtype=torch.float16),
    Case("one-plane", (1, 1, 8192, 8192), output_size=(1, 1)),
)
_DISJOINT_CASES = (_VGG, replace(_VGG, dtype=torch.bfloat16, channels_last=True), _UNET3D)
_EROSIONS = tuple(
    Case(f"erode{size}x{size}", (32, 1, 1080, 1920), size, 1, size // 2, torch.bool)
    for size in (3, 33)
)

_MAX_FUNCTIONS = ("max_pool", "max_pool_with_argmax", "max_pool_grad_with_argmax", "max_pool_grad")
# Each of the functions runs on each of the cases.
_GROUPS = (
    (CASES, (*_MAX_FUNCTIONS, "avg_pool", "avg_pool_grad")),
    (_ADAPTIVE_CASES, tuple(name for name in OPERANDS if name.startswith("adaptive"))),
    (
        _DISJOINT_CASES,
        ("max_unpool", "max_unpool_grad", "take_at_index", "lp_pool", "lp_pool_grad"),
    ),
    ((_RESNET,), ("max_unpool", "take_at_index")),
    (_EROSIONS, ("min_pool",)),
)

_TORCH = Peer("PyTorch", "bench.pooling.torch_eager")
_TORCH_COMPILE = Peer("torch.compile", "bench.pooling.torch_compiled", compile_processes=11)
_CUDNN = Peer("cuDNN", "bench.pooling.cudnn")
_XLA = Peer("XLA", "bench.pooling.xla", compile_processes=1)
_CUPY = Peer("CuPy", "bench.pooling.ndimage", compile_processes=1)
_ONNX_RUNTIME = Peer("ONNX Runtime", "bench.pooling.onnx_runtime")
_NUMPY = Peer("NumPy", "bench.pooling.numpy_slices")
_SCIPY = Peer("SciPy", "bench.pooling.ndimage")
_OPENCV = Peer("OpenCV", "bench.pooling.opencv")


def rows(device: str) -> list[Row]:
    named = [
        _row(function, case if device == "cuda" else _quarter_of_the_planes(case), device)
        for cases, functions in _GROUPS
        for case in cases
        for function in functions
    ]
    small = _row("max_pool", Case("8x8", (1, 1, 8, 8), 2, 2, 0), device)
    return [*named, replace(small, function="small_call", family="", peers=(_TORCH,))]


def case_named(name: str, device: str) -> Case:
    case = next(case for case in CASES if case.name == name)
    return case if device == "cuda" else _quarter_of_the_planes(case)


def _quarter_of_the_planes(case: Case) -> Case:
    batch, channels, *spatial = case.shape
    batch_share = math.gcd(batch, 4)
    return replace(
        case, shape=(batch // batch_share, max(channels * batch_share // 4, 1), *spatial)
    )


def _row(function: str, case: Case, device: str) -> Row:
    return Row(
        function,
        case.name,
        moved_bytes(function, case),
        functools.partial(PoolingWorkload, function, case, device),
        _peers(function, case, device),
        family=MAX_FAMILY if function in _MAX_FUNCTIONS else "",
    )


def moved_bytes(function: str, case: Case, index_bytes: int = 8, share_read: float = 1) -> int:
    """`share_read` is of x."""
    full, pooled = math.prod(case.shape), math.prod(case.pooled_shape)
    size = case.dtype.itemsize
    sizes = {"x": round(full * size * share_read), "dx": full * size, "index": pooled * index_bytes}
    return sum(sizes.get(name, pooled * size) for name in sum(OPERANDS[function], ()))


def _peers(function: str, case: Case, device: str) -> tuple[Peer, ...]:
    is_filter = case.stride == 1 and function in ("max_pool", "min_pool", "avg_pool")
    is_basic = function in (*_MAX_FUNCTIONS, "avg_pool")
    if device == "cuda":
        in_xla = is_basic or function == "avg_pool_grad"
        applies = {_CUDNN: in_xla and "argmax" not in function, _XLA: in_xla, _CUPY: is_filter}
        candidates = [_TORCH, _TORCH_COMPILE, _CUDNN, _XLA, _CUPY]
    else:
        is_global = set(case.output_size) == {1} and function.endswith("pool")
        in_onnx = is_global or (is_basic and "grad" not in function)
        applies = {_ONNX_RUNTIME: in_onnx, _NUMPY: is_basic, _SCIPY: is_filter, _OPENCV: is_filter}
        candidates = [_TORCH, _ONNX_RUNTIME, _NUMPY, _SCIPY, _OPENCV]
    return tuple(peer for peer in candidates if applies.get(peer, True))
