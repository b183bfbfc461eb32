"""Gradients, `torch.func` and the modes that training runs in."""

import numpy as np
import pytest

import pyops
from tests.support.differentiable import CASES, WINDOW, distinct
from tests.support.frameworks import SPIN_CYCLES, on_the_gpu

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def _bound(torch, case, device):
    def convert(array):
        return torch.tensor(array, device=device)

    return case.bound(convert), convert(distinct(case.shape)).requires_grad_()


def _gradient(torch, function, x):
    y = function(x)
    return torch.autograd.grad(y, x, y.detach().cos())[0]


@every_case
def test_gradcheck(torch, device, case):
    function, x = _bound(torch, case, device)
    assert torch.autograd.gradcheck(
        function, x, check_forward_ad=case.twice, check_batched_grad=True
    )
    if case.twice:
        assert torch.autograd.gradgradcheck(function, x, fast_mode=True, check_fwd_over_rev=True)


@every_case
def test_vmap_and_grad_nest_either_way(torch, device, case):
    function, x = _bound(torch, case, device)
    batch = torch.stack([x, -x, x.flip(-1)], 1).detach().requires_grad_()

    def loss(each):
        return function(each).sin().sum()

    entries = batch.unbind(1)
    assert torch.equal(torch.vmap(function, 1)(batch), torch.stack(list(map(function, entries))))
    expected = torch.stack([_gradient(torch, function, each) for each in entries], 1)
    torch.testing.assert_close(torch.vmap(torch.func.grad(loss), 1, 1)(batch), expected)
    torch.testing.assert_close(
        torch.func.grad(lambda all: torch.vmap(loss, 1)(all).sum())(batch), expected
    )
    torch.testing.assert_close(_gradient(torch, torch.vmap(function, 1), batch), expected)


def test_jacobians_and_hessians_match_pytorchs(torch):
    x = torch.tensor(distinct((1, 1, 4, 4)))
    functions = [
        lambda x, pool=pool: pool(x * x.sin(), 3, 1, 1).square().sum((0, 1, 2))
        for pool in (pyops.max_pool, torch.nn.functional.max_pool2d)
    ]
    for transform in (torch.func.jacrev, torch.func.jacfwd, torch.func.hessian):
        torch.testing.assert_close(*(transform(function)(x) for function in functions))
    torch.testing.assert_close(*(torch.func.vjp(f, x)[1](x[0, 0, 0]) for f in functions))


def test_an_outer_transform_differentiates_what_the_inner_one_holds_constant(torch):
    def slope(x):
        return torch.func.grad(lambda w: (w * pyops.max_pool(x, (2,))).sum())(x.new_ones(()))

    assert torch.func.grad(slope)(torch.tensor([1.0, 2, 4, 3])).tolist() == [0, 1, 1, 0]


def test_functionalize_and_inference_mode(torch):
    x = torch.arange(4.0)
    assert torch.func.functionalize(lambda x: pyops.max_pool(x + 1, (2,)))(x).tolist() == [2, 4]
    with torch.inference_mode():
        y = pyops.max_pool(x, (2,))
        assert y.is_inference()
        assert pyops.min_pool(x, (2,), out=y).tolist() == [0, 2]


def test_a_result_may_be_changed_in_place(torch):
    x = torch.tensor([-2.0, -1, 4, 3], requires_grad=True)
    pyops.max_pool(x, (2,)).relu_().sum().backward()
    assert x.grad.tolist() == [0, 0, 1, 0]


def test_a_backward_pass_of_ones_own_may_call_pyops_under_any_transform(torch):
    class Pool(torch.autograd.Function):
        forward = staticmethod(lambda x: pyops.max_pool(x, (2,)))
        setup_context = staticmethod(lambda ctx, inputs, _: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, dy: pyops.max_pool_grad(*ctx.saved_tensors, dy, (2,)))

    x, dy = torch.tensor([1.0, 2, 4, 3]), torch.tensor([5.0, 6])
    with torch.no_grad():
        assert torch.func.vjp(Pool.apply, x)[1](dy)[0].tolist() == [0, 5, 6, 0]
    jacobian = torch.autograd.functional.jacobian(Pool.apply, x, vectorize=True)
    assert jacobian.tolist() == [[0, 1, 0, 0], [0, 0, 1, 0]]


