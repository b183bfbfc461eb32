"""Pooling in NumPy, by listing every tap of every window. It shares no code with the library."""

import math

import numpy as np

from tests.support.expectations import Exactly, RoundedSum
from tests.support.values import BOOL, FLOATS, bits
from tests.support.windows import AdaptiveWindow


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
        self._pooled_shape = pooled
        self.output_shape = (*input_shape[:start], *pooled, *input_shape[end:])
        self._outer, self._inner = math.prod(input_shape[:start]), math.prod(input_shape[end:])
        self._positions = window.positions(self.plane_shape)

    def keywords(self):
        return {**self.window.keywords(), "channels_last": self.channels_last}

    def made_adaptive(self):
        """Adaptive windows that give the same output shape."""
        return Pooling(self.input_shape, AdaptiveWindow(self._pooled_shape), self.channels_last)

    def argmax(self, x, compact=False, minimum=False):
        taps = self._gather(_ranks(self._planes(x), minimum), padding=-1).argmax(axis=-1)
        return self._unplanes(taps if compact else self._position_of(taps), self.output_shape)

    def positions_from_compact(self, index):
        return self._unplanes(self._position_of(self._planes(index)), self.output_shape)

    def take(self, x, index):
        taken = np.take_along_axis(self._planes(bits(x)), self._planes(index), axis=1)
        return (self._unplanes(taken, self.output_shape) * (index >= 0)).view(x.dtype)

    def scattered_sum(self, dy, index):
        if dy.dtype not in FLOATS:
            return Exactly(self._scatter(dy, index))
        wide = _widened(dy)
        return RoundedSum(self._scatter(wide, index), self._scatter(abs(wide), index), dy.dtype)

    def average(self, x, count_include_pad=False):
        divisors = self.window.divisors(self.plane_shape, count_include_pad)
        if x.dtype not in FLOATS:
            return self._integer_average(x, divisors)
        taps = self._gather(self._planes(_widened(x)), padding=0)
        with np.errstate(invalid="ignore"):
            means = [each.sum(axis=-1) / divisors for each in (taps, abs(taps))]
        return RoundedSum(*(self._unplanes(mean, self.output_shape) for mean in means), x.dtype)

    def average_gradient(self, dy, count_include_pad=False):
        divisors = self.window.divisors(self.plane_shape, count_include_pad)
        return self._spread((self._planes(_widened(dy)) / divisors)[..., None], dy.dtype)

    def lp_norm(self, x, p):
        norms = self._unplanes(self._lp_taps_and_norms(x, p)[1], self.output_shape)
        # The root magnifies the sum's rounding.
        return RoundedSum(norms, norms * max(1, 1 / p), x.dtype)

    def lp_gradient(self, x, dy, p):
        taps, norms = self._lp_taps_and_norms(x, p)
        with np.errstate(all="ignore"):
            slopes = np.sign(taps) * (abs(taps) / norms[..., None]) ** (p - 1)
        shares = np.where(taps == 0, 0, slopes) * self._planes(_widened(dy))[..., None]
        return self._spread(shares, x.dtype, magnification=max(p, 1 / p))

    def unpool(self, y, index):
        writers = self._last_writers(index)
        values = np.take_along_axis(self._planes(bits(y)), writers, axis=1)
        return self._unplanes(values * (writers >= 0), self.input_shape).view(y.dtype)

    def unpool_gradient(self, dx, index):
        writers = np.take_along_axis(self._last_writers(index), self._planes(index), axis=1)
        won = self._unplanes(writers == np.arange(writers.shape[1]), self.output_shape)
        return (bits(self.take(dx, index)) * won).view(dx.dtype)

    def _integer_average(self, x, divisors):
        planes = self._planes(x.astype(np.uint64 if x.dtype == np.uint64 else np.int64))
        halves = (planes >> 32, planes & 0xFFFFFFFF)
        high, low = (self._gather(each, 0).sum(axis=-1).astype(object) for each in halves)
        sums, divisors = high * 2**32 + low, divisors.astype(object)
        floor = sums // divisors
        rounded = floor + (2 * (sums % divisors) + floor % 2 > divisors).astype(object)
        return Exactly(self._unplanes(rounded.astype(x.dtype), self.output_shape))

    def _lp_taps_and_norms(self, x, p):
        taps = self._gather(self._planes(_widened(x)), padding=0)
        largest = abs(taps).max(axis=-1)
        scale = np.where(np.isfinite(largest) & (largest > 0), largest, 1)
        powers = (abs(taps) / scale[..., None]) ** p
        return taps, scale * powers.sum(axis=-1) ** (1 / taps.dtype.type(p))

    def _spread(self, shares, dtype, magnification=1):
        """Adds [plane, output, tap] where the taps lie. Padding lands in an extra column."""
        planes = np.arange(len(shares))[:, None, None]
        targets = planes * (self.plane_size + 1) + self._positions % (self.plane_size + 1)
        sums = []
        for terms in (shares, abs(shares) * magnification):
            dx = np.zeros((len(shares), self.plane_size + 1), shares.dtype)
            with np.errstate(invalid="ignore"):
                np.add.at(
                    dx.ravel(), targets.ravel(), np.broadcast_to(terms, targets.shape).ravel()
                )
            sums.append(self._unplanes(dx[:, :-1], self.input_shape))
        return RoundedSum(*sums, dtype)

    def _last_writers(self, index):
        """[plane, position]: the last output of its plane that points there, or -1."""
        index = self._planes(index)
        writers = np.full((len(index), self.plane_size), -1)
        planes, outputs = np.indices(index.shape)
        np.maximum.at(writers, (planes, index), np.where(index >= 0, outputs, -1))
        return writers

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


def _ranks(x, minimum):
    """Numbers from 0 with the winner highest: zeros are equal, and NaNs are equal and on top."""
    if x.dtype == BOOL:
        x = bits(x) != 0
    elif x.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            x = x.astype(np.float64)
    if minimum:
        x = -x if x.dtype == np.float64 else ~x
    return np.unique(x, return_inverse=True)[1].reshape(x.shape).astype(np.int32)
