"""The shapes, memory orders and errors of the block moves."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyops
from tests.support.backends import Layout, channels_last_order, fortran_order
from tests.support.block_moves import MOVES, block_problem


def test_batch_to_space_follows_its_formula(backend):
    x = np.arange(12 * 2 * 4 * 3).reshape(12, 2, 4, 3)
    y = backend.call(pyops.batch_to_space, x, (2, 3), ((1, 0), (2, 1)))
    n, c, h, w = np.indices((2, 2, 7, 6))
    u, v = h + 1, w + 2
    assert_array_equal(y, x[(u % 2 * 3 + v % 3) * 2 + n, c, u // 2, v // 3], strict=True)


def test_crd_is_pytorchs_pixel_shuffle():
    torch = pytest.importorskip("torch")
    x = torch.arange(2 * 18 * 4 * 5.0).reshape(2, 18, 4, 5)
    y = pyops.depth_to_space(x, 3, mode="crd")
    assert torch.equal(y, torch.pixel_shuffle(x, 3))
    assert torch.equal(pyops.space_to_depth(y, 3, mode="CRD"), x)


@pytest.mark.parametrize("function", MOVES)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), channels_last_order(4), fortran_order(4)], ids=str)
def test_the_memory_order_is_kept_and_needs_no_workspace(backend, function, order):
    rng = np.random.default_rng(0)
    problem = block_problem(function, (2, 3, 4, 6), (2, 2), np.dtype(np.float32), rng)
    x = backend.input(problem.inputs[0], Layout(order=order, steps=(1, 1, -1, 2))).array
    assert pyops.Operator(function, **problem.keywords).plan(x).workspace_bytes == 0
    (y,) = problem.call(x)
    assert tuple(np.argsort(y.strides)[::-1]) == order
    problem.check([backend.get(y)])


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        ("batch_to_space", (0, 3, 2, 2), (0, 3, 4, 4)),
        ("space_to_batch", (1, 0, 2, 2), (4, 0, 1, 1)),
        ("depth_to_space", (2, 0, 2, 2), (2, 0, 4, 4)),
        ("space_to_depth", (0, 3, 2, 2), (0, 12, 1, 1)),
    ],
)
def test_an_empty_carried_axis_gives_an_empty_result(backend, function, shape, expected):
    assert backend.call(getattr(pyops, function), np.zeros(shape), 2).shape == expected


def test_time_follows_what_is_left_after_cropping(backend):
    size = 2**40
    x = backend.view(backend.put(np.array([5], np.uint8)), (size, 1), np.uint8, (0, 0))
    y = pyops.batch_to_space(x, (size,), [(size - 3, 1)])
    assert backend.get(y).tolist() == [[5, 5]]


@pytest.mark.parametrize(
    ("function", "shape", "arguments", "message"),
    [
        ("batch_to_space", (4, 1, 2, 2), (0,), "block_size=0 must be at least 1"),
        ("batch_to_space", (4, 1, 2, 2), (2, -1), "crops=-1 must be at least 0"),
        ("batch_to_space", (4, 1, 2, 2), (2, (0, 2)), r"axis 1 .* crops=\(2, 2\) leaves no output"),
        ("batch_to_space", (4, 1, 2, 2), (2, (0, 0, 0)), "crops=.* each of the 2 spatial axes"),
        ("batch_to_space", (6, 1, 2, 2), (2,), "block_size=2 needs a batch divisible by 4"),
        ("batch_to_space", (0, 1, 2, 2), (2**32,), "block_size=4294967296 is too large"),
        ("batch_to_space", (0, 2**30), ((2**59,),), "block_size=.* is too large"),
        ("batch_to_space", (4, 2), ((2, 2),), "block_size=.* needs a batch axis"),
        ("batch_to_space", (4, 2, 2), (2,), r"block_size=2 is ambiguous.*\(2, 2\)"),
        ("space_to_batch", (1, 1, 4, 4), (2, (0, (1, 0))), r"padding=\(1, 0\) must divide"),
        ("space_to_batch", (1, 1, 4, 4), (2, 2**62), "padding=.* must be below"),
        ("space_to_batch", (1, 1, 4, 4), (2, 2**40), "padding.* too large"),
        ("space_to_batch", (1, 1, 0, 4), (2,), "leaves no output"),
        ("depth_to_space", (1, 6, 2, 2), (2,), "block_size=2 needs a depth divisible by 4"),
        ("depth_to_space", (2, 2), ((2, 2),), "needs a depth axis"),
        ("space_to_depth", (1, 1, 4, 5), (2,), "axis 1 of size 5, block_size=2 must divide"),
        ("space_to_depth", (1,) * 5, ((1,) * 4,), "block_size=.* 1 to 3 entries"),
    ],
)
def test_bad_values_are_named(function, shape, arguments, message):
    with pytest.raises(ValueError, match=f"^{function}: .*{message}"):
        getattr(pyops, function)(np.zeros(shape, np.uint8), *arguments)


def test_bad_spellings_are_named():
    x = np.zeros((4, 4, 2, 2))
    with pytest.raises(ValueError, match="mode='RCD' must be one of 'DCR', 'CRD'"):
        pyops.depth_to_space(x, 2, mode="RCD")
    with pytest.raises(TypeError, match="mode=1"):
        pyops.depth_to_space(x, 2, mode=1)
    with pytest.raises(TypeError, match="padding"):
        pyops.space_to_batch(x, 2, "same")
    with pytest.raises(TypeError, match=r"block_size=2\.0"):
        pyops.batch_to_space(x, 2.0)


@pytest.mark.cuda
@pytest.mark.large
def test_more_than_2_to_the_32_elements_in_a_graph(gpu_torch):
    torch = gpu_torch
    x = torch.zeros((2**16 + 1, 2**16 + 2), dtype=torch.uint8, device="cuda")[None]
    pyops.space_to_batch(x[:, :3, :4], (2, 2), ((1, 0), 0))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = pyops.space_to_batch(x, (2, 2), ((1, 0), 0))
        back = pyops.batch_to_space(y, (2, 2), ((1, 0), 0))
    x.random_()
    graph.replay()
    assert torch.equal(y[3], x[0, ::2, 1::2])
    assert torch.equal(back, x)
