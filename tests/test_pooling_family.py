"""Averages, Lp norms, adaptive windows and unpooling: range, PyTorch, and finite differences."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pyops
from tests.support.backends import CUDA
from tests.support.pooling_geometries import random_geometry
from tests.support.pooling_reference import Pooling
from tests.support.problems import Problem, every_kernel
from tests.support.values import BFLOAT16, INTEGERS
from tests.support.windows import AdaptiveWindow, Window


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_averages_are_exact_at_the_ends_and_round_ties_to_even(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    pairs = [(high, high), (low, low), (high, high - 1), (low, low + 1), (low + 1, low + 2)]
    y = backend.call(pyops.avg_pool, np.array(pairs, dtype), (2,))
    assert y.ravel().tolist() == [high, low, high - 1, low, low + 2]


def test_an_integer_average_over_a_vast_padding_is_zero(backend):
    x = np.full((1, 1, 1), 2**64 - 1, np.uint64)
    y = backend.call(pyops.avg_pool, x, (2**50,) * 3, 1, "same", count_include_pad=True)
    assert y.item() == 0


@pytest.mark.large
@pytest.mark.parametrize(
    ("shape", "value"), [((2**25,), np.float16(1)), ((4096, 4096), np.float32(0.1))]
)
def test_a_huge_global_average_does_not_drift(backend, shape, value):
    y = backend.call(pyops.adaptive_avg_pool, np.full(shape, value), (1,) * len(shape))
    assert y.item() == pytest.approx(value, rel=2e-6)


@pytest.mark.cuda
@pytest.mark.large
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2**16 + 1, 2**16), "uint8"), ((2**32 + 6,), "float16"), ((2**31 + 2,), "int32")],
)
def test_global_pooling_of_billions_of_elements_is_wide(gpu_torch, shape, dtype):
    x = gpu_torch.full(shape, 25, dtype=getattr(gpu_torch, dtype), device="cuda")
    x.view(-1)[-2] = 99
    size = (1,) * len(shape)
    with pyops.registry.use("adaptive_max_pool_with_argmax.cuda.wide"):
        y, index = pyops.adaptive_max_pool_with_argmax(x, size)
    assert (y.item(), index.item()) == (99, x.numel() - 2)
    with pyops.registry.use("adaptive_avg_pool.cuda.wide"):
        assert pyops.adaptive_avg_pool(x, size).item() == 25
        if dtype == "int32":
            # This sum is beyond int64.
            greatest = x.fill_(-1).view(gpu_torch.uint32)
            assert pyops.adaptive_avg_pool(greatest, size).item() == 2**32 - 1


@pytest.mark.parametrize(
    ("dtype", "values", "p", "norm"),
    [
        (np.float16, (300, -400), 2, 500),
        (BFLOAT16, (3 * 2.0**100, 4 * 2.0**100), 2, 5 * 2.0**100),
        (np.float32, (3e-30, 4e-30), 2, 5e-30),
        (np.float64, (3e300, 4e300), 2, 5e300),
        (np.float32, (300, 400), 20, 400 * (1 + 0.75**20) ** 0.05),
        (np.float32, (0.001, 0.002), 20, 0.002 * (1 + 0.5**20) ** 0.05),
        (np.float64, (1e-200, 1e200), 0.01, 100.01**100),
        (np.float32, (np.inf, 1), 3, np.inf),
        (np.float32, (0, 0), 3, 0),
    ],
)
def test_lp_norms_stay_in_range(backend, dtype, values, p, norm):
    y = backend.call(pyops.lp_pool, np.array(values).astype(dtype), (2,), p=p)
    assert float(y[0]) == pytest.approx(norm, rel=2e-6, abs=0)


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_the_lp_gradient_stays_in_range(backend, size):
    x = np.array([3 * size, -4 * size], np.float32)
    dx = backend.call(pyops.lp_pool_grad, x, np.ones(1, np.float32), (2,))
    assert dx.tolist() == pytest.approx([0.6, -0.8], rel=2e-6)


@every_kernel("lp_pool", "lp_pool_grad")
def test_lp_norms_and_gradients_hold_from_the_least_number_to_the_greatest(kernel):
    rng = np.random.default_rng(0)
    problems = []
    for geometry in (
        ((24, 4, 16), Window((2, 2)), False),
        ((24, 5, 4, 8), Window((3, 3), 2, 1), True),
        ((24, 7, 7), Window((7, 7)), False),
    ):
        pooling = Pooling(*geometry)
        for dtype in (np.float16, BFLOAT16, np.float32):
            limits = ml_dtypes.finfo(dtype)
            sizes = np.geomspace(float(limits.smallest_subnormal) * 8, float(limits.max), 24)
            x = (rng.uniform(-1, 1, pooling.input_shape).T * sizes).T.astype(dtype)
            dy = rng.uniform(0.5, 1, pooling.output_shape).astype(dtype)
            for p in (0.5, 1, 1.5, 2, 2.3, 3):
                inputs, expected = (x,), pooling.lp_norm(x, p)
                if kernel.operator == "lp_pool_grad":
                    inputs, expected = (x, dy), pooling.lp_gradient(x, dy, p)
                keywords = {**pooling.keywords(), "p": p}
                problems.append(Problem(kernel.operator, inputs, keywords, (expected,)))
    kernel.check_all(problems)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_the_norm_of_the_greatest_number_is_finite(backend, p):
    greatest = np.finfo(np.float32).max
    y = backend.call(pyops.lp_pool, np.array([greatest, 0], np.float32), (2,), p=p)
    assert y.item() == pytest.approx(greatest, rel=2e-6)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3])
def test_the_lp_gradient_of_a_zero_is_zero(backend, p):
    dx = backend.call(pyops.lp_pool_grad, np.array([0.0, 0, 0, -2]), np.ones(2), (2,), p=p)
    assert dx.tolist() == pytest.approx([0, 0, 0, -1])


def test_the_last_writer_wins_an_unpool_and_alone_gets_its_gradient(backend):
    y, index, window = np.array([1.0, 2, 3]), np.array([1, 1, 3]), ((2,), 1)
    x = backend.call(pyops.max_unpool, y, index, (4,), *window)
    assert x.tolist() == [0, 2, 0, 3]
    assert backend.call(pyops.max_unpool_grad, x, index, *window).tolist() == [0, 2, 3]
    assert backend.call(pyops.take_at_index, x, index, *window).tolist() == [2, 2, 3]


@pytest.mark.cuda
@pytest.mark.multi_tile
@pytest.mark.parametrize("repeats", [8, pytest.param(500, marks=pytest.mark.large)])
def test_a_wide_max_gradient_with_tiles_to_spare(repeats):
    """A block then takes several planes in turn."""
    rng = np.random.default_rng(0)
    pooling = Pooling((5, 17, 17, 96), AdaptiveWindow((7, 7)), True)
    index = pooling.argmax(rng.random(pooling.input_shape))
    dy = rng.integers(-8, 9, pooling.output_shape).astype(np.float16)
    dx = CUDA.call(
        pyops.adaptive_max_pool_grad_with_argmax,
        *(np.tile(each, (repeats, 1, 1, 1)) for each in (dy, index)),
        (5 * repeats, 17, 17, 96),
        **pooling.keywords(),
    ).reshape(repeats, *pooling.input_shape)
    pooling.scattered_sum(dy, index).check(dx[0])
    assert (dx.view(np.uint16) == dx[0].view(np.uint16)).all()


def _differentiable_pairs(pooling, rng):
    """Each is a function, a point, and the function's gradient there as a function of `dy`."""
    window, shape = pooling.keywords(), pooling.input_shape
    adaptive = pooling.made_adaptive().keywords()
    x = rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)
    y, index = pyops.max_pool_with_argmax(x, **window)
    for include in (False, True):
        keywords = {**window, "count_include_pad": include}
        gradient = partial(pyops.avg_pool_grad, input_shape=shape, **keywords)
        yield partial(pyops.avg_pool, **keywords), x, gradient
    for p in (0.7, 1, 2, 3.5):
        gradient = partial(pyops.lp_pool_grad, x, p=p, **window)
        yield partial(pyops.lp_pool, p=p, **window), x, gradient
    gradient = partial(pyops.adaptive_avg_pool_grad, input_shape=shape, **adaptive)
    yield partial(pyops.adaptive_avg_pool, **adaptive), x, gradient
    unpool = partial(pyops.max_unpool, index=index, input_shape=shape, **window)
    yield unpool, y, partial(pyops.max_unpool_grad, index=index, **window)
    scatter = partial(pyops.max_pool_grad_with_argmax, index=index, input_shape=shape, **window)
    yield scatter, y, partial(pyops.take_at_index, index=index, **window)


