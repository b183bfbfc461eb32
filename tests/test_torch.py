"""PyTorch tensors run in place, on their own device and stream."""

import numpy as np
import pytest

import pyops
from tests.support.pooling_problems import DTYPES, FUNCTIONS, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.windows import Window

POOLING = Pooling((2, 8, 9, 12), Window((3, 3), 2, 1))
# Tens of milliseconds: work on a stream that did not wait for this would finish first.
SPIN_CYCLES = 50_000_000


# Imported late, so that runs which leave these tests out, as under a sanitizer, don't load it.
@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.large])])
def device(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return request.param


on_the_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.large])], indirect=True
)


def _tensor(torch, array, device):
    raw = torch.from_numpy(array.view(np.uint8).copy()).to(device)
    return raw.view(getattr(torch, array.dtype.name))


def _check(torch, problem, results, device):
    arrays = []
    for result, expected in zip(results, problem.expected, strict=True):
        assert (result.device.type, result.dtype) == (device, getattr(torch, expected.dtype.name))
        arrays.append(result.contiguous().view(torch.uint8).cpu().numpy().view(expected.dtype))
    problem.check(arrays)


def _problem(function, dtype=np.float32, seed=0):
    return pooling_problem(function, POOLING, dtype, np.random.default_rng(seed))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_dtype_gives_tensors_on_the_same_device(torch, device, function):
    for seed, dtype in enumerate(DTYPES[function]):
        problem = _problem(function, dtype, seed)
        results = problem.call(*(_tensor(torch, each, device) for each in problem.inputs))
        _check(torch, problem, results, device)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_channels_last_memory_format_is_kept(torch, device, function):
    problem = _problem(function)
    inputs = [_tensor(torch, each, device) for each in problem.inputs]
    results = problem.call(*(each.to(memory_format=torch.channels_last) for each in inputs))
    assert all(each.is_contiguous(memory_format=torch.channels_last) for each in results)
    _check(torch, problem, results, device)


def test_views_as_input_and_out(torch, device):
    x = torch.arange(12.0, device=device)[2::2].expand(2, 5)
    buffer = torch.zeros(2, 5, device=device)
    out = buffer[:, 1::2]
    assert pyops.max_pool(x, (2,), out=out) is out
    assert buffer.tolist() == [[0, 4, 0, 8, 0]] * 2


def test_a_lazily_negated_view_means_its_negated_values(torch, device):
    x = torch.tensor([1j, 2j, 4j, 3j], device=device).conj().imag
    assert x.is_neg()
    assert pyops.max_pool(x, (2,)).tolist() == [-1, -3]


def test_a_tensor_that_needs_a_gradient_is_never_silently_detached(torch, device):
    x = torch.arange(4.0, device=device, requires_grad=True)
    with pytest.raises(TypeError, match="grad"):
        pyops.max_pool(x, (2,))
    with torch.no_grad():
        assert pyops.max_pool(x, (2,)).tolist() == [1, 3]


def test_writing_to_out_is_seen_by_autograd(torch, device):
    weight = torch.ones(2, device=device, requires_grad=True)
    saved = torch.ones(2, device=device)
    loss = (weight * saved).sum()
    pyops.max_pool(torch.arange(4.0, device=device), (2,), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_without_plain_memory_are_refused(torch):
    for x in (torch.eye(4).to_sparse(), torch.eye(4, device="meta"), torch.eye(4) * 1j):
        with pytest.raises((TypeError, ValueError), match="max_pool"):
            pyops.max_pool(x, (2, 2))


@on_the_gpu
@pytest.mark.parametrize("how", ["current", "keyword"])
def test_work_is_ordered_on_the_stream(torch, device, how):
    x, y = torch.zeros(4, device=device), torch.zeros(2, device=device)
    # Loading a kernel for the first time can wait for the device, and would hide a wrong stream.
    pyops.max_pool(x.fill_(0), (2,), out=y)
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SPIN_CYCLES)
        x.fill_(5)
        if how == "current":
            pyops.max_pool(x, (2,), out=y)
    if how == "keyword":
        pyops.max_pool(x, (2,), out=y, stream=stream)
    stream.synchronize()
    assert y.tolist() == [5, 5]


@on_the_gpu
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_captured_graph_replays_on_new_data(torch, device, function):
    problem = _problem(function)
    fresh = [_tensor(torch, each, device) for each in problem.inputs]
    problem.call(*fresh)
    static = [torch.zeros_like(each) for each in fresh]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = problem.call(*static)
    for target, source in zip(static, fresh, strict=True):
        target.copy_(source)
    for _ in range(2):
        graph.replay()
        _check(torch, problem, results, device)


@on_the_gpu
def test_a_recorded_bad_index_is_not_raised_during_capture(torch, device):
    dy = torch.ones(2, device=device)
    good, bad = torch.tensor([0, 3], device=device), torch.tensor([0, 4], device=device)
    pyops.max_pool_grad_with_argmax(dy, bad, (4,), (2,))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dx = pyops.max_pool_grad_with_argmax(dy, good, (4,), (2,))
    with pytest.raises(IndexError, match="max_pool_grad_with_argmax"):
        pyops.synchronize()
    graph.replay()
    assert dx.tolist() == [1, 0, 0, 1]


@on_the_gpu
def test_tensors_on_different_devices_are_refused(torch, device):
    with pytest.raises((TypeError, ValueError), match="max_pool_grad"):
        pyops.max_pool_grad(torch.ones(4, device=device), torch.ones(2), (2,))
