"""The NumPy reference agrees with PyTorch, and the checks notice what they are meant to."""

import numpy as np
import pytest

from tests.support.backends import CPU, Layout
from tests.support.expectations import Exactly, RoundedSum
from tests.support.pooling_reference import Pooling
from tests.support.windows import Window


@pytest.mark.parametrize("rank", [2, 3])
def test_the_reference_agrees_with_pytorch(rank):
    torch = pytest.importorskip("torch")
    maximum = getattr(torch.nn.functional, f"max_pool{rank}d")
    average = getattr(torch.nn.functional, f"avg_pool{rank}d")
    rng = np.random.default_rng(rank)
    for _ in range(30):
        kernel, stride, dilation = (tuple(rng.integers(1, top, rank).tolist()) for top in (5, 4, 3))
        padding = tuple(int(rng.integers(size // 2 + 1)) for size in kernel)
        ceil_mode, include = (bool(flag) for flag in rng.integers(2, size=2))
        x = rng.integers(5, size=(2, 2, *rng.integers(7, 11, rank))).astype(np.float64)
        tensor = torch.tensor(x, requires_grad=True)

        pooling = Pooling(x.shape, Window(kernel, stride, padding, dilation, ceil_mode))
        y, index = maximum(tensor, kernel, stride, padding, dilation, ceil_mode, True)
        dy = rng.standard_normal(y.shape)
        y.backward(torch.tensor(dy))
        Exactly(pooling.argmax(x)).check(index.numpy())
        pooling.scattered_sum(dy, index.numpy()).check(tensor.grad.numpy())

        pooling = Pooling(x.shape, Window(kernel, stride, padding, 1, ceil_mode))
        y = average(tensor.detach(), kernel, stride, padding, ceil_mode, include)
        pooling.average(x, include).check(y.numpy())


@pytest.mark.parametrize("element", [-1, 1, 8])
def test_a_write_beside_or_between_the_elements_is_noticed(element):
    output = CPU.output((4,), np.int16, Layout(steps=(2,)))
    raw = output.array.base
    start = output.array.ctypes.data - raw.ctypes.data
    raw[start + 2 * element] = 0
    with pytest.raises(AssertionError, match="outside the array"):
        output.read()


@pytest.mark.parametrize("value", [True, 0.0, 1])
def test_an_element_that_was_never_written_is_noticed(value):
    wanted = np.full(4, value)
    output = CPU.output(wanted.shape, wanted.dtype)
    output.array[:3] = value
    with pytest.raises(AssertionError, match="1 of 4"):
        Exactly(wanted).check(output.read())


@pytest.mark.parametrize("got", [1 + 2**-10, np.nan, np.inf])
def test_a_sum_that_is_one_step_off_or_not_finite_is_noticed(got):
    exact = np.array([1 + 2**-12])
    with pytest.raises(AssertionError, match="1 of 1"):
        RoundedSum(exact, exact, np.dtype(np.float16)).check(np.array([got], np.float16))
