"""`pyops.torch`: layers that act as PyTorch's, and `convert`."""

import copy
import logging
import pickle

import pytest

import pyops
from tests.support.differentiable import distinct

_POOLS = {
    "MaxPool": [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True, "return_indices": True},
        {"kernel_size": [2], "stride": (1,), "dilation": 2},
    ],
    "AvgPool": [
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
        {"kernel_size": 2, "padding": 1, "count_include_pad": False},
    ],
    "AdaptiveMaxPool": [{"output_size": 1}, {"output_size": 4, "return_indices": True}],
    "AdaptiveAvgPool": [{"output_size": 1}, {"output_size": 4}],
}
LAYERS = [
    *(
        (f"{kind}{axes}d", arguments, (2, 3, *(6, 7, 5)[:axes]))
        for kind, variants in _POOLS.items()
        for arguments in variants
        for axes in (1, 2, 3)
    ),
    ("AdaptiveAvgPool2d", {"output_size": (None, 3)}, (2, 3, 6, 7)),
    ("PixelShuffle", {"upscale_factor": 2}, (2, 8, 3, 5)),
    ("PixelUnshuffle", {"downscale_factor": 3}, (2, 9, 6, 3)),
]


@pytest.fixture
def ours(torch):
    return pytest.importorskip("pyops.torch")


def _results_and_gradient(torch, layer, x, *arguments):
    results = layer(x, *arguments)
    y = results[0] if isinstance(results, tuple) else results
    return results, torch.autograd.grad(y, x, y.detach().cos())[0]


def _runs_pyops(y):
    return "Differentiated" in y.grad_fn.name()


@pytest.mark.parametrize(("name", "arguments", "shape"), LAYERS, ids=str)
def test_a_layer_acts_as_pytorchs(torch, ours, device, name, arguments, shape):
    layer, original = (getattr(module, name)(**arguments) for module in (ours, torch.nn))
    assert isinstance(layer, type(original))
    batch = torch.tensor(distinct(shape), device=device, requires_grad=True)
    # PyTorch's pixel shuffles fail on an empty batch's gradient.
    for x in (batch, batch[0]) if "Pixel" in name else (batch, batch[0], batch[:0]):
        found, expected = (_results_and_gradient(torch, each, x) for each in (layer, original))
        torch.testing.assert_close(found, expected)
    results = layer(batch)
    assert _runs_pyops(results[0] if isinstance(results, tuple) else results)
    half = batch.detach().bfloat16()
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(layer(half), original(half), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("plane", [(6, 9, 3), (7, 8, 6)])
def test_unpooling_acts_as_pytorchs(torch, ours, device, axes, ceil_mode, plane):
    x = torch.tensor(distinct((2, 2, *plane[:axes])), device=device)
    pool = getattr(torch.nn, f"MaxPool{axes}d")(3, return_indices=True, ceil_mode=ceil_mode)
    y, index = pool(x)
    layer, original = (getattr(module, f"MaxUnpool{axes}d")(3) for module in (ours, torch.nn))
    y.requires_grad_()
    for size in (x.shape, list(plane[:axes])):
        torch.testing.assert_close(
            *(_results_and_gradient(torch, each, y, index, size) for each in (layer, original))
        )
        assert _runs_pyops(layer(y, index, size))
    half, index = pool(layer(y, index, x.shape).repeat(1, 1, *[3] * axes).detach())
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(*(each(half.bfloat16(), index) for each in (layer, original)))
    with pytest.raises(ValueError, match="output_size"):
        layer(y, index, [99] * axes)


def test_what_pyops_would_do_otherwise_is_left_to_pytorch(torch, ours):
    x = torch.arange(16).view(1, 1, 4, 4) ** 2
    for name, arguments, tensor in [
        ("AvgPool2d", {"kernel_size": 2}, x),
        ("AvgPool2d", {"kernel_size": 2, "divisor_override": 3}, x.float()),
        ("MaxPool2d", {"kernel_size": 2, "dilation": 5, "padding": 1}, x.float()),
        ("AdaptiveAvgPool2d", {"output_size": 0}, x.float()),
        ("PixelUnshuffle", {"downscale_factor": 2}, x[:0]),
    ]:
        results = (getattr(module, name)(**arguments)(tensor) for module in (ours, torch.nn))
        assert torch.equal(*results)
    assert torch.fx.symbolic_trace(ours.MaxPool2d(2))(x.float()).shape == (1, 1, 2, 2)
    with pytest.raises(RuntimeError, match="3D or 4D"):
        ours.MaxPool2d(2)(torch.ones(4, 4))


def test_a_repeated_call_notices_every_change(torch, ours):
    layer, original = (module.AvgPool3d([2, 2, 2]) for module in (ours, torch.nn))
    x = torch.tensor(distinct((1, 2, 4, 4, 6))).float()

    def compare(x):
        for _ in range(2):
            torch.testing.assert_close(layer(x), original(x))

    for tensor in (x, x.long(), x, x.view(2, 4, 6, 4), x):
        compare(tensor)
    for each in (layer, original):
        each.kernel_size[0] = 3
    compare(x)
    layer(x.bfloat16())
    with torch.autocast("cpu", torch.bfloat16):
        compare(x.bfloat16())
    compare(x)
    layer.divisor_override = original.divisor_override = 5
    compare(x)
    assert not _runs_pyops(layer(x.requires_grad_()))


def test_results_have_pytorchs_memory_formats(torch, ours):
    x = torch.randn(2, 3, 4, 6)
    pool = ours.MaxPool2d(2)
    assert pool(x.to(memory_format=torch.channels_last)).stride(1) == 1
    assert pool(x.permute(3, 2, 1, 0)).is_contiguous()
    assert ours.MaxPool1d(2)(x[0].mT).is_contiguous()


def _network(nn):
    return nn.Sequential(
        nn.Conv2d(2, 8, 3),
        nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.PixelShuffle(2)),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.AdaptiveAvgPool2d((None, 2)),
    ).double()


