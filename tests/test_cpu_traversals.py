"""The shapes, indices and values that pick the CPU's less usual ways."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import pyops
from tests.support.expectations import SameBits
from tests.support.pooling_problems import (
    DTYPES,
    average_problem,
    gradient_problem,
    pooling_problem,
)
from tests.support.pooling_reference import Pooling
from tests.support.problems import Problem, every_kernel
from tests.support.values import BFLOAT16, FLOATS, values_to_sum
from tests.support.windows import AdaptiveWindow, Window

_LEVELS = ("avx512", "avx2", "baseline")


def _of_every(function, geometries, dtypes, seed):
    rng = np.random.default_rng(seed)
    return [
        pooling_problem(function, Pooling(*geometry), dtype, rng)
        for geometry in geometries
        for dtype in dtypes
    ]


# Input shape, window and `channels_last`.
_BANDED = [
    ((2, 301, 170), Window((3, 3), 2, 1), False),
    ((1, 50_003), Window((3,), 3, 1), False),
    ((1, 700, 90), Window((3, 2), (5, 2), ((4, 4), (0, 0)), 2), False),
    ((1, 9, 40, 120), Window((2, 5, 5), (2, 5, 5)), False),
    # The marks of a band go a few channels at a time.
    ((8, 40, 2_100), Window((4, 8), (4, 8)), True),
    # A window is several bands long.
    ((1, 400, 390), Window((200, 130), (200, 130)), False),
    # Stamps run out, and threads share the channels of a few pixels.
    ((600, 4, 6), Window((3, 3), 2, 1), False),
    ((7, 9_000), Window((2,)), True),
]


@every_kernel("max_unpool_grad", "take_at_index", only="scalar")
def test_reading_in_bands(kernel):
    kernel.check_all(_of_every(kernel.operator, _BANDED, (np.uint8, np.float16, np.float32), 0))


@every_kernel("max_unpool_grad", only=("scalar", *_LEVELS))
def test_a_band_with_too_many_cells_to_mark(kernel):
    geometries = [((1, 30, 90, 91), Window((3, 3, 3), 2), False)]
    kernel.check_all(_of_every(kernel.operator, geometries, (np.int8, np.float16, np.float32), 7))


@every_kernel("max_pool_grad_with_argmax", "max_unpool", only="baseline")
def test_scattering_in_bands(kernel):
    kernel.check_all(_of_every(kernel.operator, _BANDED, (np.int8, np.float16, np.float32), 1))


@every_kernel("max_pool_grad_with_argmax", only="baseline")
def test_sparse_halves_that_meet_are_rounded_once(kernel):
    """In 16 bits, each 1 would be lost. The second element's sum passes through zero."""
    pooling = Pooling((1, 700), Window((100,), 80), False)
    index = np.array([[90] * 3 + [400] * 5])
    problems = []
    for dtype, large in ((np.float16, 2048), (BFLOAT16, 256)):
        dy = np.array([[large, 1, 1, 3, -3, large, 1, 1]]).astype(dtype)
        dx = np.zeros(pooling.input_shape, dtype)
        dx[0, [90, 400]] = large + 2
        problem = gradient_problem(pooling, dy, index)
        problems.append(
            Problem(problem.function, problem.inputs, problem.keywords, (SameBits(dx),))
        )
    kernel.check_all(problems)


@every_kernel("adaptive_max_pool_grad_with_argmax", only=("baseline", "cpu.fortran"))
def test_sparse_windows_over_many_channels(kernel):
    last = not kernel.name.endswith("fortran")
    geometries = [
        (((*plane, channels) if last else (channels, *plane)), AdaptiveWindow(size), last)
        for plane, size, channels in (((9, 15), (1, 2), 2_500), ((61, 47), (5, 3), 19))
    ]
    kernel.check_all(_of_every(kernel.operator, geometries, (np.int8, BFLOAT16, np.float32), 9))


@every_kernel("adaptive_avg_pool_grad", only="baseline")
def test_an_adaptive_axis_too_long_for_tables(kernel):
    geometries = [((2, 140_003), AdaptiveWindow((size,)), False) for size in (5_001, 99_991)]
    kernel.check_all(_of_every(kernel.operator, geometries, FLOATS, 10))


@pytest.mark.usefixtures("restore_thread_count")
def test_tiles_and_bands_scatter_the_same_bits():
    """One thread takes tiles at this size, and two take bands."""
    rng = np.random.default_rng(2)
    x = rng.random((20, 256, 256), np.float32)
    window = {"kernel_size": (3, 3), "stride": 1}
    _, index = pyops.max_pool_with_argmax(x, **window)
    dy = values_to_sum(rng, index.shape, x.dtype)
    results = []
    for threads in (1, 2):
        pyops.set_num_threads(threads)
        results.append(pyops.max_pool_grad_with_argmax(dy, index, x.shape, **window))
    SameBits(results[0]).check(results[1])


