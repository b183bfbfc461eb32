"""JAX arrays and tracers. Imported when the first one arrives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from pyops._abi import CPU, check, lib, registry_version
from pyops._adapters.base import ForeignArrayError, Inspection, RelayAdapter, Shortcut, one_or_all
from pyops._adapters.jax_primitive import apply
from pyops._adapters.jax_types import layout_on
from pyops._calls import Call, call_of
from pyops._forcing import forced
from pyops._gpu import devices_in_use
from pyops._gradients import TAKES_INDEX
from pyops._late_errors import other_records, raise_recorded_error
from pyops._plan import Layout
from pyops._seeds import SEEDED_OPERATORS
from pyops._visiting import gpu_to_visit

if TYPE_CHECKING:
    from pyops._operator import Operator

_MOST_CALLS = 512
_BAD_INDEX = "OUT_OF_RANGE: "


@lru_cache(maxsize=_MOST_CALLS)
def _compiled(call: Call, kernel: str, _registry_version: int) -> Callable[..., Any]:
    def run(*arrays: Any) -> Any:
        if call.name in SEEDED_OPERATORS:
            arrays = (*arrays[:-1], _seed_words(call.name, arrays[-1]))
        return one_or_all(apply(call, arrays, kernel))

    run.__name__ = run.__qualname__ = call.name
    compiled: Callable[..., Any] = jax.jit(run)
    return compiled


def _int_seed(seed: int) -> tuple[Any]:
    """Its two words, in a tuple so that they don't pass for an old-style key."""
    return (np.array([seed], np.uint64).view(np.uint32),)


def _seed_words(function: str, seed: Any) -> Any:
    if isinstance(seed, tuple):
        return seed[0]
    is_key = jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key)
    if (is_key and seed.size == 1) or (seed.dtype == np.uint32 and seed.shape == (2,)):
        return jax.random.bits(seed.reshape(()) if is_key else seed, (2,), np.uint32)
    if seed.size != 1:
        raise ValueError(f"{function}: seed has shape {seed.shape}; it must hold one element")
    widest = [jax.dtypes.canonicalize_dtype(each) for each in (np.int64, np.uint64)]
    if seed.dtype not in widest:
        raise TypeError(
            f"{function}: seed has dtype {seed.dtype}; supported: a key, {widest[0]}, {widest[1]}"
        )
    words = jax.lax.bitcast_convert_type(seed.reshape(()), np.uint32)
    return words if words.ndim else jax.numpy.stack([words, jax.numpy.zeros_like(words)])


def _device_of(array: Any) -> int:
    is_tracer = isinstance(array, jax.core.Tracer)
    device = jax.local_devices()[0] if is_tracer else next(iter(array.devices()))
    return CPU if device.platform == "cpu" else int(device.local_hardware_id)


class JaxAdapter(RelayAdapter):
    kind = "JAX array"

    def __init__(self) -> None:
        # A compiled function runs kernels without any of this Python.
        gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
        devices_in_use.update(device.local_hardware_id for device in gpus)
        other_records.append(lambda: check(lib.pyops_xla_check_records()))

    def take_over(
        self,
        operator: Operator,
        arrays: Sequence[Any],
        device: Any,
        out: Any,
        stream: Any,
        seed: int,
    ) -> Any:
        name = operator.name
        if not all(isinstance(array, jax.Array) for array in arrays):
            return None  # to be refused as a mixture
        if out is not None:
            raise TypeError(f"{name}: out= was given, but JAX arrays can't be written to")
        if stream is not None:
            raise ValueError(f"{name}: stream={stream!r} was given, but JAX chooses the stream")
        if device is not None:
            gpu_to_visit(operator.name, self, arrays[0], device)
        if len(arrays) == SEEDED_OPERATORS.get(name):
            arrays = (*arrays, _int_seed(seed))
        run = _compiled(
            call_of(operator), forced.by_operator.get(name) or "", registry_version.value
        )
        if name not in TAKES_INDEX or any(isinstance(each, jax.core.Tracer) for each in arrays):
            return run(*arrays)
        if _device_of(arrays[0]) != CPU:
            raise_recorded_error()
            return run(*arrays)
        try:
            return jax.block_until_ready(run(*arrays))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if _BAD_INDEX not in str(error):
                raise
            raise IndexError(str(error).partition(_BAD_INDEX)[2]) from None

    def fingerprint(self, arrays: tuple[Any, ...]) -> tuple[type, ...]:
        """JAX's own cache tells shapes and dtypes apart."""
        return tuple(map(type, arrays))

    def shortcut_for_taking_over(self, operator: Operator, like: Sequence[Any]) -> Shortcut | None:
        if operator.name in TAKES_INDEX:
            return None
        run = _compiled(call_of(operator), "", registry_version.value)
        if len(like) == SEEDED_OPERATORS.get(operator.name):
            return lambda arrays, seed: run(*arrays, _int_seed(seed))
        return lambda arrays, _seed: run(*arrays)

    def inspect(self, function: str, arrays: Sequence[Any]) -> Inspection:
        if not all(isinstance(array, jax.Array) for array in arrays):
            raise ForeignArrayError
        return arrays, [], []

    def layout(self, function: str, array: Any) -> Layout:
        return layout_on(function, array, _device_of(array))
