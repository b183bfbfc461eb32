"""A large NumPy result reuses the memory of a freed one, and is an ordinary array all the same."""

import numpy as np
import pytest

import pyops
from tests.support.processes import run_code

pytestmark = pytest.mark.unsanitized


def _large_result(value):
    return pyops.max_pool(np.full((33, 1 << 20), value, np.uint8), (1,))


def test_a_result_keeps_its_values_while_a_view_of_it_lives():
    view = _large_result(1)[5:]
    for value in (2, 3):
        assert (_large_result(value) == value).all()
    assert (view == 1).all()


def test_a_result_owns_its_memory_and_can_be_resized():
    _large_result(1)
    y = _large_result(2)
    assert y.flags.owndata
    y.resize((34, 1 << 20), refcheck=False)
    assert (y[:33] == 2).all()
    assert not y[33].any()


def test_a_repeated_call_touches_no_new_pages():
    code = """
        import resource, numpy as np, pyops
        pyops.set_num_threads(1)
        x = np.ones(200 << 20, np.uint8)

        def faults():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            pyops.max_pool(x, (1,))
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        print(faults(), min(faults(), faults()))
    """
    first, later = map(int, run_code(code).split())
    assert later < 20 < first


def test_what_is_kept_is_bounded_and_gives_way_to_a_new_result():
    code = """
        import resource, numpy as np, pyops
        from pyops._host_array import host_allocator

        def mapped_megabytes():
            return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() >> 20

        def make(megabytes):
            return host_allocator((megabytes << 20,), np.dtype(np.uint8))()

        before = mapped_megabytes()
        for megabytes in [*range(300, 310), 2000]:
            make(megabytes)
        print(mapped_megabytes() - before)
        resource.setrlimit(resource.RLIMIT_AS, (before + 1200 << 20,) * 2)
        make(1000)
        try:
            make(1500)
        except MemoryError:
            print(make(1100).size >> 20)
    """
    kept, made = map(int, run_code(code).split())
    assert 900 < kept <= 1024
    assert made == 1100
