"""Stride-1 pooling of 2-D planes as OpenCV's dilation, erosion and box filter."""

from __future__ import annotations

import cv2
import numpy as np
import torch

from bench.arrays import Array, as_numpy
from bench.pooling.numpy_slices import window_counts
from bench.pooling.workload import PoolingWorkload
from bench.rows import Trial, UnsupportedByPeerError


def prepare(workload: PoolingWorkload) -> Trial:
    case = workload.case
    if case.rank != 2 or case.channels_last:
        raise UnsupportedByPeerError("it filters 2-D planes")
    cv2.setNumThreads(torch.get_num_threads())
    x = as_numpy(workload.data.x)
    size = (case.kernel, case.kernel)
    footprint = np.ones(size, np.uint8)

    def erode() -> Array:
        planes = x.view(np.uint8).reshape(-1, *case.shape[2:])
        y = np.empty_like(planes)
        for source, target in zip(planes, y, strict=True):
            cv2.erode(source, footprint, target)
        return y.view(bool).reshape(case.shape)

    if workload.function == "min_pool":
        return Trial(erode)
    scale = 1 / window_counts(case)

    def run() -> Array:
        # Its filters take no 16-bit floats.
        planes = x.astype(np.float32, copy=False).reshape(-1, *case.shape[2:])
        y = np.empty_like(planes)
        if workload.function == "max_pool":
            for source, target in zip(planes, y, strict=True):
                cv2.dilate(source, footprint, target)
        else:
            for source, target in zip(planes, y, strict=True):
                cv2.boxFilter(source, -1, size, target, (-1, -1), False, cv2.BORDER_CONSTANT)
            y *= scale[0]
        return y.astype(x.dtype, copy=False).reshape(case.shape)

    return Trial(run)
