"""NumPy's `flatnonzero` and `Generator.choice`."""

from __future__ import annotations

import numpy as np

from bench.arrays import Array, as_numpy, as_tensor
from bench.rows import Trial
from bench.sampling.workload import SamplingWorkload


def prepare(workload: SamplingWorkload) -> Trial:
    case, mask, generator = workload.case, as_numpy(workload.mask), np.random.default_rng(0)

    def draw(entry: Array) -> Array:
        return generator.choice(np.flatnonzero(entry), case.count, replace=False)

    def call() -> Array:
        return np.stack([draw(entry) for entry in mask]) if case.batch_dims else draw(mask)

    return Trial(call, lambda positions: workload.coordinates(as_tensor(positions)))
