"""Window geometry, worked out independently of the library."""

import functools
import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Axis:
    size: int
    # [output, tap]: the input coordinate that each tap reads, which may lie outside.
    taps: np.ndarray
    before: int
    after: int

    @property
    def inside(self):
        return (self.taps >= 0) & (self.taps < self.size)

    @property
    def inside_padding(self):
        return self.taps < self.size + self.after


class _Rule:
    def keywords(self):
        return dict(vars(self))

    def axes(self, plane_shape):
        return [self._axis(number, size) for number, size in enumerate(plane_shape)]

    def is_valid_for(self, plane_shape):
        axes = self.axes(plane_shape)
        return all(len(axis.taps) and axis.inside.any(axis=1).all() for axis in axes)

    def pooled_shape(self, plane_shape):
        return tuple(len(axis.taps) for axis in self.axes(plane_shape))

    def positions(self, plane_shape):
        """[output, tap], both row-major: the position read in the plane, or -1 for padding."""
        axes = self.axes(plane_shape)
        steps = [math.prod(plane_shape[number + 1 :]) for number in range(self.rank)]
        # So negative that the other axes cannot bring the sum back to zero.
        outside = -math.prod(plane_shape)
        terms = [
            np.where(axis.inside, axis.taps * step, outside)
            for axis, step in zip(axes, steps, strict=True)
        ]
        return np.maximum(functools.reduce(_outer_sum, terms), -1)

    def divisors(self, plane_shape, count_include_pad):
        counted = [
            (axis.inside_padding if count_include_pad else axis.inside).sum(axis=1)
            for axis in self.axes(plane_shape)
        ]
        return functools.reduce(np.multiply.outer, counted).ravel()


@dataclass(frozen=True)
class AdaptiveWindow(_Rule):
    output_size: tuple

    @property
    def rank(self):
        return len(self.output_size)

    def _axis(self, number, size):
        count = self.output_size[number]
        windows = np.arange(count)[:, None]
        starts, stops = windows * size // count, -(-(windows + 1) * size // count)
        taps = starts + np.arange((stops - starts).max())
        # The shorter windows are filled up with taps outside the input.
        return Axis(size, np.where(taps < stops, taps, size), 0, 0)


@dataclass(frozen=True)
class Window(_Rule):
    """A window as a caller spells it."""

    kernel_size: tuple
    stride: object = None
    padding: object = 0
    dilation: object = 1
    ceil_mode: bool = False

    @property
    def rank(self):
        return len(self.kernel_size)

    @property
    def tap_count(self):
        return math.prod(self.kernel_size)

    def _axis(self, number, size):
        def entry(value):
            return value[number] if isinstance(value, tuple) else value

        kernel, dilation = self.kernel_size[number], entry(self.dilation)
        stride = kernel if self.stride is None else entry(self.stride)
        extent = dilation * (kernel - 1) + 1
        padding = entry(self.padding)
        if isinstance(padding, str):
            before, after = _padding_for_word(padding.lower(), size, extent, stride)
        else:
            before, after = padding if isinstance(padding, tuple) else (padding, padding)
        room = size + before + after - extent
        count = room // stride + 1
        if self.ceil_mode and not isinstance(padding, str):
            count = -(-room // stride) + 1
            if (count - 1) * stride - before >= size:
                count -= 1
        taps = np.arange(count)[:, None] * stride - before + np.arange(kernel) * dilation
        return Axis(size, taps, before, after)


def _padding_for_word(word, size, extent, stride):
    if word == "valid":
        return 0, 0
    total = max((-(-size // stride) - 1) * stride + extent - size, 0)
    less, more = total // 2, total - total // 2
    return (more, less) if word == "same_lower" else (less, more)


def _outer_sum(a, b):
    total = a[:, None, :, None] + b[None, :, None, :]
    return total.reshape(len(a) * len(b), -1)
