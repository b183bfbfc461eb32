"""PyTorch's `nonzero` and `randperm`, which list every true position."""

from __future__ import annotations

import torch

from bench.rows import Trial
from bench.sampling.workload import SamplingWorkload


def prepare(workload: SamplingWorkload) -> Trial:
    case, mask = workload.case, workload.mask

    def draw(entry: torch.Tensor) -> torch.Tensor:
        positions = entry.nonzero()
        return positions[torch.randperm(len(positions), device=entry.device)[: case.count]]

    if case.batch_dims:
        return Trial(lambda: torch.stack([draw(entry) for entry in mask]))
    return Trial(lambda: draw(mask))
