"""Every pooling kernel, forced in turn, against the NumPy reference."""

import functools
import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import pyops
from tests.support.backends import CPU, Layout, fortran_order
from tests.support.pooling_geometries import MULTI_TILE, random_geometry
from tests.support.pooling_problems import (
    DTYPES,
    FUNCTIONS,
    average_problem,
    gradient_problem,
    mask_problem,
    pooling_problem,
)
from tests.support.pooling_reference import Pooling
from tests.support.problems import Problem, every_kernel
from tests.support.values import BFLOAT16, FLOATS, NUMBERS, pick, values_to_sum
from tests.support.windows import AdaptiveWindow, Window


def _sometimes_misaligned(problem, rng):
    """Inputs and outputs move independently, by whole elements."""
    shifts = (0, 0, 0, 0, 1, 2, 3, 4)
    return replace(
        problem,
        input_layout=replace(problem.input_layout, shift_elements=pick(rng, shifts)),
        output_layout=replace(problem.output_layout, shift_elements=pick(rng, shifts)),
    )


# An operator's kernels are tested one after another, and share its problems.
@functools.lru_cache(maxsize=1)
def _small_problems(function):
    rng = np.random.default_rng([1, FUNCTIONS.index(function)])
    # Floats have the most specialised paths, so they come up twice as often.
    dtypes = DTYPES[function] + FLOATS
    problems = []
    # The later functions run on the traversals of the first ones.
    for number in range(1530 if FUNCTIONS.index(function) < 6 else 510):
        pooling, order = random_geometry(rng)
        problem = pooling_problem(function, pooling, dtypes[number % len(dtypes)], rng)
        problems.append(_sometimes_misaligned(problem.laid_out(order=order), rng))
    return problems


@functools.lru_cache(maxsize=1)
def _multi_tile_problems(function):
    rng = np.random.default_rng([2, FUNCTIONS.index(function)])
    usual, dtypes = (np.float32, np.float16, np.float32, BFLOAT16), DTYPES[function]
    problems = []
    for number, geometry in enumerate(MULTI_TILE.values()):
        pooling = Pooling(*geometry)
        aligned = pooling_problem(function, pooling, usual[number % len(usual)], rng)
        other = pooling_problem(function, pooling, dtypes[number % len(dtypes)], rng)
        problems.append(replace(aligned, input_layout=Layout(guard_bytes=0)))
        problems.append(_sometimes_misaligned(other, rng))
    return problems


@every_kernel(*FUNCTIONS)
def test_random_small_problems(kernel):
    kernel.check_all(_small_problems(kernel.operator))


@pytest.mark.multi_tile
@every_kernel(*FUNCTIONS)
def test_problems_of_many_tiles(kernel):
    kernel.check_all(_multi_tile_problems(kernel.operator))


# Input shape, output size and `channels_last`. Some have more windows than cells.
_ADAPTIVE = [
    ((40, 65, 65), (6, 6), False),
    ((300, 17, 17), (7, 7), False),
    ((2, 65, 65, 24), (6, 6), True),
    ((301, 403, 3), (224, 224), True),
    ((2, 50, 70), (173, 211), False),
    ((11, 90, 53), (4, 131, 20), False),
    ((100_003,), (30_011,), False),
    ((2, 9_001), (7,), False),
    ((300_007,), (140_009,), False),
    ((9, 101, 103), (71, 60), False),
    ((30, 33, 47), (17, 24), False),
    ((3, 9, 13, 14, 8), (5, 7, 7), True),
    ((5, 16, 18, 32), (15, 15, 15), False),
]


@pytest.mark.multi_tile
@every_kernel(
    *(name for name in FUNCTIONS if name.startswith("adaptive")), but="grad_with_argmax.cuda.tiled"
)
def test_uneven_adaptive_windows_over_many_tiles(kernel):
    rng = np.random.default_rng(10)
    kernel.check_all(
        [
            pooling_problem(kernel.operator, Pooling(shape, AdaptiveWindow(size), last), dtype, rng)
            for shape, size, last in _ADAPTIVE
            for dtype in (np.float32, np.float16)
        ]
    )


@pytest.mark.parametrize("function", FUNCTIONS)
def test_axes_that_no_window_spans(backend, function):
    rng = np.random.default_rng([12, FUNCTIONS.index(function)])
    for *spans, order in itertools.product(*[(False, True)] * 3, (None, fortran_order(5))):
        usual = pick(rng, ((2, 2, 0), (3, 1, 1), (3, 2, 1)))
        window = Window(*zip(*(usual if each else (1, 1, 0) for each in spans), strict=True))
        pooling = Pooling((3, 6, 7, 8, 9), window, pick(rng, (False, True)))
        problem = pooling_problem(function, pooling, pick(rng, DTYPES[function]), rng)
        problem.laid_out(order=order).run(backend)