def test_vmap_names_the_shape_of_an_entry_in_errors(torch):
    with pytest.raises(ValueError, match=r"ambiguous for shape \(4, 4, 4\)"):
        torch.vmap(lambda x: pyops.max_pool(x, 2))(torch.ones(2, 4, 4, 4))


@pytest.mark.parametrize(
    ("kernel", "dtype"), [((16, 16), "uint8"), ((17, 16), "uint16"), ((257, 256), "int64")]
)
def test_max_pooling_keeps_only_the_smallest_index(torch, device, kernel, dtype):
    x = torch.randn(1, 2, 260, 256, device=device, requires_grad=True)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        y = pyops.max_pool(x, kernel)
    assert [(each.dtype, each.shape) for each in kept] == [(getattr(torch, dtype), y.shape)]
    expected = torch.nn.functional.max_pool2d(x, kernel)
    assert torch.equal(*(torch.autograd.grad(each.sum(), x)[0] for each in (y, expected)))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("pool", [pyops.adaptive_avg_pool, pyops.adaptive_max_pool])
def test_dx_has_the_memory_format_of_x(torch, device, pool, size, channels_last):
    formats = [torch.contiguous_format, torch.channels_last]
    x = torch.randn(2, 3, 4, 6, device=device).to(memory_format=formats[channels_last])
    plain = x.detach().contiguous().requires_grad_()
    # The later calls are repeats, which take a shortcut.
    for dy_format in formats * 2:
        y = pool(x.requires_grad_(), size)
        dy = torch.randn(y.shape, device=device).to(memory_format=dy_format)
        dx = torch.autograd.grad(y, x, dy)[0]
        assert dx.stride() == x.stride()
    torch.testing.assert_close(dx, torch.autograd.grad(pool(plain, size), plain, dy)[0])


def test_a_repeated_call_follows_the_mode_that_it_is_in(torch, device):
    x = torch.tensor([1.0, 2, 4, 3], device=device, requires_grad=True)
    for is_recorded in (True, True, False, False, True, True):
        with torch.set_grad_enabled(is_recorded):
            y = pyops.max_pool(x, (2,))
        assert (y.requires_grad, y.tolist()) == (is_recorded, [2, 4])
    (dx,) = torch.autograd.grad(y, x, y, create_graph=True)
    assert torch.autograd.grad(dx.sum(), x)[0].tolist() == [0, 1, 1, 0]
    with torch.autograd.forward_ad.dual_level():
        dual = pyops.max_pool(torch.autograd.forward_ad.make_dual(x, -x), (2,))
        assert torch.autograd.forward_ad.unpack_dual(dual).tangent.tolist() == [-2, -4]


def test_block_moves_differentiate_complex_numbers(torch):
    x = torch.randn(4, 1, 2, 2, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: pyops.batch_to_space(x.conj(), 2, 1), x)


def test_the_max_gradient_is_constant_in_x(torch):
    x = torch.tensor([1.0, 2, 4, 3], requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: pyops.max_pool_grad(x, x.new_ones(2), (2,)), x.double(), check_forward_ad=True
    )


def test_lp_pooling_refuses_the_derivatives_that_it_lacks(torch):
    x = torch.arange(1.0, 5, requires_grad=True)
    (dx,) = torch.autograd.grad(pyops.lp_pool(x, (2,)).sum(), x, create_graph=True)
    with pytest.raises(TypeError, match="differentiable only once"):
        dx.sum().backward()
    with pytest.raises(TypeError, match="no forward-mode"):
        torch.func.jvp(lambda x: pyops.lp_pool(x, (2,)), (x,), (x,))


def test_out_never_drops_a_gradient(torch):
    x, out = torch.arange(4.0), torch.zeros(2)
    for tensor in (x, out):
        tensor.requires_grad_()
        with pytest.raises(ValueError, match="out= can't be differentiated"):
            pyops.max_pool(x, (2,), out=out)
        with torch.no_grad():
            assert pyops.max_pool(x, (2,), out=out).tolist() == [1, 3]
        tensor.requires_grad_(False)


def test_errors_name_the_function_that_was_called(torch):
    x = torch.ones(4, requires_grad=True)
    with pytest.raises(ValueError, match=r"^max_pool: .*leave no output"):
        pyops.max_pool(x, (5,))
    with pytest.raises(ValueError, match=r"^max_pool: device='cuda'"):
        pyops.max_pool(x, (2,), device="cuda")
    with pytest.raises(TypeError, match="of one kind"):
        pyops.take_at_index(x, np.array([0, 2]), (2,))


