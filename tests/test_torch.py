"""PyTorch tensors run in place, on their own device and stream."""

import numpy as np
import pytest

import pyops
from tests.support.frameworks import SPIN_CYCLES, on_the_gpu
from tests.support.pooling_problems import DTYPES, FUNCTIONS, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.windows import Window

POOLING = Pooling((2, 8, 9, 12), Window((3, 3), 2, 1))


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


def test_writing_to_out_is_seen_by_autograd(torch, device):
    weight = torch.ones(2, device=device, requires_grad=True)
    saved = torch.ones(2, device=device)
    loss = (weight * saved).sum()
    pyops.max_pool(torch.arange(4.0, device=device), (2,), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("requires_grad", [False, True])
def test_sparse_nested_and_complex_tensors_are_refused(torch, requires_grad):
    nested = torch.nested.nested_tensor([torch.eye(4)] * 2, layout=torch.jagged)
    for x in (torch.eye(4).to_sparse(), nested, torch.eye(4) * 1j):
        with pytest.raises(TypeError, match=r"^max_pool: "):
            pyops.max_pool(x.requires_grad_(requires_grad), (2, 2))


def test_a_meta_tensor_gives_a_meta_tensor(torch):
    y = pyops.max_pool(torch.eye(4, device="meta"), (2, 2))
    assert (y.shape, y.is_meta) == ((2, 2), True)


def test_a_subclass_is_kept(torch):
    class Image(torch.Tensor):
        pass

    y = pyops.max_pool(torch.arange(4.0).as_subclass(Image), (2,))
    assert (type(y), y.tolist()) == (Image, [1, 3])


def test_a_large_result_is_an_ordinary_tensor(torch):
    y = pyops.max_pool(torch.ones(2**21 + 2), (2,))
    assert y.resize_(2**21)[: 2**20 + 1].eq(1).all()


def test_a_result_too_large_for_the_device_is_a_memory_error(torch, device):
    with pytest.raises(MemoryError, match="space_to_batch"):
        pyops.space_to_batch(torch.ones(1, 1, device=device), (1,), 2**47)


def test_forked_loader_workers_pool_and_draw_afresh(torch):
    image = torch.rand(64, 128, 128)
    pooled = pyops.max_pool(image, (2, 2))  # starts the parent's threads

    def collate(_):
        same = torch.equal(pyops.max_pool(image, (2, 2)), pooled)
        return same, pyops.random_choice_with_mask(image > 0.5, 4)[0].tolist()

    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, collate_fn=collate, multiprocessing_context="fork", timeout=60
    )
    same, draws = zip(*loader, *loader, strict=True)
    assert all(same)
    assert len(set(map(str, draws))) == 8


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


def test_tensors_of_one_size_are_told_apart(torch, device):
    """A repeated call takes a shortcut, which must notice each of these."""
    x = torch.arange(1.0, 17, device=device).view(4, 4)
    negated = torch.complex(x, x).conj().imag
    variants = [x, x.mT, x.view(2, 8), x.int(), x.cpu(), negated, negated.resolve_neg(), -negated]
    raw = torch.frombuffer(bytearray(b"\0" + x.cpu().numpy().tobytes()), dtype=x.dtype, offset=1)
    for each in (*variants, x.cpu(), raw.view(4, 4), x, x.clone().requires_grad_()):
        expected = pyops.max_pool(each.detach().resolve_neg().cpu().numpy(), (2, 2))
        for y in (pyops.max_pool(each, (2, 2)) for _ in range(2)):
            assert (y.device, y.dtype, y.requires_grad) == (
                each.device,
                each.dtype,
                each.requires_grad,
            )
            assert y.tolist() == expected.tolist()


def test_a_repeated_call_follows_the_registry(torch):
    x = torch.ones(4)

    def pooled():
        return [pyops.max_pool(x, (2,)).tolist() for _ in range(2)]

    assert pooled() == [[1, 1]] * 2
    signatures = [(["float32"], ["float32"])]
    name = pyops.registry.register("max_pool", lambda call: call.outputs[0].fill(7), signatures)
    try:
        assert pooled() == [[7, 7]] * 2
        with pyops.registry.use("max_pool.cpu.reference"):
            assert pooled() == [[1, 1]] * 2
    finally:
        pyops.registry.unregister(name)


def test_vmap_draws_from_an_empty_batch(torch):
    draw = torch.vmap(lambda mask: pyops.random_choice_with_mask(mask, 3, seed=1))
    index, valid = draw(torch.ones(0, 4, 5, dtype=torch.bool))
    assert (index.shape, index.dtype) == ((0, 3, 2), torch.int64)
    assert (valid.shape, valid.dtype) == ((0, 3), torch.bool)


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_masked_tensor_is_refused_by_name(torch):
    x = torch.ones(4)
    with pytest.raises(TypeError, match="max_pool: got a MaskedTensor"):
        pyops.max_pool(torch.masked.masked_tensor(x, x > 0), (2,))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_repeated_call_is_still_seen_by_tracers(torch, device, requires_grad):
    from torch.fx.experimental.proxy_tensor import make_fx

    def pool(x):
        return pyops.max_pool(x, (2,))

    x = torch.tensor([1.0, 2, 4, 3], device=device, requires_grad=requires_grad)
    tracers = [
        make_fx(pool),
        make_fx(pool, pre_dispatch=True),
        lambda x: torch.jit.trace(pool, x),
        lambda _: lambda x: torch.vmap(lambda _: pool(x))(x)[0],
    ]
    for trace in tracers:
        assert [pool(x).tolist() for _ in range(2)] == [[2, 4]] * 2
        assert trace(x)(-x).tolist() == [-1, -3]
