"""PyTorch's reshape and permute."""

from __future__ import annotations

import functools

from bench.block_moves.workload import BlockMoveWorkload, torch_operation
from bench.rows import Trial


def prepare(workload: BlockMoveWorkload) -> Trial:
    return Trial(functools.partial(torch_operation(workload.function, workload.case), workload.x))
