"""The average gradient's kernels for little overlap, which take only larger arrays."""

from dataclasses import replace

import numpy as np
import pytest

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


@pytest.mark.multi_tile
@every_kernel(*_GEOMETRIES, but="cuda.tiled")
def test_windows_that_hardly_overlap(kernel):
    rng = np.random.default_rng(13)
    problems = []
    for geometry in _GEOMETRIES[kernel.operator]:
        for dtype in (np.float32, pick(rng, FLOATS)):
            problem = pooling_problem(kernel.operator, Pooling(*geometry), dtype, rng)
            shifted = replace(problem.output_layout, shift_elements=pick(rng, (0, 1, 3)))
            problems.append(replace(problem, output_layout=shifted))
    kernel.check_all(problems)
