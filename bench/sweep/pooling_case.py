"""A pooling call with any window, and the bytes that it must move."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from bench.arrays import Array
from bench.layouts import Layout, short_name
from bench.pooling.case import Case
from bench.pooling.rows import moved_bytes
from bench.pooling.workload import OPERANDS
from bench.sweep import draws

# What memory delivers at once: a sector or a cache line.
_GRAIN_BYTES = {"cuda": 32, "cpu": 64}
_LONGEST_MEMORY_BOUND_WINDOW = 7


@dataclass(frozen=True)
class Axis:
    kernel: int
    stride: int
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class DrawnCase(Case):
    axes: tuple[Axis, ...] = ()
    memory: Layout = field(default_factory=Layout)
    index_dtype: torch.dtype = torch.int64

    @property
    def layout(self) -> Layout:
        return self.memory

    @property
    def compact(self) -> bool:
        return not self.index_dtype.is_signed

    @property
    def is_global(self) -> bool:
        return set(self.output_size) == {1}

    @property
    def name(self) -> str:
        words = [draws.spelled(self.shape), short_name(self.dtype), self.layout.name]
        if self.output_size:
            return " ".join([*words, "to", draws.spelled(self.output_size)])
        kernel, stride, _ = self.window
        words += [f"k{draws.spelled(kernel)}", f"s{draws.spelled(stride)}"]
        options = {
            "pad" + ",".join(f"{axis.before}:{axis.after}" for axis in self.axes): any(
                axis.before or axis.after for axis in self.axes
            ),
            f"d{self.dilation}": self.dilation > 1,
            "ceil": self.ceil_mode,
            "count-pad": self.count_include_pad,
            f"p={self.p:g}": self.p != 2,
            f"index-{short_name(self.index_dtype)}": self.index_dtype != torch.int64,
        }
        return " ".join(words + [word for word, applies in options.items() if applies])

    @property
    def window(self) -> tuple[list[int], list[int], list[int]]:
        axes = self.axes
        return [a.kernel for a in axes], [a.stride for a in axes], [a.before for a in axes]

    @functools.cached_property
    def pooled_shape(self) -> tuple[int, ...]:
        return (*self.shape[:2], *(self.output_size or map(self._windows_along, range(self.rank))))

    def _windows_along(self, a: int) -> int:
        axis, size = self.axes[a], self.shape[2 + a]
        slack = size + axis.before + axis.after - self.dilation * (axis.kernel - 1) - 1
        last = -(-slack // axis.stride) if self.ceil_mode else slack // axis.stride
        return last + (last * axis.stride < size + axis.before)

    def attributes(self, function: str) -> dict[str, Any]:
        inputs, outputs = OPERANDS[function]
        found: dict[str, Any] = {} if "x" in inputs else {"input_shape": self.shape}
        if self.output_size:
            return {**found, "output_size": self.output_size}
        kernel, stride, _ = map(tuple, self.window)
        padding = tuple((axis.before, axis.after) for axis in self.axes)
        found.update(kernel_size=kernel, stride=stride, padding=padding)
        options = {
            "dilation": (self.dilation, 1),
            "ceil_mode": (self.ceil_mode, False),
            "count_include_pad": (self.count_include_pad, False),
            "p": (self.p, 2),
            "compact": (self.compact, False),
        }
        if "index" in outputs and self.index_dtype == torch.int32:
            found["index_dtype"] = "int32"
        return found | {name: value for name, (value, usual) in options.items() if value != usual}

    def moved_bytes(self, function: str, device: str) -> int:
        grain = _GRAIN_BYTES[device]
        share = self._share_read(grain)
        if OPERANDS[function][0] == ("x", "index"):
            grains = math.prod(self.shape) * self.dtype.itemsize / grain
            share = min(share, math.prod(self.pooled_shape) / grains)
        return moved_bytes(function, self, self.index_dtype.itemsize, share)

    def _share_read(self, grain: int) -> float:
        """Of x, counting whole grains where windows skip elements."""
        share, step = 1.0, self.dtype.itemsize
        for a in reversed(self.stored_order):
            if a >= 2 and self.axes:
                read = self._cells_read(a - 2)
                cells = max(grain // step, 1)
                share *= (
                    read[: len(read) // cells * cells].reshape(-1, cells).any(1).mean()
                    if len(read) >= cells
                    else 1
                )
            step *= self.shape[a]
        return float(share)

    def _cells_read(self, a: int) -> Array:
        """Whether each is, for the first few thousand: the rest are much the same."""
        axis, size = self.axes[a], min(self.shape[2 + a], 4096)
        starts = np.arange(min(self.pooled_shape[2 + a], 2 * size)) * axis.stride - axis.before
        return np.isin(np.arange(size), starts[:, None] + self.dilation * np.arange(axis.kernel))

    @property
    def longest_windows(self) -> list[int]:
        """Per axis, and about so if they adapt."""
        pairs = zip(self.shape[2:], self.output_size, strict=False)
        return self.window[0] or [-(-size // count) for size, count in pairs]

    def is_memory_bound(self, function: str) -> bool:
        is_wide_integer = self.dtype in (torch.int64, torch.uint64)
        if self.p != 2 or ("avg" in function and is_wide_integer):
            return False
        return self.is_global or max(self.longest_windows) <= _LONGEST_MEMORY_BOUND_WINDOW
