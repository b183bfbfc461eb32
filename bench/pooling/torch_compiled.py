"""PyTorch's operators under `torch.compile`."""

from __future__ import annotations

import functools

import torch
from torch._inductor import config

from bench.pooling import torch_eager
from bench.pooling.workload import PoolingWorkload
from bench.rows import Trial

# Several processes already compile side by side.
config.compile_threads = 1
# They share the GPU while they do, so what they autotune must not be kept.
config.autotune_local_cache = False


def prepare(workload: PoolingWorkload) -> Trial:
    # All rows share their code objects, and would soon reach the limit on recompiles.
    torch.compiler.reset()
    operation = torch_eager.operation(workload.function, workload.case)
    compiled = torch.compile(operation, fullgraph=True, dynamic=False)
    return Trial(functools.partial(compiled, *torch_eager.arguments(workload)))