_MATCHED = [
    ((2, 9, 27, 64), Window((3, 3), 2, 1), True),
    ((7, 13, 128), Window((2, 2), 1, ((1, 0), (0, 1)), 2), True),
    ((5, 6, 14, 64), Window((2, 2, 2), (1, 2, 1), ((1, 0), (0, 0), (0, 1))), True),
    ((40, 31, 600), Window((2, 2), (2, 1)), True),
    ((3, 200, 64), Window((3,), 2, 1), True),
]


@every_kernel(
    "max_pool_grad_with_argmax", "max_pool_grad", "max_unpool", only=(*_LEVELS, "cpu.fortran")
)
def test_taps_that_are_matched_in_many_channels(kernel):
    dtypes = (np.int8, np.uint16, np.float16, BFLOAT16, np.float32)
    geometries = _MATCHED
    if kernel.name.endswith("fortran"):
        geometries = [((64, 26, 25), Window((2, 2), 2, 1), False)] * 3
    kernel.check_all(_of_every(kernel.operator, geometries, dtypes, 3))


@every_kernel("max_pool_grad_with_argmax", only=_LEVELS)
def test_compact_taps_at_the_limits_of_16_bits(kernel):
    """Those of another tile must not wrap into this one, and every tap must divide exactly."""
    geometries = [
        ((1, 200_000), Window((3,), 701, 0, 16_383)),
        ((1, 200_000), Window((3,), 701, 0, 32_768)),
        ((1, 150_000), Window((32_768,), 9_001)),
        ((1, 150_000), Window((65_536,), 9_001)),
        ((1, 300, 290), Window((255, 257), 3)),
        ((1, 30, 40, 300), Window((7, 31, 299), 1)),
        ((1, 9, 140, 150), Window((3, 3, 3), (1, 5, 5), 1)),
        ((2, 9, 600), Window((1, 256), 1)),
        ((2, 9, 600), Window((2, 127), 1)),
    ]
    rng = np.random.default_rng(18)
    problems = []
    for geometry, dtype in itertools.product(geometries, (np.uint8, np.float32)):
        pooling = Pooling(*geometry, False)
        count = pooling.window.tap_count
        taps = rng.integers(count, size=pooling.output_shape)
        if pooling.window.padding:
            taps[:] = count // 2
        dy = rng.integers(1, 9, pooling.output_shape).astype(dtype)
        problem = gradient_problem(pooling, dy, pooling.positions_from_compact(taps))
        inputs = (dy, taps.astype(np.uint8 if count <= 256 else np.uint16))
        problems.append(
            replace(problem, inputs=inputs, keywords={**problem.keywords, "compact": True})
        )
    kernel.check_all(problems)


@every_kernel("max_unpool", "max_unpool_grad", only="cpu.fortran")
def test_overlapping_windows_unpool_down_their_columns(kernel):
    geometries = [
        ((3, 3, 9, 11), Window((3, 3), 1, 1), False),
        ((2, 17, 70, 90), Window((3, 4), 2, 1), False),
        ((30, 20, 12, 7), Window((2, 3), (1, 2), 1, 2), False),
    ]
    kernel.check_all(_of_every(kernel.operator, geometries * 2, (np.uint8, np.float32), 8))


@every_kernel("adaptive_max_pool_with_argmax", only=_LEVELS)
def test_positions_in_whole_planes(kernel):
    planes = ((131, 10, 10), (70, 3, 5, 17), (3, 256), (2, 4_095))
    geometries = [(shape, AdaptiveWindow((1,) * (len(shape) - 1)), False) for shape in planes]
    kernel.check_all(_of_every(kernel.operator, geometries, DTYPES[kernel.operator], 4))


_LONG_ROWS = [(3, 70_001, 1), (2, 20_011, 3), (2, 2_503, 24), (2, 301, 200)]


@every_kernel("max_pool_with_argmax", only=_LEVELS)
def test_the_first_of_two_maxima_anywhere_in_a_long_row(kernel):
    rng = np.random.default_rng(16)
    problems = []
    for shape, dtype in itertools.product(_LONG_ROWS, (np.uint8, np.float16, np.float32, np.int64)):
        x = np.zeros(shape, dtype)
        peaks = rng.integers(shape[1], size=(shape[0], 2, shape[2]))
        np.put_along_axis(x, peaks, 1, axis=1)
        index = peaks.min(axis=1, keepdims=True)
        keywords = Pooling(shape, Window((shape[1],)), True).keywords()
        expected = (SameBits(np.ones(index.shape, dtype)), SameBits(index))
        problems.append(Problem(kernel.operator, (x,), keywords, expected))
    kernel.check_all(problems)


@every_kernel("avg_pool", only=_LEVELS)
def test_long_rows_whose_partial_sums_overflow_here_and_there(kernel):
    rng = np.random.default_rng(17)
    problems = []
    for shape, dtype in itertools.product(_LONG_ROWS, (np.float32, BFLOAT16)):
        x = rng.uniform(1, 2, shape)
        x[0, 100:290] *= 2.0**126
        problems.append(average_problem(Pooling(shape, Window((shape[1],)), True), x.astype(dtype)))
    kernel.check_all(problems)


