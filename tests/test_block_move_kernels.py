"""Every block-move kernel, forced in turn, against the NumPy reference."""

import functools
from dataclasses import replace

import numpy as np
import pytest

import pyops
from tests.support.backends import Layout
from tests.support.block_moves import (
    BY_SIZE,
    DTYPES,
    MOVES,
    block_problem,
    random_bits,
    random_block_problem,
    random_layout,
)
from tests.support.expectations import SameBits
from tests.support.problems import Problem, every_kernel

# The spread shape, the block, the margins of the batch moves, and channels_last.
MULTI_TILE = [
    ((2, 9, 64, 64), (2, 2), ((1, 1), (1, 1)), False),
    ((2, 14, 64, 64), (6, 6), ((1, 1), (1, 1)), False),
    ((1, 2, 70, 1030), (2, 2), None, False),
    ((1, 3, 93, 201), (3, 3), ((2, 1), (0, 3)), False),
    ((1, 2, 128, 200), (32, 40), None, False),
    ((1, 2, 96, 400), (4, 4), None, False),
    ((1, 1, 80, 1000), (8, 8), ((3, 5), (7, 1)), False),
    ((2, 1, 70001), (2,), ((3, 0),), False),
    ((1, 2, 17, 30, 62), (2, 3, 2), ((1, 0), (0, 3), (1, 1)), False),
    ((2, 90, 150, 3), (2, 2), ((1, 1), (0, 2)), True),
    ((2, 22, 30, 64), (2, 2), ((1, 1), (1, 1)), True),
    ((1, 6, 6, 2501), (3, 2), None, True),
    ((7, 3, 10, 22, 15), (2, 2, 2), ((1, 1), (2, 0), (0, 1)), False),
    ((2, 9, 56, 81), (5, 5), ((2, 2), (3, 1)), False),
]


def _for(function, shape, block, margins, last, dtype, rng):
    if "batch" in function:
        return block_problem(function, shape, block, dtype, rng, margins, last)
    first = len(shape) - len(block) - last
    whole = list(shape)
    for axis, size in enumerate(block, first):
        whole[axis] += -whole[axis] % size
    return block_problem(function, whole, block, dtype, rng, None, last, rng.choice(["DCR", "CRD"]))


@functools.lru_cache(maxsize=1)
def _small_problems(function):
    rng = np.random.default_rng([1, MOVES.index(function)])
    return [random_block_problem(function, dtype, rng) for dtype in (DTYPES + BY_SIZE[:3] * 2) * 15]


@functools.lru_cache(maxsize=1)
def _multi_tile_problems(function):
    rng = np.random.default_rng([2, MOVES.index(function)])
    problems = []
    for number, geometry in enumerate(MULTI_TILE):
        exact, other = (
            _for(function, *geometry, BY_SIZE[turn], rng) for turn in (number % 3, (number + 1) % 5)
        )
        problems += [exact.laid_out(guard_bytes=0), other.laid_out(shift_elements=number % 2)]
    return problems


@every_kernel(*MOVES)
def test_random_small_problems(kernel):
    kernel.check_all(_small_problems(kernel.operator))


@pytest.mark.multi_tile
@every_kernel(*MOVES)
def test_problems_of_many_tiles(kernel):
    kernel.check_all(_multi_tile_problems(kernel.operator))


@pytest.mark.multi_tile
@every_kernel(*MOVES, only="untiled")
def test_problems_that_are_large_enough_to_gather(kernel):
    rng = np.random.default_rng([6, MOVES.index(kernel.operator)])
    problems = [
        random_block_problem(kernel.operator, dtype, rng, least_elements=40_000)
        for dtype in BY_SIZE[:4] * 8
    ]
    kernel.check_all(problems)


@pytest.mark.multi_tile
@every_kernel("batch_to_space")
def test_copies_between_any_two_layouts(kernel):
    """With a block of 1, this is the copy with which plans stage operands."""
    rng = np.random.default_rng(3)
    problems = []
    shapes = [(150, 333), (64, 1024), (3, 70, 130), (37, 41, 43), (5, 17, 9, 40), (9000, 4)]
    for shape in [*shapes, (2, 3, 47, 3, 7, 5, 6)]:
        for dtype in BY_SIZE:
            x = random_bits(rng, shape, dtype)
            problem = Problem("batch_to_space", (x,), {"block_size": (1,)}, (SameBits(x),))
            transposed = Layout(order=tuple(reversed(range(x.ndim))), guard_bytes=0)
            layouts = [random_layout(rng, x.ndim) for _ in range(2)]
            problems.append(replace(problem, input_layout=transposed))
            problems.append(replace(problem, input_layout=layouts[0], output_layout=layouts[1]))
    kernel.check_all(problems)


@pytest.mark.large
@every_kernel("batch_to_space", but=("untiled", "reference"))
def test_short_cropped_rows_of_a_result_too_large_for_the_caches(kernel):
    rng = np.random.default_rng(5)
    margins, dtype = ((1, 1), (2, 0)), BY_SIZE[1]
    problem = block_problem("batch_to_space", (1, 1201, 58, 64), (6, 6), dtype, rng, margins, False)
    kernel.check_all([problem, problem.laid_out(shift_elements=1)])


@every_kernel("space_to_batch")
def test_inputs_that_repeat_or_overlap(kernel):
    rng = np.random.default_rng(4)
    backend, shape = kernel.backend, (3, 4, 9, 37)
    for dtype in BY_SIZE[:3] * 20:
        strides = [int(step) * dtype.itemsize for step in rng.choice([0, 0, 1, 1, 2, 37], 4)]
        memory = random_bits(rng, (2000,), dtype)
        padded = np.zeros((3, 4, 12, 40), dtype)
        padded[:, :, 2:-1, 1:-2] = np.ndarray(shape, dtype, memory, 0, strides)
        expected = np.concatenate([padded[:, :, i::3, j::4] for i, j in np.ndindex(3, 4)])
        x = backend.view(backend.put(memory), shape, dtype, strides)
        with pyops.registry.use(kernel.name):
            y = pyops.space_to_batch(x, (3, 4), ((2, 1), (1, 2)))
        SameBits(expected).check(backend.get(y))


@every_kernel("space_to_batch")
def test_an_empty_axis_is_all_padding(kernel):
    for block, padding in [(2, (1, 3)), (1, (0, 1)), (1, (1, 0))]:
        x = np.empty((3, 0), np.float32)
        zeros = SameBits(np.zeros((3 * block, sum(padding) // block), np.float32))
        keywords = {"block_size": (block,), "padding": (padding,)}
        kernel.check_all([Problem("space_to_batch", (x,), keywords, (zeros,))])
