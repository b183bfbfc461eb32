"""Seeds, shapes and errors of `random_choice_with_mask` and `MaskSampler`."""

import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyops
from tests.support.draws import draw, shuffled_ranks

MASK = np.arange(40 * 50).reshape(40, 50) % 3 == 0

on_a_real_gpu = [pytest.mark.cuda, pytest.mark.large]


def _picks(mask=MASK, count=8, **keywords):
    index = pyops.random_choice_with_mask(mask, count, **keywords)[0]
    return (index.numpy() if isinstance(index, pyops.DeviceArray) else index).tolist()


# Users store seeds to replay experiments. These values may never change.
@pytest.mark.parametrize(
    ("size", "seed", "expected"),
    [
        (3, 0, [[1, 0, 2], [0, 2, 1]]),
        (6, 1, [[2, 4, 5, 0, 3], [2, 4, 5, 3, 0]]),
        (1000, 42, [[332, 628, 353, 903, 416], [515, 176, 763, 843, 986]]),
        (
            1000003,
            2**64 - 1,
            [[410760, 738088, 454370, 683924, 542312], [244222, 553571, 204009, 652276, 997374]],
        ),
    ],
)
def test_pinned_draws(backend, size, seed, expected):
    picks = _picks(backend.put(np.ones((2, size), bool)), 5, seed=seed, batch_dims=1)
    assert np.array(picks)[..., 0][:, :size].tolist() == expected


def test_a_shorter_draw_is_a_prefix_and_the_longest_has_every_element(backend):
    index, valid = backend.call(pyops.random_choice_with_mask, MASK, 700, seed=3, fill_value=-1)
    assert valid.tolist() == [True] * 667 + [False] * 33
    assert sorted(index[:667].tolist()) == np.argwhere(MASK).tolist()
    assert (index[667:] == -1).all()
    assert _picks(backend.put(MASK), 37, seed=3) == index[:37].tolist()


@pytest.mark.parametrize(("shape", "dims"), [((0,), 0), ((3, 0, 2), 0), ((3, 0), 1), ((0, 3), 1)])
def test_an_empty_mask_is_no_error(backend, shape, dims):
    mask = np.zeros(shape, bool)
    sampler = pyops.MaskSampler(backend.put(mask), dims)
    direct = backend.call(pyops.random_choice_with_mask, mask, 2, batch_dims=dims, fill_value=9)
    for results in (direct, map(backend.get, sampler.sample(2, fill_value=9))):
        for got, wanted in zip(results, draw(mask, 2, 0, dims, fill_value=9), strict=True):
            assert_array_equal(got, wanted, strict=True)
    assert not np.any(backend.get(sampler.true_count) if dims else sampler.true_count)


def test_every_spelling_of_a_seed_gives_one_draw(backend):
    mask, seed = backend.put(MASK), 2**63 + 5
    expected = draw(MASK, 8, seed)[0].tolist()
    unsigned = np.array([seed], np.uint64)
    for each in (seed, unsigned[0], backend.put(unsigned), backend.put(unsigned.view(np.int64))):
        assert _picks(mask, seed=each) == expected
    operator = pickle.loads(
        pickle.dumps(pyops.Operator("random_choice_with_mask", count=8, seed=seed))
    )
    assert backend.get(operator(mask)[0]).tolist() == expected
    assert _picks(seed=seed, device=backend.device) == expected
    assert _picks(seed=unsigned, device=backend.device) == expected


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_numpy_generator_advances_and_replays(backend, make):
    mask, generator = backend.put(MASK), make(0)
    first = _picks(mask, seed=generator)
    assert _picks(mask, seed=generator) != first
    assert _picks(mask, seed=make(0)) == first


@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_seed_draws_afresh_in_forked_workers_too():
    draws = [repr(_picks()).encode() for _ in range(2)]
    for _ in range(2):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.write(writer, repr(_picks()).encode())
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader, "rb") as pipe:
            draws.append(pipe.read())
        os.waitpid(child, 0)
    assert all(draws)
    assert len(set(draws)) == 4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_a_real_gpu)])
def test_tensors_draw_from_pytorchs_generators(request, device):
    torch = (
        request.getfixturevalue("gpu_torch") if device == "cuda" else pytest.importorskip("torch")
    )
    mask = torch.from_numpy(MASK).to(device)
    torch.manual_seed(0)
    first = _picks(mask)
    assert _picks(mask) != first
    torch.manual_seed(0)
    assert pyops.MaskSampler(mask).sample(8)[0].tolist() == first
    for home in {"cpu", device}:
        generator = torch.Generator(home).manual_seed(1)
        first = _picks(mask, seed=generator)
        assert _picks(mask, seed=generator) != first
        assert _picks(MASK, seed=generator.manual_seed(1)) == first
    assert pyops.MaskSampler(mask).true_count == 667


