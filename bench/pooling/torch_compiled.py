"""PyTorch's operators under `torch.compile`."""

from __future__ import annotations

import functools

from bench.compilers import torch_compile
from bench.pooling import torch_eager
from bench.pooling.workload import PoolingWorkload
from bench.rows import Trial


def prepare(workload: PoolingWorkload) -> Trial:
    compiled = torch_compile(torch_eager.operation(workload.function, workload.case))
    return Trial(functools.partial(compiled, *torch_eager.arguments(workload)))
