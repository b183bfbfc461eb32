"""An index outside its plane is an IndexError, and is never followed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyops
from tests.support.expectations import Exactly
from tests.support.pooling_reference import Pooling
from tests.support.problems import Problem, every_kernel
from tests.support.values import pick
from tests.support.windows import Window

OPERATOR = "max_pool_grad_with_argmax"
GEOMETRIES = [
    ((3, 12, 32), Window((2, 2)), False),
    ((3, 12, 32), Window((3, 3), 2, 1), False),
    ((2, 5, 6, 7), Window((3, 3, 3), 1, 1), False),
    ((2, 9, 10, 16), Window((3, 3), 2, 1), True),
    ((6, 8, 8), Window((2, 2)), True),
    ((70,), Window((2,), 3, 1), False),
    # Too many cells for the GPU to place them.
    ((2, 150, 140), Window((3, 3), 1, 1), False),
]


def _bad_index_problem(function, pooling, dtype, bad, place, rng):
    """It expects the result of all the other indices."""
    x = rng.standard_normal(pooling.input_shape, np.float32)
    dy = rng.standard_normal(pooling.output_shape, np.float32)
    keywords = {**pooling.keywords(), "compact": dtype == np.uint8}
    positions, index = pooling.argmax(x), pooling.argmax(x, keywords["compact"]).astype(dtype)
    index.flat[place], dy.flat[place] = bad, 0
    if function == OPERATOR:
        values, expected = dy, pooling.scattered_sum(dy, positions)
    else:
        # The reference takes -1 for no position.
        positions.flat[place] = -1
        method = {"max_unpool": "unpool", "max_unpool_grad": "unpool_gradient"}.get(
            function, "take"
        )
        values = dy if function == "max_unpool" else x
        expected = Exactly(getattr(pooling, method)(values, positions))
    if values is dy:
        dy.flat[place], keywords["input_shape"] = 1000, pooling.input_shape
    note = f"with index {bad} at {place}"
    return Problem(function, (values, index), keywords, (expected,), note=note)


def _check_is_reported(problem, backend):
    inputs = [backend.input(values, problem.input_layout).array for values in problem.inputs]
    dx = backend.output(problem.expected[0].shape, np.float32, problem.output_layout)
    if backend.device == "cpu":
        with pytest.raises(IndexError, match=problem.function):
            problem.call(*inputs, out=dx.array)
        dx.read()
    else:
        problem.call(*inputs, out=dx.array)
        with pytest.raises(IndexError, match=problem.function):
            pyops.synchronize()
        problem.check([dx.read()])


@every_kernel(OPERATOR, "max_unpool", "max_unpool_grad", "take_at_index")
def test_every_kernel_reports_a_bad_index(kernel):
    rng = np.random.default_rng(0)
    problems = []
    for geometry in GEOMETRIES:
        pooling = Pooling(*geometry)
        bad_values = {
            # 2**32 and its successor would be good indices if they were cut to 32 bits.
            np.int64: (-1, pooling.plane_size, 2**32, 2**32 + 1, -(2**63), 2**63 - 1),
            np.int32: (-1, pooling.plane_size, -(2**31), 2**31 - 1),
            np.uint8: (pooling.window.tap_count, 255),
        }
        for dtype, values in bad_values.items():
            for bad in values:
                place = 0 if bad in (2**32, 2**32 + 1) else pick(rng, (0, 11, -1))
                problems.append(
                    _bad_index_problem(kernel.operator, pooling, dtype, bad, place, rng)
                )
        if pooling.window.padding:
            # The first window's first tap is padding.
            problems.append(_bad_index_problem(kernel.operator, pooling, np.uint8, 0, 0, rng))
    kernel.check_all(problems, _check_is_reported)


def _gradient_on_gpu(index):
    dy, index = pyops.to_device(np.ones(2, np.float32)), pyops.to_device(np.array(index))
    return pyops.max_pool_grad_with_argmax(dy, index, (4,), (2,))


@pytest.mark.cuda
def test_a_gpu_reports_once_at_the_next_copy_back():
    dx = _gradient_on_gpu([0, 4])
    with pytest.raises(IndexError, match=OPERATOR):
        dx.numpy()
    assert dx.numpy().tolist() == [1, 0, 0, 0]


@pytest.mark.cuda
def test_a_gpu_reports_to_the_calling_thread_alone():
    dy, good = pyops.to_device(np.ones(2, np.float32)), pyops.to_device(np.array([0, 3]))
    _gradient_on_gpu([0, 4])

    def innocent_work():
        pyops.synchronize()
        return pyops.max_pool_grad_with_argmax(dy, good, (4,), (2,)).numpy().tolist()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(innocent_work).result() == [1, 0, 0, 1]
    # The other thread has waited for the device, so the next index-taking call sees the record.
    with pytest.raises(IndexError, match=OPERATOR):
        pyops.max_pool_grad_with_argmax(dy, good, (4,), (2,))
    pyops.synchronize()


@pytest.mark.cuda
def test_the_device_keyword_reports_at_once():
    with pytest.raises(IndexError, match=OPERATOR):
        pyops.max_pool_grad_with_argmax(np.ones(2), np.array([0, 4]), (4,), (2,), device="cuda")
    pyops.synchronize()
