"""Many small planes, which the CPU pools as the channels of a few."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyops
from tests.support.expectations import SameBits
from tests.support.pooling_problems import DTYPES, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.problems import every_kernel
from tests.support.values import values_to_sum
from tests.support.windows import AdaptiveWindow, Window

# Input shape, window and `channels_last`. No count of planes fills its last bundle.
_FIXED = [
    ((261, 7, 7), Window((3, 3), 2, 1), False),
    ((3, 173, 5), Window((2,), 1, ((0, 1),)), False),
    ((259, 3, 4, 3), Window((2, 2, 2), 1, ((1, 0), (0, 0), (0, 1))), False),
    ((300, 5, 3, 3), Window((3, 2), (2, 1), 1, (2, 1)), True),
    # Only a narrow bundle of these fits.
    ((257, 130, 9), Window((2, 3), 2, ((0, 0), (1, 1))), False),
]
_ADAPTIVE = [
    ((261, 7, 7), AdaptiveWindow((4, 3)), False),
    ((270, 5, 2), AdaptiveWindow((7,)), True),
]


@every_kernel(
    "max_pool",
    "max_pool_with_argmax",
    "min_pool_with_argmin",
    "max_pool_grad",
    "avg_pool",
    "avg_pool_grad",
    "lp_pool",
    "lp_pool_grad",
    "adaptive_max_pool_with_argmax",
    "adaptive_avg_pool",
    "adaptive_avg_pool_grad",
    only=("avx512", "avx2", "baseline"),
)
def test_woven_planes(kernel):
    rng = np.random.default_rng(0)
    function = kernel.operator
    dtype_of_each_size = {np.dtype(dtype).itemsize: dtype for dtype in DTYPES[function]}
    geometries = _ADAPTIVE if function.startswith("adaptive") else _FIXED
    kernel.check_all(
        [
            pooling_problem(function, Pooling(*geometry), dtype, rng)
            for geometry in geometries
            for dtype in dtype_of_each_size.values()
        ]
    )


@pytest.mark.usefixtures("restore_thread_count")
@pytest.mark.parametrize("threads", [1, 3])
def test_a_plane_gives_the_same_bits_in_any_lane_and_thread(threads):
    some = values_to_sum(np.random.default_rng(1), (13, 7, 7), np.dtype(np.float32))
    x = np.concatenate([some] * 1001)
    guarded = np.full(x.size + 40, -1, np.float32)
    pyops.set_num_threads(threads)
    y = pyops.avg_pool(x, (3, 3), 1, 1, out=guarded[19:-21].reshape(x.shape))
    SameBits(np.concatenate([y[:13]] * 1001)).check(y)
    np.testing.assert_allclose(y[:13], pyops.avg_pool(some, (3, 3), 1, 1), atol=1e-6 * some.max())
    assert (guarded[:19] == -1).all()
    assert (guarded[-21:] == -1).all()


@pytest.mark.unsanitized
def test_weaving_fits_the_documented_stack():
    x = np.random.default_rng(2).random((300, 7, 7), np.float32)

    def call():
        return pyops.lp_pool_grad(x, x, kernel_size=(3, 3), stride=1, padding=1)

    before = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            SameBits(call()).check(pool.submit(call).result())
    finally:
        threading.stack_size(before)