def test_gradients_match_finite_differences(backend):
    rng = np.random.default_rng(0)
    for _ in range(12):
        for function, point, gradient in _differentiable_pairs(random_geometry(rng)[0], rng):
            step = rng.standard_normal(point.shape) * 1e-5
            above, below = (function(point + s, device=backend.device) for s in (step, -step))
            dy = rng.standard_normal(above.shape)
            changes = dy * (above - below) / 2
            predicted = (gradient(dy, device=backend.device) * step).sum()
            assert predicted == pytest.approx(changes.sum(), abs=1e-7 * abs(changes).sum()), (
                function
            )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_fixed_windows_agree_with_pytorch(backend, rank):
    torch = pytest.importorskip("torch")
    theirs = {
        name: getattr(torch.nn.functional, f"{name}{rank}d")
        for name in ("avg_pool", "lp_pool", "max_pool", "max_unpool")
    }
    rng = np.random.default_rng(rank)
    for _ in range(20):
        kernel, stride = (tuple(rng.integers(1, top, rank).tolist()) for top in (5, 4))
        window = kernel, stride, tuple(int(rng.integers(size // 2 + 1)) for size in kernel)
        ceil_mode, include = (bool(flag) for flag in rng.integers(2, size=2))
        # PyTorch's Lp pooling takes no absolute value.
        x = rng.uniform(0.1, 1, (2, 2, *rng.integers(7, 11, rank)))
        tensor = torch.tensor(x, requires_grad=True)

        keywords = {"ceil_mode": ceil_mode, "count_include_pad": include}
        y, dy, dx = _forward_and_back(theirs["avg_pool"](tensor, *window, **keywords), tensor, rng)
        assert_allclose(backend.call(pyops.avg_pool, x, *window, **keywords), y)
        assert_allclose(backend.call(pyops.avg_pool_grad, dy, x.shape, *window, **keywords), dx)

        size = kernel[0] if rank == 1 else kernel
        y, dy, dx = _forward_and_back(theirs["lp_pool"](tensor, 3, size, stride), tensor, rng)
        assert_allclose(backend.call(pyops.lp_pool, x, kernel, stride, p=3), y)
        assert_allclose(backend.call(pyops.lp_pool_grad, x, dy, kernel, stride, p=3), dx)

        negated, positions = theirs["max_pool"](-tensor.detach(), *window, return_indices=True)
        y, index = backend.call(pyops.min_pool_with_argmin, x, *window)
        assert_array_equal(y, -negated)
        assert_array_equal(index, positions)
        unpooled = theirs["max_unpool"](-negated, positions, *window, x.shape[2:])
        assert_array_equal(backend.call(pyops.max_unpool, y, index, x.shape, *window), unpooled)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_adaptive_windows_agree_with_pytorch(backend, rank):
    torch = pytest.importorskip("torch")
    average = getattr(torch.nn.functional, f"adaptive_avg_pool{rank}d")
    maximum = getattr(torch.nn.functional, f"adaptive_max_pool{rank}d")
    rng = np.random.default_rng(rank)
    for _ in range(20):
        size = tuple(rng.integers(1, 9, rank).tolist())
        x = rng.integers(5, size=(2, 2, *rng.integers(1, 20, rank))).astype(np.float64)
        tensor = torch.tensor(x, requires_grad=True)

        y, dy, dx = _forward_and_back(average(tensor, size), tensor, rng)
        assert_allclose(backend.call(pyops.adaptive_avg_pool, x, size), y)
        assert_allclose(backend.call(pyops.adaptive_avg_pool_grad, dy, x.shape, size), dx)

        maxima, positions = maximum(tensor, size, return_indices=True)
        y, dy, dx = _forward_and_back(maxima, tensor, rng)
        ours, index = backend.call(pyops.adaptive_max_pool_with_argmax, x, size)
        assert_array_equal(ours, y)
        assert_array_equal(index, positions)
        gradient = pyops.adaptive_max_pool_grad_with_argmax
        assert_allclose(backend.call(gradient, dy, index, x.shape, size), dx)


def _forward_and_back(y, x, rng):
    """PyTorch's y, a positive dy, and its dx, in NumPy."""
    dy = rng.uniform(0.5, 1, y.shape)
    x.grad = None
    y.backward(y.new_tensor(dy))
    return y.detach().numpy(), dy, x.grad.numpy()
