"""The dtypes, and seeded values chosen to trip kernels up."""

import ml_dtypes
import numpy as np

BOOL = np.dtype(bool)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(np.float16), BFLOAT16, np.dtype(np.float32), np.dtype(np.float64)]
NUMBERS = INTEGERS + FLOATS
ALL_DTYPES = [BOOL, *NUMBERS]

COMPARISON_STYLES = ("spread", "ties", "extremes", "lowest", "negative", "neighbours")


def pick(rng, options):
    return options[rng.integers(len(options))]


def bits(array):
    return array.view(f"u{array.itemsize}")


def values_to_compare(rng, shape, dtype, style):
    """Input for a maximum, in one of the `COMPARISON_STYLES`."""
    if dtype == BOOL:
        true_bytes = rng.choice(np.array([1, 2, 0x80, 0xFF], np.uint8), shape)
        return (true_bytes * (rng.random(shape) < pick(rng, (0.03, 0.2, 0.6)))).view(bool)
    if style == "neighbours":
        # They differ only in their last bits, which a narrower type would lose.
        base = bits(np.array([1.5 if dtype in FLOATS else np.iinfo(dtype).max // 2]).astype(dtype))
        return (base + rng.integers(0, 8, shape, dtype=base.dtype)).view(dtype)
    if dtype in FLOATS:
        return _floats_to_compare(rng, shape, dtype, style)
    return _integers_to_compare(rng, shape, dtype, style)


def _floats_to_compare(rng, shape, dtype, style):
    if style == "ties":
        return rng.choice(np.array([-1, -1, -0.0, 0.0, pick(rng, (-0.0, 1))]).astype(dtype), shape)
    if style == "extremes":
        info = ml_dtypes.finfo(dtype)
        sizes = np.array([0, info.smallest_subnormal, 1, info.max, np.inf], np.float64)
        x = rng.choice(np.concatenate([sizes, -sizes]).astype(dtype), shape)
        return _sprinkle(rng, x, _nans(dtype), pick(rng, (0.02, 0.3)))
    x = rng.standard_normal(shape)
    if style == "lowest":
        x[rng.random(shape) < 0.95] = -np.inf
    return (-1 - abs(x) if style == "negative" else x).astype(dtype)


def _nans(dtype):
    """Quiet and signalling, of both signs, with the least and the greatest payload."""
    infinities = bits(np.array([np.inf, -np.inf]).astype(dtype))
    full = (1 << ml_dtypes.finfo(dtype).nmant) - 1
    return np.concatenate([infinities + each for each in (1, full // 2 + 1, full)]).view(dtype)


def _integers_to_compare(rng, shape, dtype, style):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if style == "ties":
        return rng.integers(0, 3, shape, dtype=dtype)
    if style == "extremes":
        return rng.choice(np.array([low, low + 1, 0, high // 2, high // 2 + 1, high], dtype), shape)
    x = rng.integers(low, low // 2 if low and style == "negative" else high, shape, dtype, True)
    if style == "lowest":
        x[rng.random(shape) < 0.95] = low
    return x


def values_to_sum(rng, shape, dtype, non_finite=False):
    """Integers that wrap when added, or floats that don't overflow."""
    if dtype not in FLOATS:
        return _integers_to_compare(rng, shape, dtype, "spread")
    x = ((rng.standard_normal(shape) + pick(rng, (0, 3))) * pick(rng, (1e-3, 1, 30))).astype(dtype)
    if non_finite:
        return _sprinkle(rng, x, np.array([np.nan, np.inf, -np.inf]).astype(dtype), 0.01)
    return x


def _sprinkle(rng, x, specials, share):
    places = rng.random(x.shape) < share
    bits(x)[places] = rng.choice(bits(specials), places.sum())
    return x
