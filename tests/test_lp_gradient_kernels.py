"""The Lp gradient's kernels, where their tiles meet and where plain powers leave their range."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.pooling_reference import Pooling
from tests.support.problems import Problem, every_kernel
from tests.support.values import BFLOAT16, pick
from tests.support.windows import Window

_GEOMETRIES = {
    "bands of 2/2 rows": ((3, 75, 45), Window((2, 2), 2, ((1, 0), (1, 1))), False),
    "bands of 3/2 rows": ((2, 61, 700), Window((3, 4), (2, 3), ((2, 0), (3, 1))), False),
    "bands of 3/1 rows": ((2, 44, 50, 40), Window((3, 3), 1, 2), True),
    "bands of 6/2 rows": ((2, 70, 90, 3), Window((6, 6), 2, 1), True),
    "bands of 1/2 rows": ((71, 130), Window((1, 2), (2, 5)), False),
    "bands of 7/1 rows": ((2, 57, 120), Window((7, 5), 1, ((6, 2), (0, 4))), False),
    "bands of 2/1 rows": ((45, 150), Window((2, 2), 1), False),
    "bands of slices": ((30, 41, 43), Window((3, 3, 2), (2, 1, 2), 1), False),
    "bands of planes": ((75, 9, 11), Window((5, 4), (3, 1), 1), False),
    "bands of lines": ((47, 1_201), Window((5,), 2, 2), False),
    "long lines": ((2, 40_003), Window((3,), 2, 1), False),
    "long lines with channels": ((9_001, 5), Window((4,), 1, ((3, 1),)), True),
    "bands of a line with channels": ((3, 301, 70), Window((3,), 2, 1), True),
    "a dilated plane": ((150, 171), Window((3, 4), (2, 3), 2, (2, 3)), False),
    "far-reaching windows": ((120, 131), Window((17, 19), 2, 8), False),
}


def _problem(pooling, x, p, rng):
    dy = rng.uniform(-1, 1, pooling.output_shape).astype(x.dtype)
    keywords = {**pooling.keywords(), "p": p}
    return Problem("lp_pool_grad", (x, dy), keywords, (pooling.lp_gradient(x, dy, p),))


@pytest.mark.multi_tile
@every_kernel("lp_pool_grad")
def test_rectified_inputs_over_many_tiles(kernel):
    rng = np.random.default_rng(11)
    problems = []
    for geometry in _GEOMETRIES.values():
        pooling = Pooling(*geometry)
        x = np.maximum(rng.standard_normal(pooling.input_shape), 0)
        for dtype, p in ((np.float32, 2), (np.float16, 2), (BFLOAT16, pick(rng, (1, 3)))):
            problems.append(_problem(pooling, x.astype(dtype), p, rng))
    kernel.check_all(problems)


@pytest.mark.multi_tile
@every_kernel("lp_pool_grad")
def test_a_few_huge_or_tiny_inputs_over_many_tiles(kernel):
    rng = np.random.default_rng(12)
    problems = []
    for geometry in _GEOMETRIES.values():
        pooling, dtype = Pooling(*geometry), pick(rng, (np.float32, BFLOAT16))
        x = rng.uniform(-1, 1, pooling.input_shape)
        x.flat[: x.size // 20] *= 1e-25
        x.flat[rng.choice(x.size, 9)] = float(ml_dtypes.finfo(dtype).max) / 1e12
        problems.append(_problem(pooling, x.astype(dtype), 2, rng))
    kernel.check_all(problems)