def test_convert_swaps_layers_in_place(torch, ours):
    model = _network(torch.nn)
    original = copy.deepcopy(model)
    seen = []
    hook = model[2].register_forward_hook(lambda *arguments: seen.append(_runs_pyops(arguments[2])))
    assert ours.convert(model) is model
    x = torch.tensor(distinct((2, 2, 9, 11)), requires_grad=True)
    torch.testing.assert_close(*(_results_and_gradient(torch, f, x) for f in (model, original)))
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert seen == [True]
    hook.remove()
    assert type(pickle.loads(pickle.dumps(ours.convert(model)))[1][0]) is ours.MaxPool2d
    assert type(ours.convert(torch.nn.MaxUnpool3d(2))) is ours.MaxUnpool3d


def test_convert_logs_and_leaves_what_it_cannot_match(torch, ours, caplog):
    class Blurred(torch.nn.MaxPool2d):
        pass

    nn = torch.nn
    model = nn.Sequential(Blurred(2), nn.AvgPool2d(2, divisor_override=1), nn.LPPool2d(2, 2))
    kinds = list(map(type, model))
    with caplog.at_level(logging.WARNING, pyops.__name__):
        assert list(map(type, ours.convert(model))) == kinds
    reasons = ["subclass", "divisor_override", "no layer"]
    assert all(word in line for word, line in zip(reasons, caplog.messages, strict=True))


def test_a_converted_model_compiles_once_for_all_sizes(torch, ours):
    torch.compiler.reset()
    model = ours.convert(_network(torch.nn))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(3, 2, 13, 11), (4, 2, 16, 21)]:
            x = torch.tensor(distinct(shape), requires_grad=True)
            found, expected = (_results_and_gradient(torch, f, x) for f in (compiled, model))
            torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["MaxPool2d", "PixelShuffle"])
def test_a_subclass_trains_through_an_activation_in_place(torch, name):
    import pyops.torch

    class Image(torch.Tensor):
        pass

    nn = torch.nn
    model = nn.Sequential(getattr(nn, name)(2), nn.ReLU(inplace=True))
    x = (torch.arange(-32.0, 32).reshape(1, 4, 4, 4)).as_subclass(Image).requires_grad_()
    expected = torch.autograd.grad(model(x).square().sum(), x)[0]
    y = pyops.torch.convert(model)(x)
    assert type(y) is Image
    assert torch.equal(torch.autograd.grad(y.square().sum(), x)[0], expected)