def _stray_index_problem(pooling, dtype, share, rng):
    index = pooling.argmax(rng.random(pooling.input_shape))
    strays = rng.choice(index.size, max(int(share * index.size), 1), replace=False)
    index.flat[strays] = rng.integers(pooling.plane_size, size=len(strays))
    dy = values_to_sum(rng, pooling.output_shape, np.dtype(dtype))
    return gradient_problem(pooling, dy, index.astype(pick(rng, (np.int64, np.int32))))


@every_kernel("max_pool_grad_with_argmax")
def test_indices_outside_their_windows_are_honoured(kernel):
    rng = np.random.default_rng(3)
    problems = []
    for dtype in NUMBERS * 4:
        for share in (0, 0.1, 1):
            pooling, order = random_geometry(rng)
            problems.append(_stray_index_problem(pooling, dtype, share, rng).laid_out(order=order))
    kernel.check_all(problems)


@pytest.mark.multi_tile
@every_kernel("max_pool_grad_with_argmax")
@pytest.mark.large
def test_one_index_that_points_into_another_tile_is_honoured(kernel):
    rng = np.random.default_rng(4)
    names = ("large 3/2 planes", "large 2/2 planes", "3/1 volumes", "3/2 with 64 channels")
    kernel.check_all(
        [
            _stray_index_problem(Pooling(*MULTI_TILE[name]), dtype, 0, rng)
            for name, dtype in zip(names, (np.float32, np.int32, np.float16, BFLOAT16), strict=True)
        ]
    )


_OVERLAPPING = [
    ((3, 12, 32), Window((3, 3), 2, 1), False),
    ((3, 12, 32), Window((2, 2), 1), False),
    ((2, 11, 13), Window((5, 5), 1, 2), False),
    ((5, 6, 7, 8), Window((3, 3, 3), 1, 1), True),
    ((9, 10, 16), Window((3, 3), 2, 1), True),
]


@every_kernel("max_pool_grad_with_argmax")
def test_a_whole_plane_may_point_at_one_element(kernel):
    rng = np.random.default_rng(5)
    problems = []
    for geometry in _OVERLAPPING:
        pooling = Pooling(*geometry)
        for dtype in (np.dtype(np.int8), np.dtype(np.float16), np.dtype(np.float32)):
            dy = values_to_sum(rng, pooling.output_shape, dtype)
            index = np.full(pooling.output_shape, pooling.plane_size - 1)
            problems.append(gradient_problem(pooling, dy, index))
    kernel.check_all(problems)


@every_kernel("avg_pool")
def test_averages_near_the_largest_value_stay_finite(kernel):
    rng = np.random.default_rng(6)
    problems = []
    for geometry in [*_OVERLAPPING, ((3, 12, 32), Window((2, 2)), False)]:
        pooling = Pooling(*geometry)
        for dtype in (np.float16, BFLOAT16, np.float32):
            largest = float(ml_dtypes.finfo(dtype).max)
            for low, high in ((0.6, 1), (-1, 1), (-1, -1), (1, 1)):
                x = (rng.uniform(low, high, pooling.input_shape) * largest).astype(dtype)
                problems.append(average_problem(pooling, x))
    kernel.check_all(problems)


@every_kernel("avg_pool")
def test_averages_of_tiny_values_keep_their_precision(kernel):
    """Scaling before the sum avoids overflow, but would lose these."""
    rng = np.random.default_rng(7)
    problems = []
    for geometry in _OVERLAPPING:
        pooling = Pooling(*geometry)
        for dtype in FLOATS:
            smallest = float(ml_dtypes.finfo(dtype).smallest_normal)
            x = (rng.uniform(1, 2, pooling.input_shape) * smallest).astype(dtype)
            problems.append(average_problem(pooling, x))
    kernel.check_all(problems)


_LONG_WINDOWS = [
    ((2, 37, 100), Window((9, 33), 1, "same"), False),
    ((3, 5, 64), Window((2, 34), 1, "valid"), False),
    ((45, 77), Window((21, 5), 1, ((20, 3), (0, 4))), False),
    ((2, 301), Window((120,), 1, ((100, 119),)), False),
    ((6, 7, 40), Window((4, 3, 8), 1, "same_lower"), False),
    ((30, 17), Window((40, 1), 1, "same"), False),
    ((25, 28, 4), Window((12, 20), 1, "same"), True),
    ((3, 20, 70), Window((9, 11), 1, "same"), False),
    ((2, 290), Window((21,), 1, "valid"), False),
    ((9, 30, 3), Window((8, 10), 1, 4), True),
]


