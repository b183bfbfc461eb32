"""The data of a drawn pooling case, the pyops call on it, and the check of a part of it."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

import pyops
from bench.arrays import as_tensor, without_framework
from bench.pooling.workload import OPERANDS, compare
from bench.rows import Tensors
from bench.sweep.expected import Expected
from bench.sweep.pooling_case import DrawnCase

_CHECKED_CELLS = {"cuda": 1 << 24, "cpu": 1 << 18}
_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class DrawnWorkload:
    def __init__(self, function: str, case: DrawnCase, device: str) -> None:
        self.function = function
        self.case = case
        self._device = device
        self._arrays = [without_framework(getattr(self, name)) for name in OPERANDS[function][0]]
        self._attributes = case.attributes(function)
        self._call = functools.partial(getattr(pyops, function), *self._arrays, **self._attributes)

    @functools.cached_property
    def x(self) -> Tensor:
        return self.case.layout.random(self.case.shape, self.case.dtype, self._device, seed=1)

    @functools.cached_property
    def dy(self) -> Tensor:
        # Zeros and ones add exactly in any order, so gradients compare exactly.
        flags = self.case.layout.random(self.case.pooled_shape, torch.bool, self._device, seed=2)
        return self._pooled(flags, self.case.dtype)

    @functools.cached_property
    def _maxima(self) -> Tensors:
        name = "adaptive_" * bool(self.case.output_size) + "max_pool_with_argmax"
        attributes = self.case.attributes(name)
        found = getattr(pyops, name)(without_framework(self.x), **attributes)
        return tuple(as_tensor(each) for each in found)

    @functools.cached_property
    def y(self) -> Tensor:
        return self._pooled(self._maxima[0], self.case.dtype)

    @functools.cached_property
    def index(self) -> Tensor:
        return self._pooled(self._maxima[1], self.case.index_dtype)

    def _pooled(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        return self.case.layout.empty(self.case.pooled_shape, dtype, self._device).copy_(values)

    def ours(self, out: Any = None) -> Any:
        return self._call(out=out)

    def plan(self) -> pyops.Plan:
        return pyops.Operator(self.function, **self._attributes).plan(*self._arrays)

    def _some_planes(self, array: Tensor) -> Tensor:
        """Evenly spaced from the last, as [plane, spatial...]."""
        planes = math.prod(self.case.shape[:2])
        step = -(-planes * self.case.plane_size // _CHECKED_CELLS[self._device]) | 1
        chosen = torch.arange(planes - 1, -1, -step, device=self._device)
        # PyTorch can do little with its unsigned dtypes.
        bits = array if array.is_floating_point() else array.view(_SIGNED[array.itemsize])
        some = bits[chosen // self.case.shape[1], chosen % self.case.shape[1]].contiguous()
        return some.view(array.dtype)

    @functools.cached_property
    def _first_window(self) -> int:
        """Of a huge plane only the end is checked, which is at least a few windows deep."""
        case = self.case
        count = case.pooled_shape[2]
        least = 4 * case.dilation * case.longest_windows[0]
        return max(count - max(count * _CHECKED_CELLS[self._device] // case.plane_size, least), 0)

    @functools.cached_property
    def _reference(self) -> Expected:
        return Expected(self.case, self._device, self._first_window)

    def _comparable(self, name: str, array: Tensor) -> Tensor:
        reference = self._reference
        first = {"x": reference.first_cell, "dx": reference.first_whole_cell}
        planes = self._some_planes(array[:, :, first.get(name, self._first_window) :])
        if name != "index":
            return planes if planes.is_floating_point() else planes.long()
        if array.dtype.is_signed:
            return planes.long() - reference.first_cell * math.prod(self.case.shape[3:])
        return reference.plane_index(planes.long())

    @functools.cached_property
    def _expected(self) -> Tensors:
        names = OPERANDS[self.function][0]
        inputs = [self._comparable(name, getattr(self, name)) for name in names]
        wide = [
            each if name == "index" else each.double()
            for name, each in zip(names, inputs, strict=True)
        ]
        results = self._reference.of(self.function, *wide)
        if OPERANDS[self.function][1] == ("dx",):
            partial = self._reference.first_whole_cell - self._reference.first_cell
            results = (results[0][:, partial:],)
        dtype = self.case.dtype
        if not dtype.is_floating_point:
            # Through the dtype, since sums wrap.
            return (results[0].long().to(dtype).long(), *results[1:])
        return (results[0].to(dtype), *results[1:])

    def check(self, results: Tensors, *, from_peer: bool) -> None:
        named = zip(OPERANDS[self.function][1], results, strict=True)
        found = tuple(self._comparable(name, result) for name, result in named)
        compare(self.function, found, self._expected, from_peer=from_peer)
