"""The types of a call's arrays in JAX, which by default has no 64-bit integers.

Seeds and packed masks need all their bits, so they are pairs of uint32 on a last axis. An index or
a count becomes int32, as any int64 in JAX does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from pyops._calls import Call, operator_for
from pyops._gradients import WINDOWED, shaped_like
from pyops._host_array import numpy_dtype
from pyops._plan import Layout
from pyops._shapes import Spec
from pyops._strides import c_strides

PAIRED_INPUTS = {"random_choice_with_mask": (1,), "random_choice_with_packed_mask": (0, 2)}
PAIRED_RESULTS = {"pack_mask": (0,)}

_GIVE_INDEX_DTYPE = ("max_pool_with_argmax", "min_pool_with_argmin", *PAIRED_INPUTS)


def with_available_index(call: Call) -> Call:
    if jax.config.jax_enable_x64 or call.name not in _GIVE_INDEX_DTYPE:
        return call
    if call.attributes.get("index_dtype", "int64") != "int64":
        return call
    return call.changed(call.name, index_dtype="int32")


def _require_fixed(function: str, shape: Sequence[Any]) -> None:
    if not all(isinstance(size, int) for size in shape):
        raise TypeError(f"{function}: got a symbolic shape, {shape}; it must be fixed")


def layout_on(function: str, array: Any, device: int) -> Layout:
    _require_fixed(function, shape := tuple(array.shape))
    return Layout(array.dtype.name, shape, c_strides(shape, array.dtype.itemsize), False, device)


def native_results(call: Call, inputs: Sequence[Any]) -> tuple[Spec, ...]:
    """As the kernel writes them. Raises what the call would."""
    for each in inputs:
        _require_fixed(call.name, each.shape)
    if (stand_in := shaped_like(call)) is not None:
        call, inputs = stand_in, inputs[:1]
    paired = PAIRED_INPUTS.get(call.name, ())
    specs = [
        (each.shape[:-1], "int64") if position in paired else (each.shape, each.dtype.name)
        for position, each in enumerate(inputs)
    ]
    return operator_for(call)._infer(specs).outputs


def carried_axes(call: Call, rank: int) -> int:
    """How many leading axes the call leaves alone, so that devices can share them out."""
    if call.name not in WINDOWED or "batch" in call.name:
        return 0
    stacks_before = "depth" in call.name and not call.attributes.get("channels_last")
    return call.spatial_axes(rank).start - stacks_before


def carried_sharding(call: Call, first: Any) -> Any:
    return first.sharding.update(spec=first.sharding.spec[: carried_axes(call, first.ndim)])


def result_types(*inputs: Any, call: Call, kernel: str) -> list[Any]:
    first, types = inputs[0], []
    results = native_results(call, inputs)
    sharding = carried_sharding(call, first)
    for position, (shape, name) in enumerate(results):
        dtype = jax.dtypes.canonicalize_dtype(numpy_dtype(name))
        if position in PAIRED_RESULTS.get(call.name, ()):
            shape, dtype = (*shape, 2), np.dtype(np.uint32)
        elif dtype.name != name and not _fits_32_bits(call, first.shape):
            raise TypeError(f"{call.name}: a result needs {name}; turn on jax_enable_x64")
        types.append(first.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding))
    return types


def _fits_32_bits(call: Call, shape: Sequence[int]) -> bool:
    """For the operators whose int64 result is at most the size of a plane."""
    if call.name == "pack_mask":
        return math.prod(shape[call.attributes.get("batch_dims", 0) :]) < 2**31
    if call.name == "adaptive_max_pool_with_argmax":
        return math.prod(shape[axis] for axis in call.spatial_axes(len(shape))) <= 2**31
    return False
