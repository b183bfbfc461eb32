"""PyTorch's reshape and permute."""

from __future__ import annotations

import functools

import torch

from bench.block_moves.workload import BlockMoveWorkload, torch_operation
from bench.rows import Trial


def prepare(workload: BlockMoveWorkload) -> Trial:
    move, x = torch_operation(workload.function, workload.case), workload.x
    # Where every element stays in place PyTorch gives a view, and no result of its own.
    outline = torch.empty_strided(x.shape, x.stride(), device="meta")
    if move(outline)._base is outline:
        return Trial(lambda: move(x).clone())
    return Trial(functools.partial(move, x))