def test_training_under_autocast_checkpointing_and_deterministic_mode(torch, device):
    from torch.utils.checkpoint import checkpoint

    convolution = torch.nn.Conv2d(2, 4, 1, device=device)
    x = torch.randn(2, 2, 9, 9, device=device, requires_grad=True)

    def step(x):
        return pyops.adaptive_avg_pool(pyops.max_pool(convolution(x), **WINDOW), 3)

    torch.use_deterministic_algorithms(True)
    try:
        with torch.autocast(device, torch.bfloat16):
            results = step(x), checkpoint(step, x, use_reentrant=False)
        gradients = [torch.autograd.grad(y.float().square().sum(), x)[0] for y in results]
    finally:
        torch.use_deterministic_algorithms(False)
    assert results[0].dtype == torch.bfloat16
    assert gradients[0].any()
    assert torch.equal(*gradients)


def test_vmap_draws_as_its_randomness_says(torch, device):
    masks = torch.ones(3, 1000, dtype=torch.bool, device=device)

    def draw(mask, seed=None):
        return pyops.random_choice_with_mask(mask, 4, seed=seed)[0]

    assert len(torch.vmap(draw, randomness="different")(masks).unique(dim=0)) == 3
    assert len(torch.vmap(draw, randomness="same")(masks).unique(dim=0)) == 1
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(draw)(masks)
    with pytest.raises(ValueError, match="vmap would keep one draw"):
        torch.vmap(draw)(masks, seed=np.random.default_rng(0))
    seeds = torch.arange(3, device=device)
    expected = torch.stack([draw(masks[0], seed) for seed in range(3)])
    assert torch.equal(torch.vmap(draw)(masks, seeds), expected)
    sampled = torch.vmap(lambda mask, seed: pyops.MaskSampler(mask).sample(4, seed=seed)[0])
    assert torch.equal(sampled(masks, seeds), expected)
    assert torch.equal(torch.vmap(draw)(masks, seed=2**63)[2], draw(masks[2], 2**63))


@on_the_gpu
@pytest.mark.parametrize("how", ["current", "keyword"])
def test_the_backward_pass_follows_a_side_stream(torch, device, how):
    x = torch.zeros(4, device=device, requires_grad=True)
    values = torch.tensor([1.0, 2, 4, 3], device=device)
    _gradient(torch, lambda x: pyops.max_pool(x, (2,)), x)  # loads the kernels, which may wait
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SPIN_CYCLES)
        shifted = x + values
        if how == "current":
            y = pyops.max_pool(shifted, (2,))
    if how == "keyword":
        y = pyops.max_pool(shifted, (2,), stream=stream)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SPIN_CYCLES)
        assert torch.autograd.grad(y, x, y * 2)[0].tolist() == [0, 4, 8, 0]


@on_the_gpu
def test_a_training_step_replays_in_a_cuda_graph(torch, device):
    def step(x):
        return pyops.avg_pool(pyops.max_pool(x, **WINDOW), 2)

    samples = [torch.randn(2, 3, 9, 9, device=device, requires_grad=True) for _ in range(3)]
    graphed = torch.cuda.make_graphed_callables(step, (samples[0],))
    for x in samples[1:]:
        assert torch.equal(_gradient(torch, graphed, x), _gradient(torch, step, x))


@on_the_gpu
def test_a_bad_index_is_reported_to_the_caller_and_not_to_a_later_backward_pass(torch, device):
    x = torch.ones(4, device=device, requires_grad=True)
    y = pyops.take_at_index(x, torch.tensor([0, 4], device=device), (2,))
    y.sum().backward()
    with pytest.raises(IndexError, match="take_at_index"):
        pyops.synchronize()
    pyops.max_pool(x, (2,)).sum().backward()
    assert x.grad.tolist() == [2, 0, 1, 0]


def test_a_vectorised_jacobian_in_forward_mode(torch):
    jacobian = torch.autograd.functional.jacobian
    x = torch.tensor([1.0, 2, 4, 3])
    found = jacobian(lambda x: pyops.max_pool(x, (2,)), x, vectorize=True, strategy="forward-mode")
    assert found.tolist() == [[0, 1, 0, 0], [0, 0, 1, 0]]
