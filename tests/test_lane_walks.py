"""The GPU's slide, which takes overlapping windows on arrays with room for its lanes."""

import numpy as np
import pytest

from tests.support.pooling_problems import DTYPES, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.problems import every_kernel
from tests.support.values import FLOATS, pick
from tests.support.windows import Window

_FUNCTIONS = ("min_pool", "max_pool_with_argmax", "avg_pool", "lp_pool", "avg_pool_grad")
# Planes, the plane and channels, such that lanes lie along each axis in turn.
_SHAPES = (
    (70, (9, 13), 1),
    (19, (31, 47), 3),
    (17, (6, 11, 12), 1),
    (1, (150, 61), 1),
    (1, (45, 9, 21), 2),
    (1, (5, 120, 9), 1),
    (1, (5, 1_900), 1),
    (1, (14_001,), 1),
    (2, (1_100,), 3),
    (1, (13, 17), 48),
    (11, (70,), 32),
    (1, (7, 9, 8), 37),
)


def _window(rng, plane):
    while True:
        kernel = tuple(pick(rng, (3, 4, 4, 5, 6)) for _ in plane)
        stride = tuple(pick(rng, (1, 1, 1, 2, 2, 3)) for _ in plane)
        dilation = pick(rng, (1, 1, tuple(pick(rng, (1, 2, 3, 4)) for _ in plane)))
        padding = tuple(tuple(rng.integers(size, size=2).tolist()) for size in kernel)
        window = Window(kernel, stride, padding, dilation, pick(rng, (False, True)))
        if window.is_valid_for(plane):
            return window


def _problems(function, rounds):
    rng = np.random.default_rng([11, _FUNCTIONS.index(function)])
    for planes, plane, channels in _SHAPES * rounds:
        pooling = Pooling((planes, *plane, channels), _window(rng, plane), channels_last=True)
        problem = pooling_problem(function, pooling, pick(rng, DTYPES[function] + FLOATS), rng)
        yield problem.laid_out(shift_elements=pick(rng, (0, 0, 1)))


@pytest.mark.multi_tile
@every_kernel(*_FUNCTIONS, only="cuda.tiled")
def test_lanes_along_each_axis(kernel):
    kernel.check_all(list(_problems(kernel.operator, rounds=3)))


@pytest.mark.multi_tile
@every_kernel("max_pool_with_argmax", only="cuda.fortran")
def test_ties_go_to_the_first_in_row_major_order(kernel):
    kernel.check_all(list(_problems(kernel.operator, rounds=2)))
