"""PyTorch's reshape and permute under `torch.compile`."""

from __future__ import annotations

import functools

from bench.block_moves.workload import BlockMoveWorkload, torch_operation
from bench.compilers import torch_compile
from bench.rows import Trial


def prepare(workload: BlockMoveWorkload) -> Trial:
    compiled = torch_compile(torch_operation(workload.function, workload.case))
    return Trial(functools.partial(compiled, workload.x))