@every_kernel("max_pool", "min_pool", "avg_pool")
def test_long_windows_with_stride_one(kernel):
    rng = np.random.default_rng(8)
    problems = []
    for geometry in _LONG_WINDOWS:
        pooling = Pooling(*geometry)
        for dtype in DTYPES[kernel.operator]:
            problem = pooling_problem(kernel.operator, pooling, dtype, rng)
            problems.append(_sometimes_misaligned(problem, rng))
        for _ in range(0 if kernel.operator == "avg_pool" else 4):
            problems.append(_sometimes_misaligned(mask_problem(kernel.operator, pooling, rng), rng))
    kernel.check_all(problems)


@every_kernel(
    "min_pool", "avg_pool", "lp_pool", "lp_pool_grad", only=("avx512", "avx2", "baseline")
)
def test_global_windows_of_a_few_vectors_to_a_thousand(kernel):
    rng = np.random.default_rng(12)
    kernel.check_all(
        [
            pooling_problem(kernel.operator, Pooling((planes, cells), Window((cells,))), dtype, rng)
            for planes, cells in ((131, 49), (70, 207), (3, 256), (2, 1_001), (1, 4_095))
            for dtype in DTYPES[kernel.operator]
        ]
    )


@pytest.mark.parametrize(
    "function", ["max_pool", "avg_pool", "avg_pool_grad", "lp_pool_grad", "max_pool_grad"]
)
def test_windows_too_large_for_a_cpu_tile_get_a_tuned_kernel(function):
    """Dilation makes them span that much with few taps."""
    rng = np.random.default_rng(11)
    for geometry in (
        ((2, 500, 520), Window((3, 3), 1, dilation=120), False),
        ((2, 40, 42, 44), Window((2, 3, 2), 1, 8, dilation=16), False),
    ):
        for dtype in (np.float32, BFLOAT16):
            problem = pooling_problem(function, Pooling(*geometry), dtype, rng)
            problem.run(CPU)
            plan = pyops.Operator(function, **problem.keywords).plan(*problem.inputs)
            assert not plan.kernel.endswith("reference")


@every_kernel("lp_pool")
def test_norms_whose_powers_leave_the_range_of_float64(kernel):
    rng = np.random.default_rng(8)
    problems = []
    for geometry in _OVERLAPPING:
        pooling = Pooling(*geometry)
        for dtype, p, digits in (
            (np.float64, 2, 300),
            (np.float32, 2, 37),
            (np.float64, 3, 300),
            (np.float32, 6, 37),
            (np.float32, 20, 37),
            (np.float32, 20, 3),
        ):
            for low, high in ((-1, -0.9), (-1, 1), (0.9, 0.98)):
                x = (10 ** (rng.uniform(low, high, pooling.input_shape) * digits)).astype(dtype)
                keywords = {**pooling.keywords(), "p": p}
                problems.append(Problem("lp_pool", (x,), keywords, (pooling.lp_norm(x, p),)))
    kernel.check_all(problems)


@every_kernel("lp_pool")
def test_norms_of_the_largest_and_the_smallest_number(kernel):
    problems = []
    for window in (Window((2, 2)), Window((5, 5), 1, 2)):
        pooling = Pooling((9, 12, 14), window, False)
        for dtype in FLOATS:
            limits = ml_dtypes.finfo(dtype)
            x = np.zeros(pooling.input_shape, dtype)
            x[:, 1, 1], x[:, 10, 11] = limits.max, limits.smallest_subnormal
            for p in (2, 1.5):
                keywords = {**pooling.keywords(), "p": p}
                problems.append(Problem("lp_pool", (x,), keywords, (pooling.lp_norm(x, p),)))
    kernel.check_all(problems)


@pytest.mark.multi_tile
@every_kernel("avg_pool")
def test_integer_averages_are_exact_as_their_sums_outgrow_each_float(kernel):
    rng = np.random.default_rng(9)
    problems = []
    for dtype, taps in (
        (np.int8, 48),
        (np.uint16, 48),
        (np.int16, 48),
        (np.int32, 6),
        (np.uint32, 50),
        (np.int8, 2**8),
        (np.uint8, 2**8),
        (np.uint8, 2**14),
        (np.uint16, 2**6),
        (np.uint32, 2**19),
        (np.int32, 2**19),
    ):
        for length in (taps - 1, taps, 4 * taps + 1):
            # Means as near to a tie as they can be, from either side.
            x = np.full((2, length), np.iinfo(dtype).max - 1, dtype)
            x[0, : length // 2] += 1
            x[1, : length // 2] -= 1
            x = np.tile(rng.permuted(x, axis=1), 2 if length < 2**10 else 1)
            # Windows that overlap have the same means, and reach other kernels.
            for stride in (length, length // 3) if length < 2**10 else (length,):
                pooling = Pooling(x.shape, Window((length,), stride), False)
                problems.append(average_problem(pooling, x))
            # So do dilated ones.
            if length < 2**10:
                doubled = np.repeat(x, 2, axis=1)
                window = Window((length,), length, dilation=2)
                problems.append(average_problem(Pooling(doubled.shape, window, False), doubled))
    kernel.check_all(problems)
