"""Sampling the true positions of a mask. docs/sampling.md gives the rules."""

from __future__ import annotations

from functools import cached_property
from typing import Any, SupportsIndex

from pyops._abi import CPU
from pyops._adapters import NUMPY, describe
from pyops._device_array import DeviceArray, to_device
from pyops._gpu import device_name
from pyops._host_array import HOST_TYPES, as_host_array
from pyops._operator_cache import operator_cache
from pyops._types import Array
from pyops._visiting import gpu_to_visit

_DRAW = ("count", "batch_dims", "index_dtype", "fill_value")

_from_mask = operator_cache("random_choice_with_mask", *_DRAW)
_pack_mask = operator_cache("pack_mask", "batch_dims")
_from_packed_mask = operator_cache("random_choice_with_packed_mask", *_DRAW, "mask_shape")


def random_choice_with_mask(
    mask: Array,
    count: SupportsIndex = 256,
    *,
    seed: Any = None,
    batch_dims: SupportsIndex = 0,
    index_dtype: Any = "int64",
    fill_value: SupportsIndex = 0,
    device: str | None = None,
    out: tuple[Array, Array] | None = None,
    stream: Any = None,
) -> Array:
    """`(index, valid)`: the coordinates of `count` distinct true elements, in random order.

    Where there are fewer, the remaining rows hold `fill_value` and are not valid. Each entry of the
    first `batch_dims` axes is sampled on its own.
    """
    operator = _from_mask(count, batch_dims, index_dtype, fill_value)
    return operator._draw((mask,), seed, device, out, stream)


class MaskSampler:
    """Many draws from one mask, which is read once and kept as about one bit per element.

    With `device="cuda"` a NumPy mask is kept on that GPU, and draws are DeviceArrays.
    """

    __module__ = "pyops"

    def __init__(
        self,
        mask: Array,
        batch_dims: SupportsIndex = 0,
        *,
        device: str | None = None,
        stream: Any = None,
    ) -> None:
        operator = _pack_mask(batch_dims)
        if isinstance(mask, HOST_TYPES):
            mask = as_host_array(operator.name, mask)
            gpu = CPU if device is None else gpu_to_visit(operator.name, NUMPY, mask, device)
            if gpu != CPU:
                mask, device = to_device(mask, device_name(gpu)), None
        bits, counts, self._true_count = operator._call((mask,), device, None, stream)
        self._packed = (bits, counts)
        self._shape = describe(operator.name, mask).shape
        self._batch_dims = len(describe(operator.name, self._true_count).shape)

    @cached_property
    def true_count(self) -> Any:
        """An int, for which a GPU is waited for once; with `batch_dims`, an array of them."""
        total = self._true_count
        if self._batch_dims:
            return total
        if isinstance(total, DeviceArray):
            return int(total.numpy())
        if hasattr(total, "__int__"):
            return int(total)
        from pyops._loans import read_count

        return read_count("MaskSampler", total)

    def sample(
        self,
        count: SupportsIndex = 256,
        *,
        seed: Any = None,
        index_dtype: Any = "int64",
        fill_value: SupportsIndex = 0,
        out: tuple[Array, Array] | None = None,
        stream: Any = None,
    ) -> Array:
        """What `random_choice_with_mask` gives for the mask as it was."""
        operator = _from_packed_mask(count, self._batch_dims, index_dtype, fill_value, self._shape)
        return operator._draw(self._packed, seed, None, out, stream)

    def __repr__(self) -> str:
        return f"MaskSampler(shape={self._shape}, batch_dims={self._batch_dims})"
