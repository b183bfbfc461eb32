"""The max gradients and unpooling, on the shapes and indices that pick their GPU tilings."""

import itertools

import numpy as np
import pytest

from tests.support.expectations import SameBits
from tests.support.pooling_problems import gradient_problem, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.problems import Problem, every_kernel
from tests.support.values import BFLOAT16, values_to_sum
from tests.support.windows import Window

# Input shape, padding and `channels_last`. Slices are whole, or cut along each of their axes.
_SLICED = [
    ((70, 9, 13), 0, False),
    ((2, 7, 2_001), ((0, 1), (1, 0)), False),
    ((2, 11, 70, 41), 1, True),
    ((9, 5, 6, 7), ((1, 0), (0, 1), (0, 0)), False),
    ((1, 5, 1, 9), 1, False),
    ((6, 70, 131), 0, False),
    ((4, 21, 30, 11), 1, True),
]


@pytest.mark.multi_tile
@every_kernel("max_pool_grad", but="cuda.reference")
def test_windows_of_three_with_stride_one(kernel):
    rng = np.random.default_rng(0)
    problems = []
    for number, (shape, padding, last) in enumerate(_SLICED):
        window = Window((3,) * (2 if number < 3 else 3), 1, padding)
        for dtype in (np.float32, np.float16, BFLOAT16, np.int8, np.uint16):
            problems.append(
                pooling_problem("max_pool_grad", Pooling(shape, window, last), dtype, rng)
            )
    kernel.check_all(problems)


def _problem_of_index(function, pooling, index, dtype, rng):
    shape = pooling.input_shape if function == "max_unpool_grad" else pooling.output_shape
    values = values_to_sum(rng, shape, np.dtype(dtype))
    if function == "max_unpool_grad":
        expected = SameBits(pooling.unpool_gradient(values, index))
        return Problem(function, (values, index), pooling.keywords(), (expected,))
    if function == "max_unpool":
        keywords = {**pooling.keywords(), "input_shape": pooling.input_shape}
        return Problem(
            function, (values, index), keywords, (SameBits(pooling.unpool(values, index)),)
        )
    return gradient_problem(pooling, values, index)


@pytest.mark.multi_tile
@every_kernel(
    "max_pool_grad_with_argmax",
    "max_unpool",
    "max_unpool_grad",
    but=("fortran", *(f"unpool_grad.cpu.{level}" for level in ("avx512", "avx2", "baseline"))),
)
def test_windows_whose_taps_are_disjoint_may_name_one_cell(kernel):
    """In planes that fit in one tile, and in planes that don't."""
    rng = np.random.default_rng(1)
    problems = []
    for shape in ((3, 20, 24), (1, 20_000)):
        for dilation in (1, 3):
            pooling = Pooling(shape, Window((2,), 2, 0, dilation), False)
            index = pooling.argmax(rng.random(shape))
            # A tap of the second window, which lies between those of the first if they are dilated.
            index[..., :2] = 2
            problems += [
                _problem_of_index(kernel.operator, pooling, index, dtype, rng)
                for dtype in (np.float16, np.float32, np.int16)
            ]
    kernel.check_all(problems)


def _index_with_strays(pooling, strays, rng):
    """Some of them name the cell of another window."""
    index = pooling.argmax(rng.random(pooling.input_shape))
    chosen = rng.choice(index.size, strays)
    index.flat[chosen] = rng.integers(pooling.plane_size, size=strays)
    index.flat[chosen[::2]] = index.take(chosen[::2] - 2 * index.shape[-1], mode="wrap")
    return index


def _check_with_and_without_strays(kernel, geometries, seed):
    rng = np.random.default_rng(seed)
    dtypes = itertools.cycle((np.float16, np.float32, np.uint8, np.float64, np.int32, BFLOAT16))
    problems = []
    for geometry in geometries:
        pooling = Pooling(*geometry)
        problems += [pooling_problem(kernel.operator, pooling, next(dtypes), rng) for _ in range(3)]
        for strays in (0, 9):
            index = _index_with_strays(pooling, strays, rng)
            problems.append(_problem_of_index(kernel.operator, pooling, index, next(dtypes), rng))
    kernel.check_all(problems)


# Input shape, window and `channels_last`. Windows are far apart, yet share their edges.
_SPARSE = [
    ((2, 230, 251), Window((7, 7), 6, 2), False),
    ((23, 31, 33), Window((9, 11), (8, 9)), False),
    ((2, 41, 43, 37), Window((8, 8), 6), True),
    ((1, 37, 41, 45), Window((5, 5, 5), 4, 1), False),
    ((3, 90, 95), Window((3, 4), (6, 9), 0, 3), False),
    ((2, 60_001), Window((70,), 45), False),
    ((1, 400_003), Window((12,), 10), False),
]


# These leave sparse windows to the kernel that reads x in place.
_COLLECTING = tuple(f"unpool_grad.cpu.{level}" for level in ("avx512", "avx2", "baseline"))


@pytest.mark.multi_tile
@every_kernel(
    "max_pool_grad_with_argmax", "max_unpool", "max_unpool_grad", but=("reference", *_COLLECTING)
)
def test_sparse_windows_that_overlap(kernel):
    _check_with_and_without_strays(kernel, _SPARSE, 2)


# So many windows share a cell that a tile of x would be mostly halo.
_DEEP = [
    ((1, 24, 27, 30), Window((7, 7, 7), 1, 3), False),
    ((1, 14, 15, 16, 33), Window((9, 9, 9), 1, 1), True),
    ((2, 33, 35, 38), Window((5, 5, 5), 2, 4, 2), False),
    ((1, 13, 14, 15, 19), Window((5, 4, 5), 1, 1), True),
]


@pytest.mark.multi_tile
@every_kernel("max_unpool_grad", but=("reference", "cpu.fortran"))
def test_the_last_of_hundreds_of_writers_gets_the_gradient(kernel):
    _check_with_and_without_strays(kernel, _DEEP, 3)
