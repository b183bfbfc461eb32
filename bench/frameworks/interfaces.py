"""Five small calls and five large ones from C and on each library's arrays, by the wall clock."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import pyops
from bench.arrays import Array
from bench.compilers import share_the_gpu_with_jax
from bench.frameworks.from_c import CallFromC
from bench.wall_clock import Loop, looped, median_microseconds

_JAX_ALIGNMENT = 64


class Row(NamedTuple):
    function: str
    case: str
    shapes: tuple[tuple[int, ...], ...]
    attributes: dict[str, Any]
    dtypes: tuple[str, ...] = ("float32", "float32")


_8X8, _4X4, _I3D = (1, 1, 8, 8), (1, 1, 4, 4), (8, 192, 32, 28, 28)
_HALVING, _SLIDING = {"kernel_size": 2}, {"kernel_size": 3, "stride": 1, "padding": 1}
# JAX has no int64 by default.
_INT32 = {"index_dtype": "int32"}
ROWS = (
    Row("max_pool", "8x8", (_8X8,), _HALVING),
    Row("max_pool_with_argmax", "8x8", (_8X8,), _HALVING | _INT32),
    Row("max_pool_grad", "8x8", (_8X8, _4X4), _HALVING),
    Row("space_to_batch", "8x8", (_8X8,), {"block_size": 2}),
    Row("random_choice_with_mask", "8x8", ((8, 8),), {"count": 4, "seed": 1} | _INT32, ("bool",)),
    Row("max_pool", "resnet", ((128, 64, 112, 112),), _SLIDING | {"stride": 2}),
    Row("avg_pool", "centernet", ((32, 80, 128, 128),), _SLIDING),
    Row("max_pool_grad", "i3d", (_I3D, _I3D), _SLIDING),
    Row("adaptive_avg_pool", "global7x7", ((512, 2048, 7, 7),), {"output_size": 1}),
    Row("batch_to_space", "64x256x64x64", ((64, 256, 64, 64),), {"block_size": 2}),
)


class Library(NamedTuple):
    put: Callable[[Array], Any]
    get: Callable[[Any], Array]
    wait: Callable[[Any], object] = lambda _: pyops.synchronize()
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function


def _libraries(device: str) -> dict[str, Library]:
    share_the_gpu_with_jax()
    import jax

    # On the CPU all read the same memory, since the size of its pages changes the time.
    in_torch = Library(lambda a: torch.from_numpy(a).to(device), lambda t: t.cpu().numpy())
    to_jax = jax.numpy.from_dlpack if device == "cpu" else jax.device_put
    in_jax = Library(to_jax, np.asarray, jax.block_until_ready)
    frameworks = {"PyTorch": in_torch, "JAX": in_jax, "jax.jit": in_jax._replace(wrap=jax.jit)}
    if device == "cpu":
        return {"NumPy": Library(np.asarray, np.asarray), **frameworks}
    import cupy

    ours = Library(pyops.to_device, pyops.DeviceArray.numpy)
    return {"DeviceArray": ours, "CuPy": Library(cupy.asarray, cupy.asnumpy), **frameworks}


def _random_array(shape: tuple[int, ...], dtype: str) -> Array:
    """At an address that JAX takes without copying."""
    values = np.random.default_rng(0).integers(-64, 64, shape, np.int8)
    spare = np.empty(values.size * np.dtype(dtype).itemsize + _JAX_ALIGNMENT, np.uint8)
    array: Array = np.ndarray(shape, dtype, spare, -spare.ctypes.data % _JAX_ALIGNMENT)
    array[...] = values
    return array


def checked_loops(row: Row, device: str) -> dict[str, Loop]:
    """One for each interface, once all have given the same results."""
    libraries = _libraries(device)
    inputs = list(map(_random_array, row.shapes, row.dtypes))
    operator = pyops.Operator(row.function, **row.attributes)
    tensors = list(map(libraries["PyTorch"].put, inputs))
    from_c = CallFromC(operator, tensors, row.attributes.get("seed", 0))
    from_c.loop(1)
    expected = list(map(libraries["PyTorch"].get, from_c.results))
    loops: dict[str, Loop] = {"C": from_c.loop}
    for name, library in libraries.items():
        run = library.wrap(partial(getattr(pyops, row.function), **row.attributes))
        call = partial(run, *map(library.put, inputs))
        found = map(library.get, call() if len(expected) > 1 else [call()])
        if not all(map(np.array_equal, found, expected)):
            raise AssertionError(f"{name} and C disagree on {row.function} of {row.case}")
        loops[name] = looped(call, library.wait)
    return loops


def timed(row: Row, loops: dict[str, Loop]) -> dict[str, str]:
    times = zip(loops, median_microseconds(list(loops.values())), strict=True)
    cells = {name: f"{time:.1f}" if time < 100 else f"{time:,.0f}" for name, time in times}
    return {"Row": f"`{row.function}` {row.case}", **cells}


def table(device: str) -> list[dict[str, str]]:
    return [timed(row, checked_loops(row, device)) for row in ROWS]
