"""The same call gives the same bits: at any address, and with or from any number of threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyops
from tests.support.backends import CPU
from tests.support.pooling_geometries import MULTI_TILE, random_geometry
from tests.support.pooling_problems import FUNCTIONS, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.problems import every_kernel

# Only sums depend on their order; all other results are compared exactly everywhere.
SUMMING = [name for name in FUNCTIONS if any(word in name for word in ("pool_grad", "avg", "lp"))]


def _bytes(problem, backend):
    return [result.tobytes() for result in problem.run(backend)]


def _check_any_address(problem, backend):
    aligned = _bytes(problem, backend)
    for shift in (1, 2):
        assert _bytes(problem.laid_out(shift_elements=shift), backend) == aligned, str(problem)


@every_kernel(*SUMMING)
def test_the_address_does_not_change_a_sum(kernel):
    rng = np.random.default_rng(0)
    problems = []
    for dtype in (np.float32, np.float32, np.float64, np.float16) * 40:
        pooling, order = random_geometry(rng)
        problems.append(pooling_problem(kernel.operator, pooling, dtype, rng).laid_out(order=order))
    kernel.check_all(problems, _check_any_address)


@pytest.mark.usefixtures("restore_thread_count")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_thread_count_does_not_change_a_result(function):
    rng = np.random.default_rng(1)
    for name in ("large 3/2 planes", "one very wide row", "3/1 volumes", "3/2 with 64 channels"):
        problem = pooling_problem(function, Pooling(*MULTI_TILE[name]), np.float32, rng)
        results = []
        for threads in (1, 2, 3, 7):
            pyops.set_num_threads(threads)
            assert pyops.get_num_threads() == threads
            results.append(_bytes(problem, CPU))
        assert results.count(results[0]) == len(results), name


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (-1, ValueError), (2.0, TypeError)])
@pytest.mark.usefixtures("restore_thread_count")
def test_a_thread_count_is_a_positive_int(count, error):
    with pytest.raises(error):
        pyops.set_num_threads(count)


def test_python_threads_share_plans(backend):
    rng = np.random.default_rng(2)
    poolings = [random_geometry(rng)[0] for _ in range(2)]
    problems = [
        pooling_problem(function, pooling, np.float32, rng)
        for function in FUNCTIONS
        for pooling in poolings * 4
    ]
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(lambda problem: _bytes(problem, backend), problems))
    assert concurrent == [_bytes(problem, backend) for problem in problems]
