"""The largest of a random key for each element, which never waits for the device."""

from __future__ import annotations

import torch

from bench.rows import Trial
from bench.sampling.workload import SamplingWorkload


def prepare(workload: SamplingWorkload) -> Trial:
    case, mask = workload.case, workload.mask

    def draw() -> torch.Tensor:
        keys = torch.rand(mask.shape, device=mask.device).mul_(mask)
        return keys.flatten(case.batch_dims).topk(case.count).indices

    return Trial(draw, workload.coordinates)
