"""The block moves. docs/block-moves.md gives their rules."""

from __future__ import annotations

from typing import Any

from pyops._operator_cache import operator_cache
from pyops._types import Array, Margins, PerAxis

_batch_to_space = operator_cache("batch_to_space", "block_size", "crops", "channels_last")
_space_to_batch = operator_cache("space_to_batch", "block_size", "padding", "channels_last")
_depth_to_space = operator_cache("depth_to_space", "block_size", "mode", "channels_last")
_space_to_depth = operator_cache("space_to_depth", "block_size", "mode", "channels_last")


def batch_to_space(
    x: Array,
    block_size: PerAxis,
    crops: Margins = 0,
    *,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """Interleaves blocks of axis 0 into the spatial axes, then crops those."""
    return _batch_to_space(block_size, crops, channels_last)._call((x,), device, out, stream)


def space_to_batch(
    x: Array,
    block_size: PerAxis,
    padding: Margins = 0,
    *,
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """Pads the spatial axes with zeros, then undoes `batch_to_space`."""
    return _space_to_batch(block_size, padding, channels_last)._call((x,), device, out, stream)


def depth_to_space(
    x: Array,
    block_size: PerAxis,
    *,
    mode: str = "DCR",
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """Interleaves the depth axis into the spatial axes. `mode="CRD"` is PyTorch's pixel shuffle."""
    return _depth_to_space(block_size, mode, channels_last)._call((x,), device, out, stream)


def space_to_depth(
    x: Array,
    block_size: PerAxis,
    *,
    mode: str = "DCR",
    channels_last: bool = False,
    device: str | None = None,
    out: Array = None,
    stream: Any = None,
) -> Array:
    """Undoes `depth_to_space`. `mode="CRD"` is PyTorch's pixel unshuffle."""
    return _space_to_depth(block_size, mode, channels_last)._call((x,), device, out, stream)
