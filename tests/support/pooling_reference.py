"""Pooling in NumPy, by listing every tap of every window. It shares no code with the library."""

import math

import numpy as np

from tests.support.expectations import Exactly, RoundedSum
from tests.support.values import BOOL, FLOATS, bits


class Pooling:
    """One window over one input shape. Methods take and give arrays as pyops's callers do."""

    def __init__(self, input_shape, window, channels_last=False):
        self.input_shape = tuple(input_shape)
        self.window = window
        self.channels_last = channels_last
        end = len(input_shape) - channels_last
        start = end - window.rank
        self.plane_shape = self.input_shape[start:end]
        self.plane_size = math.prod(self.plane_shape)
        pooled = window.pooled_shape(self.plane_shape)
        self.output_shape = (*input_shape[:start], *pooled, *input_shape[end:])
        self._outer, self._inner = math.prod(input_shape[:start]), math.prod(input_shape[end:])
        self._positions = window.positions(self.plane_shape)

    def keywords(self):
        return {**self.window.keywords(), "channels_last": self.channels_last}

    def argmax(self, x, compact=False):
        taps = self._gather(_ranks(self._planes(x)), padding=-1).argmax(axis=-1)
        return self._unplanes(taps if compact else self._position_of(taps), self.output_shape)

    def positions_from_compact(self, index):
        return self._unplanes(self._position_of(self._planes(index)), self.output_shape)

    def take(self, x, index):
        taken = np.take_along_axis(self._planes(bits(x)), self._planes(index), axis=1)
        return self._unplanes(taken, self.output_shape).view(x.dtype)

    def scattered_sum(self, dy, index):
        if dy.dtype not in FLOATS:
            return Exactly(self._scatter(dy, index))
        wide = _widened(dy)
        return RoundedSum(self._scatter(wide, index), self._scatter(abs(wide), index), dy.dtype)

    def average(self, x, count_include_pad=False):
        divisors = self.window.divisors(self.plane_shape, count_include_pad)
        taps = self._gather(self._planes(_widened(x)), padding=0)
        with np.errstate(invalid="ignore"):
            means = [each.sum(axis=-1) / divisors for each in (taps, abs(taps))]
        return RoundedSum(*(self._unplanes(mean, self.output_shape) for mean in means), x.dtype)

    def _planes(self, array):
        """As [plane, position]."""
        split = array.reshape(self._outer, -1, self._inner)
        return split.transpose(0, 2, 1).reshape(self._outer * self._inner, -1)

    def _unplanes(self, planes, shape):
        split = planes.reshape(self._outer, self._inner, -1)
        return np.ascontiguousarray(split.transpose(0, 2, 1)).reshape(shape)

    def _gather(self, planes, padding):
        """As [plane, output, tap]. Position -1 reads the column that is added here."""
        column = np.full((len(planes), 1), padding, planes.dtype)
        return np.take(np.hstack([planes, column]), self._positions, axis=1)

    def _position_of(self, taps):
        return self._positions[np.arange(len(self._positions)), taps]

    def _scatter(self, dy, index):
        count = self._outer * self._inner
        targets = self._planes(index) + np.arange(count)[:, None] * self.plane_size
        dx = np.zeros(count * self.plane_size, dy.dtype)
        with np.errstate(invalid="ignore"):
            np.add.at(dx, targets.ravel(), self._planes(dy).ravel())
        return self._unplanes(dx, self.input_shape)


def _widened(x):
    return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


def _ranks(x):
    """Numbers from 0 in the order of a maximum: zeros are equal, and NaNs are equal and on top."""
    if x.dtype == BOOL:
        x = bits(x) != 0
    elif x.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            x = x.astype(np.float64)
    return np.unique(x, return_inverse=True)[1].reshape(x.shape).astype(np.int32)
