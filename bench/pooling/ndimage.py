"""Stride-1 pooling as an `ndimage` filter: SciPy's on the CPU, CuPy's on the GPU."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from bench.arrays import as_numpy
from bench.pooling.numpy_slices import window_counts
from bench.pooling.workload import PoolingWorkload
from bench.rows import Trial


def prepare(workload: PoolingWorkload) -> Trial:
    case = workload.case
    (stored,) = workload.stored_inputs()
    library = importlib.import_module("cupy" if stored.is_cuda else "numpy")
    ndimage = importlib.import_module("cupyx.scipy.ndimage" if stored.is_cuda else "scipy.ndimage")
    x = library.from_dlpack(stored) if stored.is_cuda else as_numpy(stored)
    size = case.per_stored_axis(case.kernel, 1)
    if workload.function == "min_pool":
        return Trial(lambda: ndimage.minimum_filter(x, size, mode="nearest"), workload.from_stored)
    # A uniform filter counts padding, so the edges are scaled back up.
    edge_scale = library.asarray(case.kernel**case.rank / window_counts(case))

    def maximum() -> Any:
        # SciPy has no float16.
        source = x if stored.is_cuda else x.astype(np.float32, copy=False)
        return ndimage.maximum_filter(source, size, mode="nearest").astype(x.dtype, copy=False)

    def average() -> Any:
        y = ndimage.uniform_filter(x.astype(np.float32, copy=False), size, mode="constant")
        y *= edge_scale
        return y.astype(x.dtype, copy=False)

    return Trial(average if workload.function == "avg_pool" else maximum, workload.from_stored)
