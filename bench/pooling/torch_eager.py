"""PyTorch's own operators: a peer, and the source of the expected results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.pooling.case import Case
from bench.rows import Trial

if TYPE_CHECKING:
    from bench.pooling.workload import PoolingWorkload


def operation(function: str, case: Case) -> Callable[..., Any]:
    """PyTorch's form of a pyops function. Its gradients all take `x` first."""
    window = case.window
    dilation = [1] * case.rank
    maximum = getattr(functional, f"max_pool{case.rank}d")
    average = getattr(functional, f"avg_pool{case.rank}d")
    backward = getattr(torch.ops.aten, f"max_pool{case.rank}d_with_indices_backward").default

    def max_pool(x: Tensor) -> Any:
        return maximum(x, *window)

    def max_pool_with_argmax(x: Tensor) -> Any:
        return maximum(x, *window, return_indices=True)

    def max_pool_grad_with_argmax(x: Tensor, dy: Tensor, index: Tensor) -> Any:
        return backward(dy, x, *window, dilation, False, index)

    def max_pool_grad(x: Tensor, dy: Tensor) -> Any:
        return max_pool_grad_with_argmax(x, dy, max_pool_with_argmax(x)[1])

    def avg_pool(x: Tensor) -> Any:
        if case.rank == 3 and not x.is_cuda:
            # The CPU's avg_pool3d takes no 16-bit floats.
            return average(x.float(), *window, count_include_pad=False).to(x.dtype)
        return average(x, *window, count_include_pad=False)

    operations = (
        max_pool,
        max_pool_with_argmax,
        max_pool_grad_with_argmax,
        max_pool_grad,
        avg_pool,
    )
    return {each.__name__: each for each in operations}[function]


def arguments(workload: PoolingWorkload) -> tuple[Tensor, ...]:
    if workload.function == "max_pool_grad_with_argmax":
        return (workload.data.x, *workload.inputs)
    return workload.inputs


def prepare(workload: PoolingWorkload) -> Trial:
    run = operation(workload.function, workload.case)
    return Trial(functools.partial(run, *arguments(workload)))
