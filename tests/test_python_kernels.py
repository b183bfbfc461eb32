"""Kernels and operators that are registered from Python."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import pyops
from pyops import Operator, registry
from pyops._builtins import gpu_copy
from pyops.registry import Signature

F32 = [(["float32"], ["float32"])]
X = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)


@pytest.fixture
def register():
    """`registry.register`, undone after the test."""
    names = []

    def remembering(operator, *arguments, **keywords):
        name = registry.register(operator, *arguments, **keywords)
        names.append(operator if "shape_rule" in keywords else name)
        return name

    yield remembering
    for name in reversed(names):
        registry.unregister(name)


def like_first(job):
    return [job.inputs[0]]


def fill(value):
    return lambda call: call.outputs[0].fill(value)


def copy_first(call):
    """On either device, for operands in C order."""
    source, destination = call.addresses[0], call.addresses[len(call.inputs)]
    size = call.outputs[0].nbytes
    if call.job.device == "cpu":
        call.outputs[0][...] = call.inputs[0]
    else:
        gpu_copy(0, destination, source, size, call.stream)


def test_a_new_operator_gets_its_attributes_and_any_dtype(register):
    seen = []

    def shape_rule(job):
        shape, dtype, _ = job.inputs[0]
        return [((job.attributes["times"], *shape), dtype), ((), np.int64)]

    def tile(call):
        seen.append(call.job.attributes)
        call.outputs[0][...] = call.inputs[0]
        call.outputs[1][...] = call.inputs[0].size

    attributes = {"scale": 1.5, "times": int, "mode": "a", "axes": (), "padding": ((1, 2),)}
    signatures = [(["any"], ["any", "int64"])]
    register("tile", tile, signatures, shape_rule=shape_rule, attributes=attributes)
    x = np.array([1, 2, 3], ml_dtypes.bfloat16)
    tiled, size = Operator("tile", times=2, scale=3, axes=4, mode="é")(x)
    assert (tiled.dtype, tiled.tolist(), size) == (x.dtype, [[1, 2, 3]] * 2, 3)
    assert seen == [{"times": 2, "scale": 3.0, "mode": "é", "axes": (4,), "padding": ((1, 2),)}]
    assert Operator("tile", times=2)(np.zeros(0))[1] == 0
    with pytest.raises(TypeError, match="tile: times is required"):
        Operator("tile")
    with pytest.raises(TypeError, match="no kernel takes 2 arrays"):
        Operator("tile", times=2)(x, x)


def test_a_repeating_signature_cycles_through_its_entries(register):
    signatures = [Signature(["float32", "int8"], ["float32"], repeats=True)]
    register("pairs", fill(0), signatures, shape_rule=like_first)
    assert registry.supports("pairs", ["float32", "int8"] * 20)
    assert not registry.supports("pairs", ["float32", "int8", "int8"])


def test_a_cached_plan_does_not_hide_a_change(register):
    usual = pyops.max_pool(X, 2)
    name = registry.register("max_pool", fill(-1), F32)
    try:
        assert (pyops.max_pool(X, 2) == -1).all()
    finally:
        registry.unregister(name)
    np.testing.assert_array_equal(pyops.max_pool(X, 2), usual)


def test_priority_orders_kernels_and_the_reference_stays_last(register):
    built_in = [kernel.name for kernel in registry.kernels("max_pool") if kernel.device == "cpu"]
    first, old, new, low = (
        register("max_pool", fill(0), F32, variant=variant, priority=priority)
        for variant, priority in [("first", 1), ("old", 0), ("new", 0), ("low", -(2**31))]
    )
    found = [kernel.name for kernel in registry.kernels("max_pool") if kernel.device == "cpu"]
    assert found == [first, new, old, *built_in[:-1], low, built_in[-1]]


def test_a_kernel_sees_resolved_windows_and_keeps_its_state(register):
    def prepare(job):
        if job.windows[0].dilation != 1:
            raise pyops.UnsupportedError("it takes no dilation")
        job.state, job.workspace_bytes = np.float32([job.first_axis, *job.windows[1]]), 100

    def describe(call):
        call.workspace[:] = 0
        call.outputs[0].reshape(-1)[:] = [*call.job.state, call.workspace.size, call.threads > 0]

    name = register("avg_pool", describe, F32, prepare=prepare)
    y = pyops.avg_pool(X, 3, (1, 2), "same")
    assert y.ravel().tolist() == [2, 3, 2, 1, 0, 1, 100, 1]
    dilated = Operator("avg_pool", kernel_size=2, dilation=2)
    assert dilated(X).item() == 5
    assert f"{name}: declined: it takes no dilation" in dilated.explain(X)


def test_a_kernel_may_add_a_dtype_to_an_operator(register):
    x = X.astype(np.complex64)
    with pytest.raises(TypeError, match="complex64"):
        pyops.avg_pool(x, 2)
    register("avg_pool", fill(1j), [([np.complex64], [np.complex64])])
    assert registry.supports("avg_pool", [np.complex64])
    assert (pyops.avg_pool(x, 2) == 1j).all()


@pytest.mark.parametrize("strided", [False, True])
def test_operands_are_in_c_order_unless_the_kernel_takes_strides(register, strided):
    def negate(call):
        assert not call.inputs[0].flags.writeable
        assert call.inputs[0].flags.c_contiguous == call.outputs[0].flags.c_contiguous != strided
        np.negative(*call.inputs, out=call.outputs[0])

    register("negate", negate, F32, shape_rule=like_first, strided=strided)
    out = np.zeros((4, 8), np.float32)
    Operator("negate")(X[0, 0, ::-1], out=out[:, ::2])
    np.testing.assert_array_equal(out[:, ::2], -X[0, 0, ::-1])
    assert not out[:, 1::2].any()


def test_one_output_in_place_beside_a_new_one(register, backend):
    def swap(call):
        old, new = call.outputs
        pyops.max_pool(call.inputs[0], (1,), out=new)
        pyops.max_pool(call.inputs[1], (1,), out=old)

    signatures = [Signature(["int8"] * 2, ["int8"] * 2, aliases={0: 0})]
    register("swap", swap, signatures, shape_rule=lambda job: job.inputs, device=backend.device)
    for put, get, device in [
        (backend.put, backend.get, None),
        (np.array, np.array, backend.device),
    ]:
        first, second = put(np.int8([1, 2])), put(np.int8([3, 4]))
        same, previous = Operator("swap")(first, second, device=device)
        assert same is first
        assert (get(first).tolist(), get(previous).tolist()) == ([3, 4], [1, 2])


def test_narrowing_on_each_device(register, backend):
    signatures = [(["int32", "int64"], ["int32"])]
    register("first", copy_first, signatures, shape_rule=like_first, device=backend.device)
    operator = Operator("first", narrow=True)
    wide = np.arange(-3000, 3000).reshape(60, 100).T
    result = backend.call(operator, wide, wide << 40)
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, wide)
    with pytest.raises(OverflowError, match=f"first: .* holds {2**31},"):
        backend.call(operator, np.int64([0, 2**31]), wide)
    assert backend.call(operator, np.int64([7]), wide).tolist() == [7]


def test_an_int64_output_is_narrowed_only_on_request(register):
    register("count", fill(7), [(["bool"], ["int32"])], shape_rule=lambda job: [((), "int64")])
    with pytest.raises(TypeError, match=r"no kernel gives \(int64\) for \(bool\).*narrow=True"):
        Operator("count")([True])
    assert Operator("count", narrow=True)([True]).dtype == np.int32


@pytest.mark.cuda
def test_a_gpu_below_the_least_compute_capability_falls_down_the_list(register):
    keywords = {"device": "cuda", "variant": "future", "least_compute_capability": 991}
    register("max_pool", copy_first, F32, **keywords)
    present = register("max_pool", copy_first, F32, device="cuda", least_compute_capability=50)
    text = Operator("max_pool", kernel_size=1).explain(X, device="cuda")
    assert "future: declined: needs compute capability 99.1, but the GPU has" in text
    assert f"{present}: chosen" in text


@pytest.mark.parametrize("where", ["kernel", "prepare", "shape_rule"])
@pytest.mark.parametrize("error", [KeyError("é" * 999), KeyboardInterrupt(), ValueError("\0")])
def test_an_exception_reaches_the_caller(register, where, error):
    def failing(_):
        raise error

    functions = {"kernel": fill(0), "prepare": None, "shape_rule": like_first, where: failing}
    register("failing", signatures=F32, **functions)
    with pytest.raises(type(error)) as caught:
        Operator("failing")(X)
    assert caught.value is error
    with pytest.raises(ValueError, match="kernel_size"):
        pyops.max_pool(X, 0)


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (None, "list of"),
        ([], "0 outputs"),
        ([((-1,), "int8")], "at least 0"),
        ([(3, 4)], "list of"),
    ],
)
def test_a_bad_shape_rule_is_named(register, outputs, words):
    register("bad", fill(0), F32, shape_rule=lambda job: outputs)
    with pytest.raises((TypeError, ValueError), match=f"shape rule.*{words}"):
        Operator("bad")(X)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"operator": "max_pol"}, "did you mean 'max_pool'"),
        ({"variant": "reference"}, "registered already"),
        ({"variant": "a.b"}, "letters, digits"),
        ({"shape_rule": like_first}, "registered already"),
        ({"attributes": {"a": 1}}, "needs a shape_rule"),
        ({"kernel": None}, "must be a function"),
        ({"signatures": []}, "at least one signature"),
        ({"signatures": ["float32"]}, "must be a Signature"),
        ({"signatures": [("float32", "float32")]}, "tuple or list of dtypes"),
        ({"signatures": [(["float33"], ["any"])]}, "float33"),
        ({"signatures": [(["any"] * 17, ["any"])]}, "17 inputs"),
        ({"signatures": [Signature(["any"], ["any"], aliases={0: 1})]}, "aliases"),
        ({"priority": 2**31}, "32 bits"),
        ({"device": "tpu"}, "tpu"),
        ({"operator": "new", "shape_rule": like_first, "signatures": []}, "signature"),
        ({"operator": "new", "shape_rule": like_first, "attributes": {"narrow": 1}}, "narrow"),
    ],
)
def test_a_bad_registration_changes_nothing(change, words):
    before = registry.operators(), registry.kernels("max_pool")
    with pytest.raises((TypeError, ValueError), match=words):
        registry.register(**{"operator": "max_pool", "kernel": print, "signatures": F32, **change})
    assert (registry.operators(), registry.kernels("max_pool")) == before


def test_only_what_was_added_can_be_unregistered():
    for name in ("max_pool", "max_pool.cpu.reference", "max_pool.cpu.absent", "absent"):
        with pytest.raises(ValueError, match=name):
            registry.unregister(name)
    registry.register("gone", fill(0), F32, shape_rule=like_first)
    operator = Operator("gone")
    operator(X)
    registry.unregister("gone")
    assert not registry.is_registered("gone")
    with pytest.raises(pyops.UnsupportedError, match="was unregistered"):
        operator(X)


def test_an_unregistered_kernel_is_kept_only_by_plans():
    kernel = fill(3)
    kept = weakref.ref(kernel)
    name = registry.register("max_pool", kernel, F32)
    plan = Operator("max_pool", kernel_size=2).plan(X)
    del kernel
    registry.unregister(name)
    assert kept() is not None
    del plan
    assert kept() is None


def test_a_kernel_that_returns_its_result_is_told_so(register):
    register("double", lambda call: call.inputs[0] * 2, F32, shape_rule=like_first)
    with pytest.raises(TypeError, match="must fill call"):
        Operator("double")(X)


def test_logging_shows_refusals_and_asks_no_kernel_more(register, caplog):
    asked = []

    def decline(job):
        asked.append(job)
        raise pyops.UnsupportedError("not today")

    name = register("max_pool", fill(0), F32, prepare=decline)
    register("max_pool", fill(0), F32, variant="broken", priority=-5, prepare=lambda job: 1 / 0)
    operator = Operator("max_pool", kernel_size=2)
    with caplog.at_level("DEBUG", "pyops"):
        operator(X)
    assert len(asked) == 1
    assert f"{name}: declined: not today" in caplog.text
    assert "broken: fails: ZeroDivisionError" in operator.explain(X)


def test_narrowing_is_the_next_resort_when_the_int64_kernel_is_out(register):
    def only_long_arrays(job):
        if job.inputs[0].shape == (1,):
            raise pyops.UnsupportedError("too short")

    wide = [(["int64"], ["int64"])]
    register("copy", copy_first, wide, shape_rule=like_first, prepare=only_long_arrays)
    narrow = registry.register("copy", copy_first, [(["int32"], ["int32"])], variant="narrow")
    operator = Operator("copy", narrow=True)
    assert (operator([1, 2]).dtype, operator([1]).dtype) == (np.int64, np.int32)
    assert f"narrowed to (int32):\n{narrow}: chosen" in operator.explain([1])
    with registry.use(narrow):
        assert operator([1, 2]).dtype == np.int32
    with pytest.raises(pyops.UnsupportedError, match="too short"):
        Operator("copy")([1])


def test_a_job_goes_with_its_plan(register):
    jobs = weakref.WeakSet()
    register("max_pool", fill(0), F32, prepare=jobs.add)
    plan = Operator("max_pool", kernel_size=2).plan(X)
    assert len(jobs) == 1
    del plan
    gc.collect()
    assert len(jobs) == 0


def test_registering_while_other_threads_run():
    expected, done = pyops.max_pool(X, 2), threading.Event()

    def pool_by_slices(call):
        call.outputs[0][...] = call.inputs[0][..., 1::2, 1::2]

    def keep_running():
        runs = 0
        while not done.is_set() or not runs:
            np.testing.assert_array_equal(pyops.max_pool(X, 2), expected)
            assert registry.kernels("pack_mask")
            assert "max_pool" in registry.operators()
            runs += 1

    def keep_registering(variant):
        for _ in range(100):
            name = registry.register("max_pool", pool_by_slices, F32, variant=variant)
            registry.register(variant, fill(1), F32, shape_rule=like_first)
            assert Operator(variant)(X).all()
            registry.unregister(name)
            registry.unregister(variant)

    with ThreadPoolExecutor(5) as pool:
        runners = [pool.submit(keep_running) for _ in range(3)]
        try:
            list(pool.map(keep_registering, "ab"))
        finally:
            done.set()
        for runner in runners:
            runner.result()


def test_the_process_exits_cleanly_with_live_plans():
    program = """
import numpy as np, pyops
pyops.registry.register("max_pool", lambda call: None, [(["any"], ["any"])])
np.kept = pyops.Operator("max_pool", kernel_size=(1,))
np.kept(np.zeros(3)), pyops.max_pool(np.zeros(3), (1,))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
