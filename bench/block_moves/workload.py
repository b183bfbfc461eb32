"""The data of a block-move row, the pyops call on it, and the same move in any array library."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

import pyops
from bench.arrays import Convert, as_pyops_input
from bench.layouts import Layout
from bench.rows import Tensors


@dataclass(frozen=True)
class Case:
    """A move of blocks into space, and the move that undoes it."""

    stacked_shape: tuple[int, ...]
    dtype: torch.dtype
    block: int
    margin: int = 0
    # "DCR" or "CRD" if the blocks are stacked along the channels, not the batch.
    mode: str = ""
    layout: Layout = field(default_factory=Layout)

    @property
    def name(self) -> str:
        shape = "x".join(map(str, self.stacked_shape))
        return f"{shape} {str(self.dtype).removeprefix('torch.')} block {self.block}"

    @property
    def rank(self) -> int:
        return len(self.stacked_shape) - 2

    @property
    def spread_shape(self) -> tuple[int, ...]:
        batch, channels, *plane = self.stacked_shape
        spread = (size * self.block - 2 * self.margin for size in plane)
        cells = self.block**self.rank
        return (
            (batch, channels // cells, *spread)
            if self.mode
            else (batch // cells, channels, *spread)
        )

    def moved_bytes(self, function: str) -> int:
        """What is cropped need not be read, but padding must be written."""
        written = self.spread_shape if function.endswith("space") else self.stacked_shape
        return (math.prod(self.spread_shape) + math.prod(written)) * self.dtype.itemsize


def operation(
    function: str, case: Case, transpose: Callable[..., Any], pad: Callable[[Any, int], Any]
) -> Callable[[Any], Any]:
    """The move as its peers write it. A crop is left as a view, which the peer must then copy."""
    block, margin = case.block, case.margin
    # Capitals are positions within a block.
    cells, phases = "dhw"[: case.rank], "DHW"[: case.rank]
    sizes = dict(zip("nc" + cells, case.spread_shape[:2] + case.stacked_shape[2:], strict=True))
    stacked = {"": phases + "nc", "DCR": f"n{phases}c", "CRD": "nc" + phases}[case.mode] + cells
    spread = "nc" + "".join(cell + cell.upper() for cell in cells)
    uncropped = (*case.spread_shape[:2], *(sizes[cell] * block for cell in cells))

    def rearranged(x: Any, source: str, target: str) -> Any:
        split = x.reshape([sizes.get(axis, block) for axis in source])
        return transpose(split, [source.index(axis) for axis in target])

    def to_space(x: Any) -> Any:
        y = rearranged(x, stacked, spread).reshape(uncropped)
        return y[(..., *[slice(margin, -margin)] * case.rank)] if margin else y

    def from_space(x: Any) -> Any:
        padded = pad(x, margin) if margin else x
        return rearranged(padded, spread, stacked).reshape(case.stacked_shape)

    return to_space if function.endswith("space") else from_space


def torch_operation(function: str, case: Case) -> Callable[[Any], Any]:
    def pad(x: torch.Tensor, margin: int) -> torch.Tensor:
        return torch.nn.functional.pad(x, (margin, margin) * case.rank)

    move = operation(function, case, torch.permute, pad)
    return lambda x: move(x).contiguous()


class BlockMoveWorkload:
    def __init__(
        self, function: str, case: Case, device: str, convert: Convert = as_pyops_input
    ) -> None:
        self.function = function
        self.case = case
        to_space = function.endswith("space")
        shape = case.stacked_shape if to_space else case.spread_shape
        self.x = case.layout.random(shape, case.dtype, device, seed=1)
        self._array = convert(self.x)
        self._attributes: dict[str, Any] = {"block_size": (case.block,) * case.rank}
        if case.mode:
            self._attributes["mode"] = case.mode
        else:
            self._attributes["crops" if to_space else "padding"] = case.margin
        self._call = functools.partial(getattr(pyops, function), self._array, **self._attributes)

    def ours(self, out: Any = None) -> Any:
        return self._call(out=out)

    def plan(self) -> pyops.Plan:
        return pyops.Operator(self.function, **self._attributes).plan(self._array)

    def check(self, results: Tensors, *, from_peer: bool) -> None:
        if not torch.equal(results[0], self._expected):
            raise AssertionError("the result is wrong")

    @functools.cached_property
    def _expected(self) -> torch.Tensor:
        expected: torch.Tensor = torch_operation(self.function, self.case)(self.x)
        return expected
