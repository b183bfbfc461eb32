"""JAX arrays, eagerly and under `jit`, `grad`, `vmap` and sharding."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyops
from tests.support.checkout import ROOT
from tests.support.differentiable import CASES, WINDOW, distinct
from tests.support.frameworks import GPU
from tests.support.pooling_problems import DTYPES, FUNCTIONS, pooling_problem
from tests.support.pooling_reference import Pooling
from tests.support.processes import run_code
from tests.support.windows import Window

MASK = np.random.default_rng(0).random((30, 70)) < 0.4

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
on_the_cpu = pytest.mark.parametrize("jax", ["cpu"], indirect=True)
on_the_gpu = pytest.mark.parametrize("jax", [GPU], indirect=True)


@pytest.fixture(params=["cpu", GPU])
def jax(request):
    """JAX, with this default device."""
    jax = pytest.importorskip("jax")
    if request.param == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    with jax.default_device(jax.devices(request.param)[0]):
        yield jax


@pytest.fixture
def _x64(jax):
    with jax.enable_x64(True):
        yield


@pytest.mark.usefixtures("_x64")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_dtype_gives_arrays_on_the_same_device(jax, function):
    pooling = Pooling((2, 8, 9, 12), Window((3, 3), 2, 1))
    problems = [
        pooling_problem(function, pooling, dtype, np.random.default_rng(seed))
        for seed, dtype in enumerate(DTYPES[function])
    ]
    inputs = [list(map(jax.numpy.asarray, problem.inputs)) for problem in problems]
    run = jax.jit(lambda inputs: [p.call(*i) for p, i in zip(problems, inputs, strict=True)])
    for problem, results in zip(problems, run(inputs), strict=True):
        assert results[0].devices() == inputs[0][0].devices()
        problem.check(list(map(np.asarray, results)))


def _slope(function, x, direction):
    step = 1e-5
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


@pytest.mark.usefixtures("_x64")
@every_case
def test_derivatives_match_finite_differences(jax, case):
    function = case.bound(jax.numpy.asarray)
    x, direction = distinct(case.shape), distinct(case.shape, seed=2)

    def loss(x):
        return jax.numpy.sin(function(x)).sum()

    def along(x):
        return (jax.grad(loss)(x) * direction).sum()

    plain = case.bound(np.asarray)
    expected = _slope(lambda x: np.sin(plain(x)).sum(), x, direction)
    first = jax.jit(along)
    np.testing.assert_allclose(first(x), expected, rtol=1e-5)
    if case.twice:

        def higher(x):
            second = (jax.grad(along)(x) * direction).sum()
            return second, *(jax.jvp(each, (x,), (direction,))[1] for each in (along, loss))

        second = _slope(first, x, direction)
        np.testing.assert_allclose(jax.jit(higher)(x), (second, second, expected), rtol=1e-5)


@every_case
def test_vmap_and_grad_nest_either_way_in_32_bits(jax, case):
    function = case.bound(lambda array: jax.numpy.asarray(array))
    batch = np.stack([distinct(case.shape, seed) for seed in range(3)], 1).astype(np.float32)

    def loss(x):
        return (function(x) ** 2).sum()

    @jax.jit
    def run(batch):
        gradients = (
            jax.numpy.stack([jax.grad(loss)(batch[:, i]) for i in range(3)], 1),
            jax.vmap(jax.grad(loss), 1, 1)(batch),
            jax.grad(lambda batch: jax.vmap(loss, 1)(batch).sum())(batch),
        )
        return jax.vmap(function, 1)(batch), gradients

    results, (expected, *gradients) = run(batch)
    plain = case.bound(lambda a: a.astype(np.float32) if a.dtype == np.float64 else a)
    np.testing.assert_allclose(results, [plain(batch[:, i]) for i in range(3)], atol=1e-5)
    np.testing.assert_allclose(gradients, [expected] * 2, atol=1e-4)


def test_eager_transformations_and_control_flow(jax):
    x = jax.numpy.array([1.0, 2, 4, 3])

    def loss(x):
        return (pyops.max_pool(x, (2,)) ** 2).sum()

    def looped(x):
        return jax.lax.scan(lambda sum, row: (sum + jax.checkpoint(loss)(row), ()), 0.0, x[None])[0]

    assert jax.grad(loss)(x).tolist() == jax.grad(looped)(x).tolist() == [0, 4, 8, 0]
    assert jax.hessian(loss)(x).tolist() == np.diag([0, 2, 2, 0]).tolist()
    with jax.disable_jit():
        assert jax.grad(loss)(x).tolist() == [0, 4, 8, 0]
    assert not jax.grad(lambda x: pyops.max_pool_grad(x, jax.numpy.ones(2), (2,)).sum())(x).any()
    transposed = jax.linear_transpose(lambda dy: pyops.max_pool_grad(x, dy, (2,)), x[:2])
    assert transposed(x)[0].tolist() == [2, 4]


def test_a_gradient_passes_indices_and_draws_by(jax):
    def loss(x):
        y, index = pyops.max_pool_with_argmax(x, (2,))
        spread = pyops.max_unpool(y, index, x.shape, (2,))
        return spread[pyops.random_choice_with_mask(x > 3, 1, seed=0)[0][0, 0]] + y[0]

    assert jax.jit(jax.grad(loss))(jax.numpy.array([1.0, 2, 4, 3])).tolist() == [0, 1, 1, 0]


def test_max_pooling_keeps_only_a_compact_index(jax):
    y, pull_back = jax.vjp(lambda x: pyops.max_pool(x, **WINDOW), jax.numpy.ones((2, 3, 8, 8)))
    assert [(each.shape, each.dtype) for each in jax.tree.leaves(pull_back)] == [
        (y.shape, np.uint8)
    ]


def test_indices_are_int32_unless_x64_is_on(jax):
    x = distinct((2, 3, 6, 6)).astype(np.float32)
    for find in (pyops.max_pool_with_argmax, pyops.adaptive_max_pool_with_argmax):
        for x64, dtype in ((False, np.int32), (True, np.int64)):
            with jax.enable_x64(x64):
                index = find(jax.numpy.asarray(x), 4)[1]
            assert index.dtype == dtype
            assert np.array_equal(index, find(x, 4)[1])
    huge = jax.ShapeDtypeStruct((2**16, 2**16), np.uint8)
    with pytest.raises(TypeError, match="jax_enable_x64"):
        jax.eval_shape(lambda x: pyops.adaptive_max_pool_with_argmax(x, (1, 1)), huge)


def test_an_exported_function_runs(jax):
    x, unchecked = jax.numpy.arange(4.0), [jax.export.DisabledSafetyCheck.custom_call("pyops")]
    pool = jax.jit(lambda x: pyops.max_pool(x, (2,)))
    platforms = ["cpu", "cuda"]
    exported = jax.export.export(pool, platforms=platforms, disabled_checks=unchecked)(x)
    assert exported.call(x).tolist() == [1, 3]


def test_denormal_numbers_survive(jax):
    x = np.full((64, 128, 128), 1e-40, np.float32)
    assert np.array_equal(pyops.avg_pool(jax.numpy.asarray(x), (2, 2)), x[:, ::2, ::2])


def test_a_workspace_and_an_empty_batch(jax):
    x = distinct((2, 3, 20, 20)).astype(np.float32)
    dy = pyops.max_pool(x, 10)
    arrays = jax.numpy.asarray(x), jax.numpy.asarray(dy)
    operator = pyops.Operator("max_pool_grad", kernel_size=10)
    assert operator.plan(*arrays).workspace_bytes > 0
    assert np.array_equal(operator(*arrays), operator(x, dy))
    assert pyops.max_pool(arrays[0][:0], 2).shape == (0, 3, 10, 10)


@on_the_cpu
def test_calls_follow_the_registry(jax):
    x = jax.numpy.ones(4)
    assert pyops.max_pool(x, (2,)).tolist() == [1, 1]
    fill = [lambda call: call.outputs[0].fill(7), [(["float32"], ["float32"])]]
    name = pyops.registry.register("max_pool", *fill)
    try:
        assert pyops.max_pool(x, (2,)).tolist() == [7, 7]
        with pyops.registry.use("max_pool.cpu.reference"):
            assert pyops.max_pool(x, (2,)).tolist() == [1, 1]
    finally:
        pyops.registry.unregister(name)


@on_the_cpu
def test_bad_calls_are_refused(jax):
    x = jax.numpy.arange(1.0, 5)
    any_length = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), x.dtype)
    pool = pyops.Operator("max_pool", kernel_size=(2,))

    def lp(x):
        return pyops.lp_pool(x, (2,)).sum()

    for error, message, call in [
        (ValueError, "^max_pool: .*no output", lambda: pyops.max_pool(x, (5,))),
        (TypeError, "can't be written to", lambda: pyops.max_pool(x, (2,), out=x[:2])),
        (ValueError, "JAX chooses the stream", lambda: pyops.max_pool(x, (2,), stream=0)),
        (ValueError, "only NumPy arrays are moved", lambda: pyops.max_pool(x, (2,), device="cuda")),
        (TypeError, "of one kind", lambda: pyops.take_at_index(x, np.array([0, 2]), (2,))),
        (TypeError, "^max_pool: kernel_size=", lambda: jax.jit(pyops.max_pool)(x, (2,))),
        (TypeError, "symbolic shape", lambda: jax.eval_shape(lp, any_length)),
        (TypeError, "symbolic shape", lambda: jax.eval_shape(pool.plan, any_length)),
        (TypeError, "no forward-mode", lambda: jax.jvp(lp, (x,), (x,))),
        (TypeError, "only once", lambda: jax.grad(lambda x: jax.grad(lp)(x).sum())(x)),
    ]:
        with pytest.raises(error, match=message):
            call()


def _take(jax, index):
    return pyops.take_at_index(jax.numpy.ones(4), index, (2,))


@on_the_cpu
def test_a_bad_index_on_the_cpu_is_raised_with_the_result(jax):
    bad = jax.numpy.array([0, 4])
    for _ in range(2):
        with pytest.raises(IndexError, match=r"^take_at_index: index holds 4"):
            _take(jax, bad)
    with pytest.raises(jax.errors.JaxRuntimeError, match="take_at_index: index holds 4"):
        jax.jit(lambda index: _take(jax, index))(bad).block_until_ready()


@on_the_gpu
def test_a_bad_index_on_the_gpu_is_recorded_for_the_calling_thread(jax):
    good, bad = jax.numpy.array([0, 3]), jax.numpy.array([0, 4])
    compiled = jax.jit(lambda index: _take(jax, index))
    assert compiled(bad).tolist() == [1, 0]
    with ThreadPoolExecutor(1) as other:
        other.submit(pyops.synchronize).result()
        with pytest.raises(IndexError, match=r"^take_at_index: index holds 4"):
            _take(jax, good)
        other.submit(compiled, bad).result()
        pyops.synchronize()
        with pytest.raises(IndexError, match=r"^take_at_index: index holds 4"):
            other.submit(pyops.synchronize).result()


def _draw(mask, seed):
    return pyops.random_choice_with_mask(mask, 6, seed=seed)[0]


@pytest.mark.parametrize("x64", [False, True])
def test_seeds_give_the_draws_of_numpy_arrays(jax, x64):
    with jax.enable_x64(x64):
        mask, expected = jax.numpy.asarray(MASK), _draw(MASK, 2**63 + 5)
        assert np.array_equal(_draw(mask, 2**63 + 5), expected)
        assert np.array_equal(jax.jit(_draw)(mask, 7), _draw(MASK, 7))
        sampler = pyops.MaskSampler(mask)
        assert sampler.true_count == MASK.sum()
        assert np.array_equal(sampler.sample(6, seed=2**63 + 5)[0], expected)
        with pytest.raises(TypeError, match="seed has dtype float32"):
            _draw(mask, jax.numpy.zeros((), np.float32))


def test_keys_are_seeds_under_jit_and_vmap(jax):
    mask, keys = jax.numpy.asarray(MASK), jax.random.split(jax.random.key(0), 3)
    expected = np.stack([_draw(mask, key) for key in keys])
    assert len(np.unique(expected, axis=0)) == 3
    assert MASK[tuple(expected.T)].all()
    assert np.array_equal(_draw(mask, jax.random.key_data(keys[0])), expected[0])
    assert np.array_equal(jax.jit(jax.vmap(_draw, (None, 0)))(mask, keys), expected)
    sample = jax.vmap(lambda mask, key: pyops.MaskSampler(mask).sample(6, seed=key)[0])
    assert np.array_equal(sample(jax.numpy.stack([mask] * 3), keys), expected)


@pytest.mark.parametrize("seed", [None, np.random.default_rng(0)], ids=["none", "generator"])
def test_a_fresh_seed_is_never_frozen(jax, seed):
    mask = jax.numpy.asarray(MASK)
    assert not np.array_equal(_draw(mask, seed), _draw(mask, seed))
    for transform in (jax.jit, jax.vmap):
        for draw in (_draw, lambda _, seed: _draw(mask, seed), lambda _, seed: _draw(MASK, seed)):
            with pytest.raises(ValueError, match="in JAX a key"):
                transform(lambda x, draw=draw: draw(x, seed))(mask)


@on_the_cpu
def test_each_device_pools_its_own_shard(jax):
    code = """
        import jax, numpy as np, pyops
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        x = np.random.default_rng(0).random((4, 6, 6, 4), np.float32)
        window = {"kernel_size": 3, "stride": 2, "channels_last": True}
        expected = pyops.max_pool_grad(x, 2 * pyops.max_pool(x, **window), **window)
        step = jax.grad(lambda x: (pyops.max_pool(x, **window) ** 2).sum())
        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("d",), axis_types=(kind,))
            with jax.set_mesh(mesh):
                by_batch, by_row = (jax.device_put(x, spec) for spec in (P("d"), P(None, "d")))
                mapped = jax.shard_map(step, in_specs=P("d"), out_specs=P("d"))
                for function in (step, mapped):
                    assert "all-gather" not in jax.jit(function).lower(by_batch).compile().as_text()
                    assert np.allclose(jax.jit(function)(by_batch), expected)
                assert np.allclose(jax.jit(step)(by_row), expected)
                draw = lambda mask, key: pyops.random_choice_with_mask(mask, 4, seed=key)[0]
                draw = jax.shard_map(draw, in_specs=(P(), P("d")), out_specs=P("d"))
                keys = jax.device_put(jax.random.split(jax.random.key(0)), P("d"))
                found = jax.jit(draw)(np.ones(99, bool), keys)
                assert not np.array_equal(*np.split(np.asarray(found), 2))
            print(kind.name)
    """
    assert run_code(code).split() == ["Auto", "Explicit"]


@on_the_cpu
def test_the_handler_has_xlas_layouts(jax):
    includes = [f"-I{folder}" for folder in (jax.ffi.include_dir(), ROOT / "native")]
    source = ROOT / "tests/xla_layouts.cpp"
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", *includes, source], check=True)
