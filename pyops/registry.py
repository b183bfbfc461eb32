"""The operators and kernels of the native library."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int32
from typing import NamedTuple

from pyops._abi import lib
from pyops._operator import forced

__all__ = ["Kernel", "is_registered", "kernels", "operators", "use"]


class Kernel(NamedTuple):
    name: str
    device: str  # "cpu" or "cuda"


def operators() -> list[str]:
    names: list[str] = []
    while name := lib.pyops_operator_name(len(names)):
        names.append(name.decode())
    return names


def is_registered(name: str) -> bool:
    return name in operators()


def kernels(name: str) -> list[Kernel]:
    """The operator's kernels, in the order tried."""
    if not is_registered(name):
        raise ValueError(f"no operator is named {name!r}; there are {', '.join(operators())}")
    found: list[Kernel] = []
    on_gpu = c_int32()
    while kernel := lib.pyops_kernel_name(name.encode(), len(found), byref(on_gpu)):
        found.append(Kernel(kernel.decode(), "cuda" if on_gpu.value else "cpu"))
    return found


@contextmanager
def use(kernel_name: str) -> Iterator[None]:
    """In this thread the kernel's operator runs only that kernel, or raises its refusal."""
    for operator in operators():
        if any(kernel.name == kernel_name for kernel in kernels(operator)):
            break
    else:
        raise ValueError(f"no kernel is named {kernel_name!r}; registry.kernels() lists them")
    previous = forced.by_operator.get(operator)
    forced.by_operator[operator] = kernel_name
    try:
        yield
    finally:
        forced.by_operator[operator] = previous
