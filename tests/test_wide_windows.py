"""Global and adaptive windows, in shapes that reach each way of sharing them among GPU threads."""

import math
from dataclasses import dataclass, replace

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

# Windows that are tall enough for bands.
_TALL = [
    Pooling((1, 60, 1_201), AdaptiveWindow((5, 150))),
    Pooling((1, 40, 2_208), AdaptiveWindow((3, 211))),
    Pooling((5, 13, 17, 29), AdaptiveWindow((4, 5, 9))),
    Pooling((2, 45, 131, 3), AdaptiveWindow((4, 50)), True),
    Pooling((1, 30, 41, 24), AdaptiveWindow((3, 9)), True),
    Pooling((9, 50, 27), Window((12, 5), (11, 4), ((3, 0), (2, 2)), ceil_mode=True)),
    Pooling((1, 9, 14, 301), Window((3, 4, 3), (2, 4, 5), 1)),
    Pooling((1, 23, 9, 259), Window((11, 1), (11, 2), (5, 0)), True),
    Pooling((1, 130, 704), Window((128, 32), (127, 31), (63, 3))),
]
_TALL_IN_FORTRAN_ORDER = [
    Pooling((1, 301, 100), AdaptiveWindow((90, 9))),
    Pooling((3, 29, 17, 23), AdaptiveWindow((9, 5, 7))),
    Pooling((1, 127, 150), Window((5, 12), (4, 11), ((2, 2), (3, 0)), ceil_mode=True)),
    Pooling((2, 101, 14, 19), Window((3, 4, 3), (5, 4, 2), 1)),
]
_for_emulator_and_gpu = pytest.mark.parametrize(
    "multiprocessors", [2, pytest.param(160, marks=pytest.mark.large)]
)


@dataclass
class _Repeated:
    """An expectation, several times along the first axis."""

    one: object
    times: int

    @property
    def shape(self):
        return (self.one.shape[0] * self.times, *self.one.shape[1:])

    @property
    def dtype(self):
        return self.one.dtype

    def check(self, got):
        first = got[: self.one.shape[0]]
        self.one.check(first)
        assert got.tobytes() == first.tobytes() * self.times


def _grown(problem, least_bytes):
    (x,) = problem.inputs
    times = math.ceil(least_bytes / x.nbytes)
    expected = tuple(_Repeated(each, times) for each in problem.expected)
    return replace(problem, inputs=(np.concatenate([x] * times),), expected=expected)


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


def _tall_problems(function, poolings, multiprocessors, axis):
    """Bands take an array with 2 KiB for each multiprocessor and row of a window."""
    rng = np.random.default_rng([3, *function.encode()])
    for number, pooling in enumerate(poolings):
        if isinstance(pooling.window, AdaptiveWindow) != (function in _ADAPTIVE_FUNCTIONS):
            continue
        taps = [each.taps.shape[1] for each in pooling.window.axes(pooling.plane_shape)]
        rows = math.prod(taps) // taps[axis]
        for problem in _problems(function, [pooling], DTYPES[function][number % 2 :: 2], rng):
            yield _grown(problem, 2048 * multiprocessors * rows)


@_for_emulator_and_gpu
@_wide_kernel(*_FUNCTIONS, *_ADAPTIVE_FUNCTIONS)
def test_tall_windows_in_bands(kernel, multiprocessors):
    kernel.check_all(list(_tall_problems(kernel.operator, _TALL, multiprocessors, axis=-1)))


@_for_emulator_and_gpu
@_wide_kernel(*_FUNCTIONS)
def test_vectors_of_channels_straight_from_the_array(kernel, multiprocessors):
    """That takes 64 KiB for each multiprocessor, and rows too long for bands."""
    rng = np.random.default_rng([4, _FUNCTIONS.index(kernel.operator)])
    shape = (1, 9, 33, 64)
    poolings = [Pooling(shape, Window(size, size, 1), True) for size in [(3, 33), (9, 35)]]
    problems = _problems(kernel.operator, poolings, DTYPES[kernel.operator][::2], rng)
    kernel.check_all([_grown(each, 65_536 * multiprocessors) for each in problems])


@_for_emulator_and_gpu
@pytest.mark.parametrize("function", ["min_pool_with_argmin", "adaptive_max_pool_with_argmax"])
def test_bands_in_fortran_order(function, multiprocessors):
    problems = _tall_problems(function, _TALL_IN_FORTRAN_ORDER, multiprocessors, axis=0)
    Kernel(function, f"{function}.cuda.fortran", "cuda").check_all(list(problems))
