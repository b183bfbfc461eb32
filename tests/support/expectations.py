"""What a result must be. Every element is checked on its own, so one wrong one cannot hide."""

from dataclasses import dataclass

import numpy as np

from tests.support.backends import POISON
from tests.support.values import BOOL, FLOATS, bits


@dataclass
class Exactly:
    """These values; any NaN stands for any other."""

    values: np.ndarray
    signed_zeros: bool = True

    @property
    def shape(self):
        return self.values.shape

    @property
    def dtype(self):
        return self.values.dtype

    def check(self, got):
        assert (got.shape, got.dtype) == (self.shape, self.dtype)
        if self.dtype == BOOL:
            right = ((bits(got) != 0) == (bits(self.values) != 0)) & (bits(got) != POISON)
        else:
            right = bits(got) == bits(self.values)
        if self.dtype in FLOATS and not right.all():
            with np.errstate(invalid="ignore"):
                right |= np.isnan(got) & np.isnan(self.values)
                if not self.signed_zeros:
                    right |= got == self.values
        _report_first_wrong(right, got, self.values)


class SameBits(Exactly):
    """These very bits, whatever they mean."""

    def check(self, got):
        assert (got.shape, got.dtype) == (self.shape, self.dtype)
        raw = f"V{self.dtype.itemsize}"
        if got.tobytes() != self.values.tobytes():
            wrong = np.argwhere(got.view(raw) != self.values.view(raw))
            first = tuple(wrong[0].tolist())
            raise AssertionError(
                f"{len(wrong)} of {got.size} are wrong; the first, at {first}, is {got[first]} "
                f"instead of {self.values[first]}"
            )


class RoundedSum:
    """A sum kept in float32 or better, and then rounded once to `dtype`."""

    def __init__(self, exact, magnitude, dtype):
        """`magnitude` is the same sum over the terms' absolute values."""
        self.shape, self.dtype = exact.shape, dtype
        with np.errstate(all="ignore"):
            slack = np.where(np.isfinite(exact), magnitude, 0)
            # A plain float64 sum of tens of thousands of terms is off by hundreds of ulps.
            slack *= 1e-13 if dtype == np.float64 else 2e-6
            self._low, self._nearest, self._high = (
                (exact + shift).astype(np.float64).astype(dtype) for shift in (-slack, 0, slack)
            )

    def check(self, got):
        assert (got.shape, got.dtype) == (self.shape, self.dtype)
        right = bits(got) == bits(self._nearest)
        if not right.all():
            with np.errstate(invalid="ignore"):
                right |= (self._low <= got) & (got <= self._high) & np.isfinite(got)
                right |= np.isnan(got) & np.isnan(self._nearest)
        _report_first_wrong(right, got, self._nearest)


def _report_first_wrong(right, got, wanted):
    if not right.all():
        wrong = np.argwhere(~right)
        first, last = tuple(wrong[0].tolist()), tuple(wrong[-1].tolist())
        raise AssertionError(
            f"{len(wrong)} of {right.size} are wrong, from {first} to {last}; the first is "
            f"{got[first]} (bits {int(bits(got)[first]):#x}) instead of {wanted[first]}"
        )
