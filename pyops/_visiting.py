"""`device=`: a call on NumPy arrays that runs on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pyops._abi import CPU
from pyops._adapters import NUMPY
from pyops._adapters.base import Adapter, as_tuple
from pyops._attributes import spelled
from pyops._device_array import upload
from pyops._gpu import device_name, parse_device
from pyops._gpu_memory import Stream
from pyops._plan import Plan

if TYPE_CHECKING:
    from pyops._operator import Operator


def gpu_to_visit(function: str, adapter: Adapter, array: Any, device: Any) -> int:
    """The GPU that `device=` sends NumPy arrays to, or CPU. Other arrays must be there already."""
    if adapter is NUMPY:
        gpu: int = spelled(function, "device", device, parse_device)
        return gpu
    home = adapter.layout(function, array).device
    if spelled(function, "device", device, partial(parse_device, default_gpu=max(home, 0))) != home:
        raise ValueError(
            f"{function}: device={device!r}, but the {adapter.kind} is on "
            f"{device_name(home)}; only NumPy arrays are moved"
        )
    return CPU


def visit_gpu(
    operator: Operator,
    plan: Plan,
    inputs: Sequence[Any],
    outputs: Sequence[Any] | None,
    stream: Stream | None,
    seed: int,
) -> Sequence[Any]:
    """`plan` is for the arrays as the host has them, and has checked the call."""
    for position, array in enumerate(outputs or ()):
        source = plan._aliases.get(position)
        others = [each for i, each in enumerate(inputs) if i != source]
        others += (outputs or ())[:position]
        if any(np.shares_memory(array, other) for other in others):
            raise ValueError(f"{operator.name}: out overlaps another array of the call")
    # Fetching the results waits for these copies.
    moved = tuple([upload(array, plan._device, waits=False) for array in inputs])
    found = operator._call(moved, None, None, stream and stream.owner, seed)
    results = [array.numpy() for array in as_tuple(found)]
    if outputs is None:
        return results
    for array, result in zip(outputs, results, strict=True):
        np.copyto(array, result)
    return outputs
