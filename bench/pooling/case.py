"""The shape, window and layout of a pooling row."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

_SHORT_DTYPE_NAMES = {
    torch.bool: "bool",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
}


@dataclass(frozen=True)
class Case:
    network: str
    # Always (N, C, spatial...), whatever the memory order.
    shape: tuple[int, ...]
    # The same on every spatial axis.
    kernel: int = 0
    stride: int = 0
    padding: int = 0
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    # For the adaptive functions, in place of a window.
    output_size: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        layout = "cl" if self.channels_last else "cf"
        return f"{self.network} {_SHORT_DTYPE_NAMES[self.dtype]} {layout}"

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def plane_size(self) -> int:
        return math.prod(self.shape[2:])

    @property
    def pooled_shape(self) -> tuple[int, ...]:
        if self.output_size:
            return (*self.shape[:2], *self.output_size)
        slack = 2 * self.padding - self.kernel
        return (*self.shape[:2], *((size + slack) // self.stride + 1 for size in self.shape[2:]))

    @property
    def window(self) -> tuple[list[int], list[int], list[int]]:
        """Kernel size, stride and padding, per spatial axis."""
        return [self.kernel] * self.rank, [self.stride] * self.rank, [self.padding] * self.rank

    @property
    def stored_order(self) -> tuple[int, ...]:
        """The axes, from the slowest in memory to the fastest."""
        axes = tuple(range(len(self.shape)))
        return (0, *axes[2:], 1) if self.channels_last else axes

    @property
    def logical_order(self) -> tuple[int, ...]:
        """The permutation that undoes `stored_order`."""
        return tuple(self.stored_order.index(axis) for axis in range(len(self.shape)))

    @property
    def stored_spatial_axes(self) -> tuple[int, ...]:
        return self.logical_order[2:]

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.stored_order)

    def per_stored_axis(self, spatial: int, carried: int) -> tuple[int, ...]:
        return self.stored_shape((carried, carried, *[spatial] * self.rank))
