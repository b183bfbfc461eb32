"""Every sampling kernel, forced in turn, against the specified draw."""

import functools
from dataclasses import replace

import numpy as np
import pytest

import pyops
from tests.support.backends import Layout, fortran_order
from tests.support.draws import draw_problem, philox, random_draw_problem, random_mask
from tests.support.problems import every_kernel

SAMPLER_OPERATORS = ("pack_mask", "random_choice_with_packed_mask")


@functools.cache
def _small_problems():
    rng = np.random.default_rng(1)
    return [random_draw_problem(rng) for _ in range(200)]


@functools.cache
def _multi_tile_problems():
    rng = np.random.default_rng(2)
    exact, shifted = Layout(guard_bytes=0), Layout(shift_bytes=5)
    clustered = np.zeros((700, 1001), bool)
    clustered[:2, :9] = clustered[300:320, 400:430] = clustered[-1, -3:] = True
    cases = [
        (random_mask(rng, (245_520,), 0.9), 256, 0, exact),
        (random_mask(rng, (5, 40_001), 0.01), 500, 1, exact),
        (random_mask(rng, (3, 130, 257), 0.3), 1000, 0, shifted),
        (clustered, 700, 0, exact),
        (random_mask(rng, (36, 30, 155), 0.2), 300, 0, replace(exact, order=fortran_order(3))),
        (random_mask(rng, (3, 1501, 64), 0.5), 99, 1, replace(shifted, order=fortran_order(3))),
        (random_mask(rng, (2, 33, 3, 17), 0.5), 99, 2, Layout(order=(0, 3, 2, 1))),
        # Too few picks to keep the bits for, and enough for a thread each.
        (random_mask(rng, (3, 70_003), 0.0001), 10, 1, shifted),
        (random_mask(rng, (1100 * 512 + 9,), 0.5), 30, 0, shifted),
        (random_mask(rng, (7, 3, 1501), 0.3), 1500, 1, shifted),
        (random_mask(rng, (37, 1201), 0.2), 7000, 0, replace(exact, order=fortran_order(2))),
    ]
    return [
        replace(draw_problem(mask, count=count, seed=9, batch_dims=dims), input_layout=layout)
        for mask, count, dims, layout in cases
    ]


def _through_a_sampler(problem, backend):
    keywords = dict(problem.keywords)
    batch_dims = keywords.pop("batch_dims")
    (values,) = problem.inputs
    mask = backend.input(values, problem.input_layout)
    sampler = pyops.MaskSampler(mask.array, batch_dims)
    outputs = [backend.output(each.shape, each.dtype) for each in problem.expected]
    sampler.sample(**keywords, out=tuple(each.array for each in outputs))
    problem.check([each.read() for each in outputs])
    mask.assert_unchanged()
    totals = backend.get(sampler.true_count) if batch_dims else sampler.true_count
    entry_axes = tuple(range(batch_dims, values.ndim))
    assert np.array_equal(totals, np.count_nonzero(values.view(np.uint8), entry_axes))


def _check_all(kernel, problems):
    if kernel.operator in SAMPLER_OPERATORS:
        kernel.check_all(problems, _through_a_sampler)
    else:
        kernel.check_all(problems)


every_sampling_kernel = every_kernel("random_choice_with_mask", *SAMPLER_OPERATORS)


@every_sampling_kernel
def test_random_small_problems(kernel):
    _check_all(kernel, _small_problems())


@pytest.mark.multi_tile
@every_sampling_kernel
def test_problems_of_many_tiles(kernel):
    _check_all(kernel, _multi_tile_problems())


@functools.cache
def _large_problems():
    rng = np.random.default_rng(3)
    shapes_and_counts = [((2**26 + 77,), 300), ((2100, 20_011), 3), ((300_007,), 200_000)]
    return [
        draw_problem(
            rng.integers(0, 256, shape, np.uint8) < 150,
            count=count,
            seed=1,
            batch_dims=len(shape) - 1,
        )
        for shape, count in shapes_and_counts
    ]


@pytest.mark.large
@every_sampling_kernel
def test_long_groups_and_long_draws(kernel):
    _check_all(kernel, _large_problems())


@every_kernel("random_choice_with_packed_mask")
def test_wrong_counts_give_wrong_picks_and_nothing_worse(kernel):
    rng = np.random.default_rng(4)
    backend, shape = kernel.backend, (70, 301)
    bits, counts, _ = pyops.Operator("pack_mask")(random_mask(rng, shape, 0.01))
    operator = pyops.Operator(kernel.operator, mask_shape=shape, count=64, seed=0)
    for high in (3, 600, 2**31):
        wrong = rng.integers(-high * (high > 600), high, counts.shape, np.int32)
        inputs = [backend.input(each, Layout(guard_bytes=0)).array for each in (bits, wrong)]
        index, valid = backend.output((64, 2), np.int64), backend.output((64,), bool)
        with pyops.registry.use(kernel.name):
            operator(*inputs, out=(index.array, valid.array))
        assert (index.read() >= 0).all()
        assert (valid.read().view(np.uint8) <= 1).all()


def test_the_reference_philox_gives_random123s_known_answers():
    ones = 0xFFFFFFFF
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox((ones,) * 4, (ones,) * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    counter, key = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0)
    assert philox(counter, key) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)
