"""The average gradient's kernels that take only larger arrays."""

from dataclasses import replace

import numpy as np
import pytest

import pyops
from tests.support.pooling_problems import pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.problems import every_kernel
from tests.support.values import FLOATS, pick
from tests.support.windows import AdaptiveWindow, Window

# Input shape, windows and `channels_last`.
_GEOMETRIES = {
    "avg_pool_grad": [
        ((4, 301, 259), Window((2, 3), (5, 4), (0, 1)), False),
        ((4, 190, 131, 3), Window((3, 4), 2, ((2, 1), (3, 0)), ceil_mode=True), True),
        ((6, 37, 41, 30), Window((4, 3, 2), (4, 4, 2), (2, 1, 0)), False),
        ((801, 7, 7, 7), Window((3, 3, 3), 2, 1), False),
        ((2_003, 11, 13), Window((2, 3), 3, (0, 1)), False),
        ((10, 9_001, 3), Window((3,), 4, 1), True),
        ((4, 70_001), Window((4,), 2, 3), False),
    ],
    "adaptive_avg_pool_grad": [
        ((661, 403), AdaptiveWindow((300, 31)), False),
        ((47, 45, 33, 4), AdaptiveWindow((7, 44, 10)), True),
        ((777, 7, 7, 7), AdaptiveWindow((4, 4, 6)), False),
        ((6, 50_021), AdaptiveWindow((37_003,)), False),
        ((40_011, 7), AdaptiveWindow((1_201,)), True),
        ((2_003, 11, 13), AdaptiveWindow((4, 6)), False),
        ((901, 101, 3), AdaptiveWindow((30,)), True),
        ((9, 7, 9, 3), AdaptiveWindow((1, 1)), True),
    ],
}

_RING_GEOMETRIES = {
    "rows that join in shared memory": ((41, 83, 79), Window((3, 3), 1, 1), False),
    "a deep ring": ((3, 301, 297), Window((7, 6), 1, ((6, 2), (0, 4))), False),
    "classes of rows": ((2, 211, 213, 3), Window((3, 3), (2, 1), 2, (3, 2)), True),
    "classes without windows": ((1, 523, 511), Window((3, 2), (2, 3), 1, (4, 2)), False),
    "skipped rows": ((1, 401, 667), Window((2, 3), 2, 1, 2, ceil_mode=True), False),
    "taps along two axes": ((1, 61, 67, 71), Window((3, 3, 3), (1, 2, 1), 1), False),
    "short lines": ((9_001, 31), Window((5,), 1, 2), False),
    "vectors of channels": ((2, 59, 61, 40), Window((4, 3), 1, 1), True),
}


def _shifted_problem(operator, geometry, dtype, rng):
    problem = pooling_problem(operator, Pooling(*geometry), dtype, rng)
    shifted = replace(problem.output_layout, shift_elements=pick(rng, (0, 1, 3)))
    return replace(problem, output_layout=shifted)


@pytest.mark.multi_tile
@every_kernel(*_GEOMETRIES, but="cuda.tiled")
def test_windows_that_hardly_overlap(kernel):
    rng = np.random.default_rng(13)
    problems = [
        _shifted_problem(kernel.operator, geometry, dtype, rng)
        for geometry in _GEOMETRIES[kernel.operator]
        for dtype in (np.float32, pick(rng, FLOATS))
    ]
    kernel.check_all(problems)


@pytest.mark.multi_tile
@every_kernel("avg_pool_grad", only=("cuda.tiled", "cuda.wide"))
def test_overlapping_and_dilated_windows(kernel):
    rng = np.random.default_rng(14)
    problems = [
        _shifted_problem(kernel.operator, geometry, dtype, rng)
        for geometry in _RING_GEOMETRIES.values()
        for dtype in (np.float32, pick(rng, FLOATS))
    ]
    kernel.check_all(problems)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shares_of_the_greatest_floats_stay_finite(backend, dtype):
    shape = (1, 4, 256, 301)
    pooling = Pooling(shape, Window((5, 3), (5, 1), (0, 1)), False)
    dy = np.full(pooling.output_shape, np.finfo(dtype).max / 1.1, dtype)
    keywords = {**pooling.keywords(), "input_shape": shape}
    dx = backend.get(pyops.avg_pool_grad(backend.put(dy), **keywords))
    expected = pyops.avg_pool_grad(np.ones_like(dy), **keywords) * dy.max()
    np.testing.assert_allclose(dx, expected, rtol=1e-6)
