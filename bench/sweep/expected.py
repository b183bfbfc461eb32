"""Pooling over any window in PyTorch, one axis and one tap at a time.

Values are float64 [plane, spatial...], and indices count within a plane.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TypeVar

import torch
from torch import Tensor

from bench.rows import Tensors
from bench.sweep.pooling_case import DrawnCase

_Numbers = TypeVar("_Numbers", int, Tensor)


class Expected:
    """Along the first axis it has only the windows from `first_window` on, and their cells."""

    def __init__(self, case: DrawnCase, device: str, first_window: int) -> None:
        self._case = case
        self._device = device
        self._axes = range(1, case.rank + 1)
        self._first_window = first_window
        self.first_cell = max(self._spans_of(1, first_window)[0], 0)
        # From here on, no window that was left out reaches a cell.
        self.first_whole_cell = self.first_cell
        if first_window:
            self.first_whole_cell = max(self._spans_of(1, first_window - 1)[1], self.first_cell)
        self._plane = (case.shape[2] - self.first_cell, *case.shape[3:])

    def of(self, function: str, first: Tensor, second: Tensor | None = None) -> Tensors:
        name = function.removeprefix("adaptive_")
        if name.startswith("min"):
            y, *index = self.of(name.replace("min", "max"), -first)
            return (-y, *index)
        if name in ("max_pool", "max_pool_with_argmax"):
            return self._maxima(first)[: 1 + name.endswith("argmax")]
        method = getattr(self, f"_{name}")
        return (method(first) if second is None else method(first, second),)

    def _along(self, values: Tensor, axis: int) -> Tensor:
        return values.view(-1, *[1] * (self._case.rank - axis))

    def _spans_of(self, axis: int, windows: _Numbers) -> tuple[_Numbers, _Numbers]:
        """Where the windows start and stop, padding included."""
        case = self._case
        size, count = case.shape[axis + 1], case.pooled_shape[axis + 1]
        if case.output_size:
            return windows * size // count, -(-(windows + 1) * size // count)
        window = case.axes[axis - 1]
        starts = windows * window.stride - window.before
        return starts, starts + case.dilation * (window.kernel - 1) + 1

    def _spans(self, axis: int) -> tuple[Tensor, Tensor]:
        window, cell = (self._first_window, self.first_cell) if axis == 1 else (0, 0)
        windows = torch.arange(window, self._case.pooled_shape[axis + 1], device=self._device)
        starts, stops = self._spans_of(axis, windows)
        return starts - cell, stops - cell

    def _taps(self, axis: int, with_padding: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        """For each tap, its cell in each window and whether it counts there."""
        low, high = 0, self._plane[axis - 1]
        last = high - 1
        if with_padding:
            low, high = -self._case.axes[axis - 1].before, high + self._case.axes[axis - 1].after
        starts, stops = self._spans(axis)
        for offset in range(0, int((stops - starts).max()), self._case.dilation):
            cells = starts + offset
            counts = (cells >= low) & (cells < high) & (cells < stops)
            yield cells.clamp(0, last), self._along(counts, axis)

    def _maxima(self, x: Tensor) -> Tensors:
        if self._case.is_global:
            return tuple(each.view(-1, *self._case.output_size) for each in x.flatten(1).max(1))
        index = torch.arange(x[0].numel(), device=x.device).view(self._plane).expand_as(x)
        # Going from the last axis to the first leaves ties with the first in row-major order.
        for axis in reversed(self._axes):
            best, found = x.new_tensor(-math.inf), index.new_zeros(())
            for cells, counts in self._taps(axis):
                values = x.index_select(axis, cells)
                wins = (values > best) & counts
                best, found = (
                    values.where(wins, best),
                    index.index_select(axis, cells).where(wins, found),
                )
            x, index = best, found
        return x, index

    def _sums(self, x: Tensor) -> Tensor:
        if self._case.is_global:
            return x.sum(tuple(self._axes), keepdim=True)
        for axis in self._axes:
            terms = (x.index_select(axis, cells) * counts for cells, counts in self._taps(axis))
            x = functools.reduce(torch.add, terms)
        return x

    def _spread(self, shares: Tensor) -> Tensor:
        """The adjoint of `_sums`."""
        if self._case.is_global:
            return shares.expand(-1, *self._plane)
        for axis in self._axes:
            shape = list(shares.shape)
            shape[axis] = self._plane[axis - 1]
            sums = shares.new_zeros(shape)
            for cells, counts in self._taps(axis):
                sums.index_add_(axis, cells, shares * counts)
            shares = sums
        return shares

    def _divisors(self) -> Tensor | int:
        if self._case.is_global:
            return self._case.plane_size
        taps = (self._taps(axis, self._case.count_include_pad) for axis in self._axes)
        return math.prod(sum(counts for _, counts in along) for along in taps)

    def _avg_pool(self, x: Tensor) -> Tensor:
        means = self._sums(x) / torch.as_tensor(self._divisors(), device=x.device)
        return means if self._case.dtype.is_floating_point else means.round()

    def _avg_pool_grad(self, dy: Tensor) -> Tensor:
        return self._spread(dy / self._divisors())

    def _lp_pool(self, x: Tensor) -> Tensor:
        return self._sums(x.abs().pow(self._case.p)).pow(1 / self._case.p)

    def _lp_pool_grad(self, x: Tensor, dy: Tensor) -> Tensor:
        norms, p = self._lp_pool(x), self._case.p
        shares = (dy * norms.pow(1 - p)).where(norms > 0, 0)
        return x.sign() * x.abs().pow(p - 1) * self._spread(shares)

    def _scattered(self, values: Tensor, index: Tensor, reduction: str) -> Tensor:
        cells = values.new_zeros(len(values), math.prod(self._plane))
        cells.scatter_reduce_(1, index.flatten(1), values.flatten(1), reduction, include_self=False)
        return cells.view(-1, *self._plane)

    def _max_pool_grad_with_argmax(self, dy: Tensor, index: Tensor) -> Tensor:
        return self._scattered(dy, index, "sum")

    def _max_pool_grad(self, x: Tensor, dy: Tensor) -> Tensor:
        return self._max_pool_grad_with_argmax(dy, self._maxima(x)[1])

    def _take_at_index(self, x: Tensor, index: Tensor) -> Tensor:
        return x.flatten(1).gather(1, index.flatten(1)).view(index.shape)

    def _last_writers(self, index: Tensor) -> Tensor:
        windows = torch.arange(index.numel(), device=index.device).view(index.shape)
        return self._take_at_index(self._scattered(windows, index, "amax"), index) == windows

    def _max_unpool(self, y: Tensor, index: Tensor) -> Tensor:
        return self._scattered(y * self._last_writers(index), index, "sum")

    def _max_unpool_grad(self, dx: Tensor, index: Tensor) -> Tensor:
        return self._take_at_index(dx, index) * self._last_writers(index)

    def plane_index(self, compact: Tensor) -> Tensor:
        index, stride = torch.zeros_like(compact), 1
        for axis in reversed(self._axes):
            kernel = self._case.axes[axis - 1].kernel
            starts = self._along(self._spans(axis)[0], axis)
            index += (starts + compact % kernel * self._case.dilation) * stride
            compact, stride = compact // kernel, stride * self._case.shape[axis + 1]
        return index
