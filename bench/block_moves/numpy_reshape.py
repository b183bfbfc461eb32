"""NumPy's reshape and transpose."""

from __future__ import annotations

import numpy as np

from bench.arrays import Array, as_numpy
from bench.block_moves.workload import BlockMoveWorkload, operation
from bench.rows import Trial


def _pad(x: Array, margin: int) -> Array:
    return np.pad(x, [(0, 0)] * 2 + [(margin, margin)] * 2)


def prepare(workload: BlockMoveWorkload) -> Trial:
    move, x = operation(workload.function, workload.case, np.transpose, _pad), as_numpy(workload.x)
    return Trial(lambda: np.ascontiguousarray(move(x)))
