"""What the registry holds, and forcing one of its kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int32
from functools import partial
from typing import Any, NamedTuple

from pyops._abi import CPU, check, lib, to_c
from pyops._attributes import as_text, spelled
from pyops._forcing import forced
from pyops._gpu import parse_device
from pyops.registry import _structures
from pyops.registry._signatures import Signature, dtype_codes, from_native


class Kernel(NamedTuple):
    name: str  # "operator.device.variant"
    device: str  # "cpu" or "cuda"
    signatures: tuple[Signature, ...]
    priority: int
    least_compute_capability: int


def c_name(function: str, argument: str, name: Any) -> bytes:
    return to_c(spelled(function, argument, name, as_text))


def is_gpu(function: str, device: Any) -> bool:
    return bool(spelled(function, "device", device, parse_device) != CPU)


def _listed(fill: Callable[..., int], entry_type: Any) -> list[Any]:
    count = c_int32()
    # Another thread may register more between two calls.
    while True:
        entries = (entry_type * count.value)()
        check(fill(entries, len(entries), byref(count)))
        if count.value <= len(entries):
            return list(entries[: count.value])


def operators() -> list[str]:
    return [name.decode() for name in _listed(lib.pyops_list_operators, c_char_p)]


def is_registered(name: str) -> bool:
    return bool(lib.pyops_is_registered(c_name("is_registered", "name", name)))


def kernels(name: str) -> list[Kernel]:
    """The operator's kernels in the order tried, the CPU's first."""
    fill = partial(lib.pyops_list_kernels, c_name("kernels", "name", name))
    return [
        Kernel(
            info.name.decode(),
            "cuda" if info.on_gpu else "cpu",
            tuple(map(from_native, info.signatures[: info.signature_count])),
            info.priority,
            info.least_compute_capability,
        )
        for info in _listed(fill, _structures.KernelInfo)
    ]


def supports(name: str, input_dtypes: Sequence[Any], device: str = "cpu") -> bool:
    """Whether some kernel for that kind of device takes inputs of these dtypes."""
    codes = dtype_codes("supports", "input_dtypes", input_dtypes)
    supported = c_int32()
    check(
        lib.pyops_supports(
            c_name("supports", "name", name),
            (c_int32 * len(codes))(*codes),
            len(codes),
            is_gpu("supports", device),
            byref(supported),
        )
    )
    return bool(supported.value)


@contextmanager
def use(kernel_name: str) -> Iterator[None]:
    """In this thread the kernel's operator runs only that kernel, or raises its refusal."""
    operator = spelled("use", "kernel_name", kernel_name, as_text).partition(".")[0]
    fill = partial(lib.pyops_list_kernels, to_c(operator))
    names = [info.name.decode() for info in _listed(fill, _structures.KernelInfo)]
    if kernel_name not in names:
        raise ValueError(f"use: no kernel is named {kernel_name!r}; there are {', '.join(names)}")
    chosen = forced.by_operator
    previous, chosen[operator] = chosen.get(operator), kernel_name
    try:
        yield
    finally:
        if previous is None:
            chosen.pop(operator, None)
        else:
            chosen[operator] = previous