@pytest.mark.cuda
@pytest.mark.large
def test_a_graph_replays_on_the_new_mask_and_seed_and_freezes_no_fresh_draw(gpu_torch):
    torch = gpu_torch
    mask = torch.zeros(MASK.shape, dtype=torch.bool, device="cuda")
    seed = torch.zeros(1, dtype=torch.int64, device="cuda")
    ours, stream = pyops.to_device(MASK), torch.cuda.Stream()
    _picks(mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        seeded = pyops.random_choice_with_mask(mask, 8, seed=seed)[0]
        fresh = pyops.random_choice_with_mask(mask, 8)[0]
        for array, source in [
            (mask, np.random.default_rng()),
            (mask, torch.Generator()),
            (ours, None),
        ]:
            with pytest.raises(ValueError, match="pass a seed array"):
                pyops.random_choice_with_mask(array, seed=source, stream=stream)
    seen = []
    for value, values in enumerate([~MASK, MASK, MASK]):
        mask.copy_(torch.from_numpy(values))
        seed.fill_(value)
        graph.replay()
        assert seeded.tolist() == draw(values, 8, value)[0].tolist()
        seen.append(fresh.tolist())
    assert seen[1] != seen[2]


def test_a_sampler_keeps_the_mask_as_it_was(backend):
    mask = MASK.copy()
    sampler = pyops.MaskSampler(mask, device=backend.device)
    mask[:] = False
    assert sampler.true_count == 667
    assert backend.get(sampler.sample(8, seed=1)[0]).tolist() == _picks(seed=1)


@pytest.mark.parametrize("shape", [(245_520,), (16, 245_520), (305, 1080, 1920)], ids=str)
def test_memory_is_a_small_share_of_the_mask(shape):
    mask = np.zeros(shape, bool)
    assert pyops.Operator("random_choice_with_mask").plan(mask).workspace_bytes < mask.size / 100
    kept = pyops.Operator("pack_mask").plan(mask).outputs
    assert sum(np.prod(each.shape) * each.dtype.itemsize for each in kept) < 1.1 * mask.size / 8


def test_positions_beyond_2_to_the_32():
    # Pages that are only read are never backed by memory.
    mask = np.zeros(2**32 + 8, bool)
    mask[[5, -1]] = True
    assert sorted(_picks(mask, 2, seed=0)) == [[5], [2**32 + 7]]


@pytest.mark.cuda
@pytest.mark.large
def test_ranks_beyond_2_to_the_32(gpu_torch):
    size = 5 * 2**30 + 3
    mask = gpu_torch.ones(size, dtype=gpu_torch.bool, device="cuda")
    expected = shuffled_ranks(1, 0, size, 3000)[:, None].tolist()
    assert _picks(mask, 3000, seed=1) == expected
    sampler = pyops.MaskSampler(mask)
    assert (sampler.true_count, sampler.sample(3000, seed=1)[0].tolist()) == (size, expected)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"mask": MASK.view(np.uint8)}, TypeError, "mask has dtype uint8; supported: bool"),
        ({"mask": np.array(True)}, ValueError, "batch_dims=0 must be below the rank"),
        ({"batch_dims": 2}, ValueError, "batch_dims=2 must be below the rank"),
        ({"batch_dims": -1}, ValueError, "batch_dims=-1 must be at least 0"),
        ({"count": -1}, ValueError, "count=-1 must be at least 0"),
        ({"count": 2.0}, TypeError, "count=2.0"),
        ({"count": 2**62}, ValueError, "count=.* too large"),
        ({"seed": -1}, ValueError, "seed=-1 must be in"),
        ({"seed": 2**64}, ValueError, "seed=.* must be in"),
        ({"seed": 1.0}, TypeError, "seed=1.0"),
        ({"seed": True}, TypeError, "seed=True"),
        ({"seed": np.zeros(1, np.int32)}, TypeError, "seed has dtype int32"),
        ({"seed": np.zeros(2, np.int64)}, ValueError, "seed has shape .* one element"),
        ({"index_dtype": "int16"}, TypeError, "index_dtype"),
        ({"index_dtype": "int32", "fill_value": 2**31}, ValueError, "fill_value=2147483648"),
        (
            {"index_dtype": "int32", "mask": np.broadcast_to(True, 2**31 + 1)},
            ValueError,
            "can't address",
        ),
        ({"mask": np.broadcast_to(True, 2**42)}, ValueError, "too large"),
    ],
)
def test_bad_arguments_are_named(keywords, error, message):
    with pytest.raises(error, match=f"^random_choice_with_mask: .*{message}"):
        _picks(**keywords)
