"""Random positions, kept where the mask is true. Unlike pyops, it may repeat a pick."""

from __future__ import annotations

import numpy as np

from bench.arrays import Array, as_numpy
from bench.rows import Trial
from bench.sampling.workload import SamplingWorkload

# Enough spare candidates that one round nearly always suffices.
_SURPLUS = 1.1


def prepare(workload: SamplingWorkload) -> Trial:
    case, mask, generator = workload.case, as_numpy(workload.mask), np.random.default_rng(0)
    flat, candidates = mask.reshape(-1), int(case.count / case.true_share * _SURPLUS)

    def draw() -> Array:
        kept = np.empty(0, np.int64)
        while len(kept) < case.count:
            positions = generator.integers(flat.size, size=candidates)
            kept = np.concatenate([kept, positions[flat[positions]]])
        return np.stack(np.unravel_index(kept[: case.count], mask.shape), -1)

    return Trial(draw)
