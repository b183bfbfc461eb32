"""What only a fresh interpreter can show: imports, forks, exit and `python -m pyops`."""

import textwrap

import pytest

import pyops
from tests.support.processes import python, run_code


def test_a_numpy_call_imports_no_framework():
    code = "import sys, pyops; pyops.max_pool([1, 2], (2,)); print(*sys.modules)"
    assert not {"torch", "jax", "cupy", "dask"} & set(run_code(code).split())


def test_submodules_are_imported_when_first_used():
    code = """if True:
        import sys, pyops
        assert not {"pyops.compat", "pyops.registry"} & set(sys.modules)
        assert {"compat", "registry"} <= set(dir(pyops))
        print(pyops.compat.nd4j.__name__, pyops.registry.is_registered("max_pool"))
    """
    assert run_code(code).split() == ["pyops.compat.nd4j", "True"]


def test_the_module_describes_the_installation():
    report = python("-m", "pyops").lower()
    assert [
        word for word in (pyops.__version__, "simd", "threads", "gpu") if word not in report
    ] == []


def test_forks_before_during_and_after_use():
    code = """
        import os, signal, threading, warnings, numpy as np, pyops
        warnings.simplefilter("ignore")
        pyops.set_num_threads(2)
        x = np.ones((16, 256, 256), np.float32)

        def work():
            return pyops.max_pool(x, (2, 2)).all() and pyops.random_choice_with_mask(x > 0)[1].all()

        def fork():
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(0 if work() else 1)
            print(os.wait()[1])

        fork()
        work()
        fork()
        done = threading.Event()
        other = threading.Thread(target=lambda: all(work() for _ in iter(done.is_set, True)))
        other.start()
        for _ in range(10):
            fork()
        done.set()
        other.join()
    """
    assert run_code(code).split() == ["0"] * 12


@pytest.mark.cuda
@pytest.mark.large
def test_a_child_can_use_the_gpu_only_if_its_parent_had_not():
    code = """
        import os, pyops

        def fork():
            if os.fork() == 0:
                try:
                    print(pyops.max_pool([1, 2], (2,), device="cuda"), end=";")
                except pyops.DeviceError as error:
                    print("fork" in str(error), pyops.max_pool([1, 2], (2,)), end=";")
                raise SystemExit
            assert os.wait()[1] == 0

        pyops.max_pool([1, 2], (2,))
        fork()
        kept = pyops.to_device([1, 3])
        fork()
        print(pyops.max_pool(kept, (2,)).numpy())
    """
    assert python("-W", "ignore", "-c", textwrap.dedent(code)) == "[2];True [2];[3]\n"


def test_the_interpreter_exits_cleanly_while_threads_run():
    code = """
        import threading, numpy as np, pyops
        started = threading.Barrier(4)

        def work():
            x = np.ones((8, 256, 256), np.float32)
            started.wait()
            for n in range(10**9):
                pyops.avg_pool(x, (n % 200 + 1, 2))

        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
        print(pyops.max_pool([1, 2], (2,)))
    """
    assert run_code(code) == "[2]\n"


@pytest.mark.cuda
def test_the_interpreter_exits_cleanly_with_device_arrays_alive():
    code = "import pyops; y = pyops.max_pool(pyops.to_device([1, 2]), (2,)); print(y.numpy())"
    assert run_code(code).split() == ["[2]"]


def test_the_interpreter_exits_cleanly_with_capsules_alive():
    code = """
        import types, numpy as np
        from pyops._dlpack import make_capsule
        x = np.ones(4)
        used, unused = (make_capsule(x, x.ctypes.data, (1, 0), None) for _ in range(2))
        np.kept = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: used))
        print(np.kept.sum())
    """
    assert run_code(code).split() == ["4.0"]


@pytest.mark.cuda
def test_a_gpu_that_the_build_has_no_code_for_is_explained(monkeypatch):
    if "emulated" not in python("-m", "pyops"):
        pytest.skip("needs the emulator")
    monkeypatch.setenv("PYOPS_EMULATE_TURING", "1")
    monkeypatch.setenv("PYOPS_EMULATE_NO_CODE", "1")
    code = """
        import pyops
        try:
            pyops.max_pool([1, 2], (2,), device="cuda")
        except pyops.DeviceError as error:
            print(error)
    """
    advice = "compute capability 7.5); build it again with CUDAARCHS=75 or CUDAARCHS=all-major"
    assert advice in run_code(code)
