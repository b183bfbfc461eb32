"""The kernels that find and follow indices in Fortran order, where channels are many."""

import numpy as np
import pytest

import pyops
from tests.support.backends import Layout, fortran_order
from tests.support.pooling_problems import DTYPES, FUNCTIONS, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.problems import every_kernel
from tests.support.values import pick
from tests.support.windows import AdaptiveWindow, Window

_FIXED = [
    Pooling((35, 32, 5, 6), Window((3, 2), 2, 1)),
    Pooling((37, 9, 6, 7), Window((2, 2))),
    Pooling((1, 4, 9, 83), Window((3, 3), 2, 1)),
    Pooling((5, 4, 5, 6, 7), Window((2, 2, 3), 2, (0, 1, 1))),
    Pooling((9, 8, 9, 11), Window((5, 4), 1, 1)),
    Pooling((3, 1, 7, 8, 9), Window((3, 3, 3), 1, 1)),
    Pooling((7, 3, 17, 20), Window((3, 4), (1, 2), 2, (3, 2))),
    Pooling((2, 3, 90, 130), Window((70, 90), 20)),
    Pooling((2, 1, 9, 30, 40), Window((9, 30, 40))),
    Pooling((1, 3, 20, 31, 42), Window((2, 3, 2), (3, 3, 2), (0, 1, 1))),
]
_ADAPTIVE = [
    Pooling((35, 8, 7, 9), AdaptiveWindow((4, 5))),
    Pooling((3, 2, 50, 61), AdaptiveWindow((7, 8))),
    Pooling((2, 3, 150, 170), AdaptiveWindow((1, 2))),
]


@pytest.mark.multi_tile
@every_kernel(*FUNCTIONS, only="fortran")
def test_each_way_of_sharing_out_the_windows(kernel):
    function = kernel.operator
    rng = np.random.default_rng(FUNCTIONS.index(function))
    problems = [
        pooling_problem(function, pooling, dtype, rng).laid_out(shift_elements=int(turn == 3))
        for pooling in (_ADAPTIVE if function.startswith("adaptive") else _FIXED)
        for turn, dtype in enumerate((np.uint8, np.float16, pick(rng, DTYPES[function]), np.int16))
    ]
    kernel.check_all(problems)


@every_kernel(*FUNCTIONS, only="fortran")
def test_results_keep_the_order_and_nothing_is_staged(kernel):
    function, backend = kernel.operator, kernel.backend
    layout = Layout(order=fortran_order(4))
    problem = pooling_problem(function, _FIXED[1], np.float32, np.random.default_rng(0))
    inputs = [backend.input(each, layout).array for each in problem.inputs]
    plan = pyops.Operator(function, **problem.keywords).plan(*inputs)
    marks = problem.inputs[0].size if function == "max_unpool_grad" else 0
    least_copy = min(each.nbytes for each in problem.inputs if each.itemsize >= 4)
    assert plan.workspace_bytes - marks < least_copy
    results = problem.call(*inputs)
    assert all(list(each.strides) == sorted(each.strides) for each in results)
    problem.check(map(backend.get, results))


@pytest.mark.parametrize("order", [(0, 2, 3, 1), fortran_order(4)])
def test_a_global_gradient_goes_straight_into_the_order_of_out(backend, order):
    pooling = Pooling((5, 6, 7, 8), AdaptiveWindow((1, 1)))
    function = "adaptive_avg_pool_grad"
    problem = pooling_problem(function, pooling, np.float32, np.random.default_rng(1))
    dy = backend.input(problem.inputs[0], Layout(order=order)).array
    out = backend.output(pooling.input_shape, np.float32, Layout(order=order)).array
    assert pyops.Operator(function, **problem.keywords).plan(dy, out=out).workspace_bytes == 0
    problem.laid_out(order=order).run(backend)
