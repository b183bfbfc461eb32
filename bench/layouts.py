"""How an array of shape (N, C, spatial...) lies in memory, and quick random contents for it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

# Prime, so that rows and planes don't repeat with it.
_PATTERN_LENGTH = 1_000_003
_LINE_BYTES = 64

_SHORT_DTYPE_NAMES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i"}


def short_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    kind = name.rstrip("0123456789")
    return name.replace(kind, _SHORT_DTYPE_NAMES.get(kind, kind))


def allocate(count: int, dtype: torch.dtype, device: str) -> torch.Tensor:
    """Host memory is NumPy's, whose huge pages are far quicker to fill than PyTorch's."""
    if device != "cpu":
        return torch.empty(count, dtype=dtype, device=device)
    memory = np.empty(count * dtype.itemsize + _LINE_BYTES, np.uint8)
    aligned = memory[-memory.ctypes.data % _LINE_BYTES :][: count * dtype.itemsize]
    return torch.from_numpy(aligned).view(dtype)


@dataclass(frozen=True)
class Layout:
    order: Literal["cf", "cl", "fortran"] = "cf"
    # Elements from the start of the allocation, which misalign the array.
    offset: int = 0

    @property
    def name(self) -> str:
        return f"{self.order}+{self.offset}" if self.offset else self.order

    def stored_order(self, rank: int) -> tuple[int, ...]:
        """The axes, from the slowest in memory to the fastest."""
        axes = tuple(range(rank))
        return {"cf": axes, "cl": (0, *axes[2:], 1), "fortran": axes[::-1]}[self.order]

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
        order = self.stored_order(len(shape))
        flat = allocate(self.offset + math.prod(shape), dtype, device)
        stored = flat[self.offset :].view([shape[axis] for axis in order])
        return stored.permute([order.index(axis) for axis in range(len(shape))])

    def random(
        self, shape: tuple[int, ...], dtype: torch.dtype, device: str, seed: int
    ) -> torch.Tensor:
        """Normal floats, or integers that every dtype holds. A long pattern repeats."""
        array = self.empty(shape, dtype, device)
        flat = array.as_strided((array.numel(),), (1,))
        pattern = torch.empty(min(len(flat), _PATTERN_LENGTH), device=device)
        generator = torch.Generator(device).manual_seed(seed)
        if dtype.is_floating_point:
            pattern.normal_(generator=generator)
        else:
            pattern.random_(0, 2 if dtype == torch.bool else 128, generator=generator)
        pattern, rest = pattern.to(dtype), len(flat) % len(pattern)
        flat[:rest] = pattern[:rest]
        flat[rest:].view(-1, len(pattern))[:] = pattern
        return array
