"""Global and adaptive windows, in shapes that reach each way of sharing them among GPU threads."""

import numpy as np
import pytest

from tests.support.pooling_problems import DTYPES, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.problems import Kernel
from tests.support.values import FLOATS, pick
from tests.support.windows import AdaptiveWindow, Window

pytestmark = [pytest.mark.cuda, pytest.mark.multi_tile]

_FUNCTIONS = ("max_pool", "max_pool_with_argmax", "min_pool", "min_pool_with_argmin", "avg_pool")
_ADAPTIVE_FUNCTIONS = ("adaptive_max_pool", "adaptive_max_pool_with_argmax", "adaptive_avg_pool")

# Planes, cells of each, and channels.
_WHOLE_PLANES = [
    (300, 3, 1),
    (150, 23, 1),
    (70, 49, 1),
    (37, 259, 1),
    (5, 1024, 1),
    (3, 9_001, 1),
    (2, 65_003, 1),
    (9, 131, 3),
    (1, 40_001, 3),
    (11, 67, 4),
    (3, 300, 17),
    (7, 49, 24),
    (1, 1_100, 96),
    (2, 70, 259),
    (1, 49, 1000),
    (1, 20, 4112),
]

# Input shape, output size and `channels_last`.
_UNEVEN = [
    ((700, 7), (3,), False),
    ((3, 5_003), (2_502,), False),
    ((5, 1_000), (37,), False),
    ((90, 14, 14), (5, 9), False),
    ((2, 150, 301), (47, 61), False),
    ((3, 67, 90), (3, 4), False),
    ((9, 7, 7, 7), (4, 4, 4), False),
    ((21, 40, 45), (5, 9, 10), False),
    ((2, 31, 45, 3), (16, 23), True),
    ((12, 13, 14, 17), (3, 5, 4), True),
    ((3, 20, 23, 32), (7, 6), True),
    ((4, 9, 11), (20, 13), False),
]


def _wide_kernel(*operators):
    kernels = [Kernel(operator, f"{operator}.cuda.wide", "cuda") for operator in operators]
    return pytest.mark.parametrize("kernel", kernels, ids=operators)


def _whole_planes():
    return [Pooling(shape, Window(shape[1:2]), True) for shape in _WHOLE_PLANES]


def _problems(function, poolings, dtypes, rng):
    return [
        pooling_problem(function, pooling, dtype, rng).laid_out(
            shift_elements=pick(rng, (0, 0, 1, 3))
        )
        for pooling in poolings
        for dtype in dtypes
    ]


@_wide_kernel(*_FUNCTIONS)
def test_windows_over_whole_planes(kernel):
    rng = np.random.default_rng([0, _FUNCTIONS.index(kernel.operator)])
    kernel.check_all(_problems(kernel.operator, _whole_planes(), DTYPES[kernel.operator], rng))


@_wide_kernel("avg_pool")
def test_the_address_does_not_change_the_sum_of_a_plane(kernel):
    def check(problem, backend):
        means = (problem.laid_out(shift_elements=shift).run(backend) for shift in (0, 1, 2, 7))
        assert len({mean.tobytes() for (mean,) in means}) == 1, str(problem)

    rng = np.random.default_rng(1)
    kernel.check_all(_problems("avg_pool", _whole_planes(), FLOATS, rng), check)


@_wide_kernel(*_ADAPTIVE_FUNCTIONS)
def test_uneven_windows_of_every_dtype(kernel):
    rng = np.random.default_rng([2, _ADAPTIVE_FUNCTIONS.index(kernel.operator)])
    poolings = [Pooling(shape, AdaptiveWindow(size), last) for shape, size, last in _UNEVEN]
    kernel.check_all(_problems(kernel.operator, poolings, DTYPES[kernel.operator], rng))
