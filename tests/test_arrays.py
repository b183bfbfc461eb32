"""Memory order, awkward strides, `out=` and `device=`."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyops
from tests.support.backends import CPU, Layout, channels_last_order, fortran_order
from tests.support.pooling_problems import FUNCTIONS, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.values import FLOATS
from tests.support.windows import Window

POOLING = Pooling((2, 3, 7, 10), Window((3, 2), 2, (1, 0)))
ORDERS = {"c": (0, 1, 2, 3), "channels_last": channels_last_order(4), "fortran": fortran_order(4)}
AWKWARD = {
    "gaps": Layout(steps=(1, 2, 1, 3)),
    "flipped": Layout(steps=(-1, 1, -1, -1)),
    "flipped channels last": Layout(order=ORDERS["channels_last"], steps=(1, -1, 2, 1)),
    "transposed": Layout(order=(2, 0, 3, 1)),
    "fortran": Layout(order=ORDERS["fortran"]),
    "unaligned": Layout(shift_bytes=1),
}

every_function = pytest.mark.parametrize("function", FUNCTIONS)


def _problem(function, dtype=np.float32):
    return pooling_problem(function, POOLING, dtype, np.random.default_rng(0))


def _order_of(array):
    return tuple(np.argsort(array.strides)[::-1].tolist())


@every_function
@pytest.mark.parametrize("order", ["c", "channels_last"])
def test_results_keep_the_memory_order(backend, function, order):
    problem = _problem(function)
    layout = Layout(order=ORDERS[order])
    results = problem.call(*(backend.input(each, layout).array for each in problem.inputs))
    assert {_order_of(each) for each in results} == {ORDERS[order]}
    problem.check(map(backend.get, results))


@pytest.mark.parametrize("function", ["max_pool", "avg_pool"])
def test_fortran_order_is_kept_where_no_position_is_sought(backend, function):
    problem = _problem(function)
    (y,) = problem.call(backend.put(np.asfortranarray(problem.inputs[0])))
    assert _order_of(y) == ORDERS["fortran"]
    problem.check([backend.get(y)])


@pytest.mark.parametrize(
    ("function", "leader"), [("max_pool_grad", 0), ("max_pool_grad_with_argmax", 1)]
)
@pytest.mark.parametrize("orders", [("c", "channels_last"), ("channels_last", "c")], ids="-".join)
def test_dx_follows_x_or_index_and_not_dy(backend, function, leader, orders):
    problem = _problem(function)
    inputs = [
        backend.input(values, Layout(order=ORDERS[order])).array
        for values, order in zip(problem.inputs, orders, strict=True)
    ]
    (dx,) = problem.call(*inputs)
    assert _order_of(dx) == ORDERS[orders[leader]]
    problem.check([backend.get(dx)])


@every_function
@pytest.mark.parametrize("name", AWKWARD)
def test_any_strides_for_inputs_and_for_out(backend, function, name):
    for dtype in FLOATS[1:]:
        problem = _problem(function, dtype)
        replace(problem, input_layout=AWKWARD[name]).run(backend)
        replace(problem, output_layout=AWKWARD[name]).run(backend)
        replace(problem, input_layout=AWKWARD[name], output_layout=AWKWARD["gaps"]).run(backend)


def test_lists_are_arrays():
    assert_array_equal(pyops.max_pool([[1, 2], [4, 3]], (2, 2)), np.array([[4]]), strict=True)


def test_out_is_returned(backend):
    x = backend.put(np.arange(4.0))
    y, index = backend.put(np.zeros(2)), backend.put(np.zeros(2, np.int64))
    assert pyops.max_pool(x, (2,), out=y) is y
    returned = pyops.max_pool_with_argmax(x, (2,), out=(y, index))
    assert returned[0] is y
    assert returned[1] is index


def test_out_may_lie_right_beside_the_input(backend):
    buffer = backend.put(np.array([1, 2, 4, 3, 0, 0], np.float32))
    x = backend.view(buffer, (4,), np.float32, (4,))
    pyops.max_pool(x, (2,), out=backend.view(buffer, (2,), np.float32, (4,), 16))
    assert backend.get(buffer).tolist() == [1, 2, 4, 3, 2, 4]


def test_calls_that_differ_only_in_strides_or_dtype_do_not_share_a_plan(backend):
    x = np.random.default_rng(0).standard_normal((4, 4)).astype(np.float32)
    unaligned = CPU.input(x, AWKWARD["unaligned"]).array
    variants = [x, x.T, x.view(np.int32), x.view(np.uint32), x.view(">u4"), unaligned]
    for variant in variants * 2:
        expected = variant.reshape(4, 2, 2).max(axis=-1)
        assert_array_equal(backend.call(pyops.max_pool, variant, (2,)), expected, strict=True)


@every_function
def test_a_repeated_call_reads_its_own_arrays(backend, function):
    for seed in range(3):
        problem = pooling_problem(function, POOLING, np.float32, np.random.default_rng(seed))
        problem.check(map(backend.get, problem.call(*map(backend.put, problem.inputs))))


@pytest.mark.cuda
@every_function
@pytest.mark.parametrize("order", ["c", "channels_last"])
def test_device_keyword_takes_and_returns_numpy_arrays(function, order):
    problem = _problem(function)
    inputs = [CPU.input(each, Layout(order=ORDERS[order])).array for each in problem.inputs]
    results = problem.call(*inputs, device="cuda")
    assert {_order_of(each) for each in results} == {ORDERS[order]}
    problem.check(map(CPU.get, results))


@pytest.mark.cuda
@every_function
@pytest.mark.parametrize("name", AWKWARD)
def test_device_keyword_takes_any_strides(function, name):
    problem = _problem(function)
    problem.keywords["device"] = "cuda:0"
    replace(problem, input_layout=AWKWARD[name], output_layout=AWKWARD[name]).run(CPU)
