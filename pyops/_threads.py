"""How many threads the CPU kernels use."""

from pyops._abi import check, lib
from pyops._attributes import as_int, spelled


def set_num_threads(n: int) -> None:
    """Sets the most threads that a CPU call uses, for the whole process. Results don't change."""
    threads = spelled("set_num_threads", "n", n, as_int)
    check(lib.pyops_set_num_threads(threads))


def get_num_threads() -> int:
    """Until it is set, OpenMP's default, which follows OMP_NUM_THREADS."""
    return int(lib.pyops_get_num_threads())