@every_kernel("adaptive_avg_pool", "adaptive_avg_pool_grad", "adaptive_max_pool", only=_LEVELS)
def test_global_windows_over_thousands_of_channels(kernel):
    geometries = [((2, 3, 5, 4_500), AdaptiveWindow((1, 1)), True)]
    kernel.check_all(_of_every(kernel.operator, geometries, FLOATS, 5))


@every_kernel("adaptive_avg_pool_grad", only=_LEVELS)
def test_pixels_of_every_width_repeat(kernel):
    geometries = [
        ((3, cells, channels), AdaptiveWindow((1,)), True)
        for channels in (1, 2, 3, 4, 7, 13, 17, 32, 75)
        for cells in (1, 5, 49, 131, 1_000)
    ]
    kernel.check_all(_of_every(kernel.operator, geometries, (BFLOAT16, np.float32), 12))


@pytest.mark.large
@pytest.mark.parametrize("shape", [(344_001, 49, 1), (115_001, 49, 3), (3, 333_337, 17)])
def test_pixels_repeat_past_the_caches(shape):
    dy = np.random.default_rng(13).integers(1, 1_000, (shape[0], 1, shape[2])).astype(np.float32)
    dx = pyops.adaptive_avg_pool_grad(dy, shape, (1,), channels_last=True)
    assert (dx == dx[:, :1]).all()
    np.testing.assert_allclose(dx[:, :1], dy / shape[1], rtol=1e-6)


@every_kernel("avg_pool_grad", "lp_pool_grad", only=_LEVELS)
def test_gradients_with_many_windows_over_a_cell(kernel):
    geometries = [
        ((2, 25, 75), Window((9, 12), 1, 3), False),
        ((19, 11, 20), Window((10, 8), 1, 2), True),
    ]
    kernel.check_all(_of_every(kernel.operator, geometries, (np.float32, BFLOAT16), 6))


@pytest.mark.parametrize("taps", [6, 2**18 - 1, 2**18, 2**18 + 2])
@every_kernel("avg_pool", only=_LEVELS)
def test_long_integer_averages_beside_a_tie(kernel, taps):
    problems = []
    for dtype in (np.int64, np.uint64):
        limits = np.iinfo(dtype)
        x = np.array([[limits.max - 1], [limits.min + 2**32 - 1]], dtype).repeat(taps, 1)
        x[:, : taps // 2] += 1
        problems.append(average_problem(Pooling(x.shape, Window((taps,)), False), x))
    kernel.check_all(problems)


@pytest.mark.large
@pytest.mark.parametrize("function", ["max_pool", "avg_pool", "lp_pool", "avg_pool_grad"])
@pytest.mark.parametrize("plane", [(13, 11), (115, 127), (9, 9_001), (9, 31, 37)])
def test_results_that_are_streamed_equal_those_that_are_not(function, plane):
    """The greatest values overflow their sums, which are then repaired in the result."""
    rng = np.random.default_rng(15)
    some = rng.integers(1, 99, (7, *plane)).astype(np.float32)
    some[3, 4] = 2.0**127
    times = (17 << 20) // some.nbytes + 1

    def call(x, **more):
        shape = {"input_shape": x.shape} if "grad" in function else {}
        window = {"kernel_size": (3,) * len(plane), "stride": 1, "padding": 1}
        return getattr(pyops, function)(x, **window, **shape, **more)

    x = np.concatenate([some] * times)
    guarded = np.full(x.size + 40, -1, np.float32)
    out = call(x, out=guarded[19:-21].reshape(x.shape))
    np.testing.assert_allclose(out, np.concatenate([call(some)] * times), rtol=1e-6)
    assert (guarded[:19] == -1).all()
    assert (guarded[-21:] == -1).all()


@every_kernel("avg_pool", only=_LEVELS)
def test_byte_averages_whose_sums_just_fit_16_bits_and_just_do_not(kernel):
    geometries = [
        ((2, 400), Window((256,), 3)),
        ((2, 400), Window((258,), 3)),
        ((2, 17, 90), Window((16, 16), 1)),
    ]
    problems = [
        average_problem(Pooling(shape, window, False), np.full(shape, value))
        for shape, window in geometries
        for value in (np.int8(-128), np.int8(127), np.uint8(255))
    ]
    kernel.check_all(problems)


@pytest.mark.unsanitized
@every_kernel("max_pool_with_argmax", only=_LEVELS)
def test_positions_of_the_least_keys_while_subnormals_are_flushed(kernel, torch):
    """Without AVX-512, a 32-bit key and its position are compared as one float64."""
    x = np.random.default_rng(16).integers(0, 3, (2, 9, 40), np.uint32)
    pooling = Pooling(x.shape, Window((3, 3), 1, 1), False)
    positions = pooling.argmax(x)
    expected = (SameBits(pooling.take(x, positions)), SameBits(positions))
    assert torch.set_flush_denormal(True)
    try:
        kernel.check_all([Problem(kernel.operator, (x,), pooling.keywords(), expected)])
    finally:
        torch.set_flush_denormal(False)
