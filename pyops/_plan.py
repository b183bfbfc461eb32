"""An operator fixed to shapes, strides and a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from typing import Any, NamedTuple

from pyops import _abi
from pyops._abi import CPU, check, lib
from pyops._builtins import run
from pyops._gpu import device_name, devices_in_use
from pyops._late_errors import status_word_for_call
from pyops._shapes import to_tensor


class Layout(NamedTuple):
    """All that a plan depends on in one array."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    unaligned: bool
    device: int


class Output(NamedTuple):
    """A result to be. The dtype is the array library's own; strides are in bytes."""

    shape: tuple[int, ...]
    dtype: Any
    strides: tuple[int, ...]


def make_request(
    function: str, layouts: Sequence[Layout], input_count: int, kernel: str | None
) -> _abi.Request:
    """`layouts` holds the inputs, then any outputs that the caller brings."""
    devices = list(dict.fromkeys(layout.device for layout in layouts))
    if len(devices) > 1:
        names = " and ".join(map(device_name, devices))
        raise ValueError(f"{function}: the arrays are on {names}; they must be on one device")
    tensors = [to_tensor(function, *layout[:-1]) for layout in layouts]
    inputs, outputs = tensors[:input_count], tensors[input_count:]
    return _abi.Request(
        (_abi.Tensor * len(inputs))(*inputs),
        len(inputs),
        len(outputs),
        (_abi.Tensor * len(outputs))(*outputs),
        None if kernel is None else _abi.to_c(kernel),
        devices[0],
    )


class Plan:
    """What a call on these arrays will do. Made by `Operator.plan`."""

    __module__ = "pyops"

    kernel: str
    outputs: tuple[Output, ...]
    workspace_bytes: int

    def __init__(
        self, operator: c_void_p, request: _abi.Request, dtype_named: Callable[[str], Any]
    ) -> None:
        self._handle = c_void_p()
        check(lib.pyops_plan_create(operator, byref(request), byref(self._handle)))
        self._address = self._handle.value or 0
        info = _abi.PlanInfo()
        check(lib.pyops_plan_describe(self._handle, byref(info)))
        self.kernel = info.kernel.decode()
        self.outputs = tuple(
            Output(
                tuple(tensor.shape[: tensor.rank]),
                dtype_named(_abi.DTYPE_NAMES[tensor.dtype]),
                tuple(tensor.strides[: tensor.rank]),
            )
            for tensor in info.outputs[: info.output_count]
        )
        self.workspace_bytes = info.workspace_bytes
        self._is_simple = info.output_count == 1 and not info.workspace_bytes
        self._device: int = request.device
        self._needs_status_word = bool(info.uses_status_word) and self._device != CPU
        # From each output that is written in place to its input.
        aliases = info.aliases[: info.output_count]
        self._aliases = {output: alias - 1 for output, alias in enumerate(aliases) if alias}
        # One per output, set by the array library's adapter.
        self._allocators: Sequence[Callable[..., Any]] = ()
        if self._device != CPU:
            devices_in_use.add(self._device)

    def _run(self, addresses: list[int], workspace: int, stream: int, seed: int) -> None:
        word = status_word_for_call(self._device, stream) if self._needs_status_word else 0
        run(self._address, addresses, workspace, self.workspace_bytes, stream, word, seed)

    # The default argument outlives this module's globals at exit.
    def __del__(self, destroy: Any = lib.pyops_plan_destroy) -> None:
        destroy(self._handle)

    def __reduce__(self) -> str:
        raise TypeError("a Plan can't be copied or pickled; its Operator can")

    def __repr__(self) -> str:
        return (
            f"Plan(kernel={self.kernel!r}, outputs={self.outputs}, "
            f"workspace_bytes={self.workspace_bytes})"
        )
