"""The data of a block-move row, the pyops call on it, and the same move in any array library."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import pyops
from bench.arrays import as_pyops_input
from bench.rows import Tensors


@dataclass(frozen=True)
class Case:
    """A 2-D `batch_to_space`, and the `space_to_batch` that undoes it."""

    stacked_shape: tuple[int, int, int, int]
    dtype: torch.dtype
    block: int
    margin: int = 0

    @property
    def name(self) -> str:
        shape = "x".join(map(str, self.stacked_shape))
        return f"{shape} {str(self.dtype).removeprefix('torch.')} block {self.block}"

    @property
    def spread_shape(self) -> tuple[int, ...]:
        batch, channels, *plane = self.stacked_shape
        spread = (size * self.block - 2 * self.margin for size in plane)
        return (batch // self.block**2, channels, *spread)


def operation(
    function: str, case: Case, transpose: Callable[..., Any], pad: Callable[[Any, int], Any]
) -> Callable[[Any], Any]:
    """The move as its peers write it. A crop is left as a view, which the peer must then copy."""
    block, margin = case.block, case.margin
    (batch, channels, *_), (height, width) = case.spread_shape, case.stacked_shape[2:]

    def batch_to_space(x: Any) -> Any:
        split = x.reshape(block, block, batch, channels, height, width)
        y = transpose(split, (2, 3, 4, 0, 5, 1)).reshape(batch, channels, -1, width * block)
        return y[..., margin:-margin, margin:-margin] if margin else y

    def space_to_batch(x: Any) -> Any:
        split = (pad(x, margin) if margin else x).reshape(-1, channels, height, block, width, block)
        return transpose(split, (3, 5, 0, 1, 2, 4)).reshape(case.stacked_shape)

    return batch_to_space if function == "batch_to_space" else space_to_batch


def torch_operation(function: str, case: Case) -> Callable[[Any], Any]:
    move = operation(
        function, case, torch.permute, lambda x, margin: torch.nn.functional.pad(x, (margin,) * 4)
    )
    return lambda x: move(x).contiguous()


class BlockMoveWorkload:
    def __init__(self, function: str, case: Case, device: str) -> None:
        self.function = function
        self.case = case
        to_space = function == "batch_to_space"
        shape = case.stacked_shape if to_space else case.spread_shape
        self.x = torch.empty(shape, dtype=case.dtype, device=device)
        self.x.random_(0, 256, generator=torch.Generator(device).manual_seed(1))
        self._array = as_pyops_input(self.x)
        self._attributes = {
            "block_size": case.block,
            "crops" if to_space else "padding": case.margin,
        }
        self._call = functools.partial(getattr(pyops, function), self._array, **self._attributes)

    def ours(self, out: Any = None) -> Any:
        return self._call(out=out)

    def plan(self) -> pyops.Plan:
        return pyops.Operator(self.function, **self._attributes).plan(self._array)

    def check(self, results: Tensors, *, from_peer: bool) -> None:
        if not torch.equal(results[0], torch_operation(self.function, self.case)(self.x)):
            raise AssertionError("the result is wrong")
