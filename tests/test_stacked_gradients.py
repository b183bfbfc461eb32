"""The GPU's max gradient from x, on windows and sizes that it takes in stacks."""

import math
from dataclasses import replace

import numpy as np
import pytest

import pyops
from tests.support.backends import Layout, fortran_order
from tests.support.expectations import SameBits
from tests.support.pooling_problems import pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.problems import every_kernel
from tests.support.values import BFLOAT16, FLOATS, NUMBERS, pick
from tests.support.windows import Window

_ELEMENTS = 40_000
_WINDOWS = ((3, 1), (3, 1), (3, 2), (3, 2), (2, 1), (4, 1), (4, 2), (5, 1), (6, 2), (7, 3))
# Small problems with fewer taps are searched in place, if they are in C order.
_MANY_TAPS = 19
# Shapes with channels last, and their windows. Each marches on the emulator's two multiprocessors,
# on an H100, or on both.
_MARCHED = [
    ((1, 150, 170, 3), Window((3, 3), 1, 2, 2)),
    ((8, 45, 60, 3), Window((3, 2), 1, 1)),
    ((1, 12, 11, 11, 40), Window((3, 3, 3), 1, 1)),
    ((1, 60, 58, 32), Window((4, 4), 1, 1)),
    ((8, 300, 122, 1), Window((4, 2), 1, 1)),
    ((1, 150, 170, 1), Window((4, 5), 2, 1)),
    ((3, 21, 30, 16), Window((4, 5), 2, 1)),
]

pytestmark = pytest.mark.multi_tile


def _geometry(rng, least_taps):
    """Few planes make lanes of one plane's parts, and many channels make vectors."""
    while True:
        rank = pick(rng, (2, 2, 3))
        windows = _WINDOWS[:5] if rank == 3 else _WINDOWS
        axes = [pick(rng, windows)] * rank
        if rng.random() < 0.3:
            axes = [pick(rng, (*windows, (1, 1), (1, 2), (2, 3), (20, 1))) for _ in range(rank)]
        kernel, stride = zip(*axes, strict=True)
        pairs = tuple(tuple(rng.integers(0, size, 2).tolist()) for size in kernel)
        padding = pick(rng, (0, "same", pairs))
        window = Window(kernel, stride, padding, pick(rng, (1, 1, 1, 2, 3)), rng.random() < 0.5)
        batch, channels = pick(rng, (1, 1, 3, 8, 37)), pick(rng, (1, 1, 1, 3, 16, 17, 40))
        side = (_ELEMENTS / batch / channels) ** (1 / rank)
        plane = [math.ceil(side * rng.uniform(0.75, 1.4)) for _ in range(rank)]
        if least_taps <= window.tap_count <= 64 and window.is_valid_for(plane):
            return Pooling((batch, *plane, channels), window, channels_last=True)


def _is_stacked(kernel, pooling, dtype):
    """With so many taps, or in Fortran order, the rival keeps an index in the workspace."""
    shapes = pooling.input_shape, pooling.output_shape
    order = fortran_order(len(shapes[0])) if kernel.name.endswith("fortran") else None
    arrays = [kernel.backend.output(shape, dtype, Layout(order)).array for shape in shapes]
    return pyops.Operator(kernel.operator, **pooling.keywords()).plan(*arrays).workspace_bytes == 0


def _problems(kernel, seed, dtypes):
    rng = np.random.default_rng(seed)
    least_taps = 2 if kernel.name.endswith("fortran") else _MANY_TAPS
    problems = []
    for dtype in dtypes:
        drawn = (_geometry(rng, least_taps) for _ in range(500))
        pooling = next(each for each in drawn if _is_stacked(kernel, each, dtype))
        problems.append(pooling_problem(kernel.operator, pooling, dtype, rng))
    return problems


@every_kernel("max_pool_grad", only=("cuda.tiled", "cuda.fortran"))
def test_overlapping_windows(kernel):
    kernel.check_all(_problems(kernel, 1, (NUMBERS + FLOATS) * 2))


@every_kernel("max_pool_grad", only=("cuda.tiled", "cuda.fortran"))
def test_marches(kernel):
    rng = np.random.default_rng(2)
    kernel.check_all(
        [
            pooling_problem(kernel.operator, Pooling(shape, window, True), dtype, rng)
            for shape, window in _MARCHED
            for dtype in (
                np.int8,
                pick(rng, (np.float16, BFLOAT16, np.uint16)),
                np.float32,
                np.int64,
            )
        ]
    )


@every_kernel("max_pool_grad", only="cuda.tiled")
def test_addresses_change_no_bit(kernel):
    def check(problem, backend):
        aligned = Layout(guard_bytes=0)
        (dx,) = replace(problem, input_layout=aligned, output_layout=aligned).run(backend)
        shifted = Layout(shift_elements=1)
        replace(problem, input_layout=shifted, expected=(SameBits(dx),)).run(backend)

    kernel.check_all(_problems(kernel, 3, FLOATS * 3), check)
