"""Turns a pooling geometry into a problem for each function."""

from functools import partial

import numpy as np

from tests.support.expectations import Exactly, SameBits
from tests.support.problems import Problem
from tests.support.values import (
    ALL_DTYPES,
    BOOL,
    COMPARISON_STYLES,
    FLOATS,
    NUMBERS,
    pick,
    values_to_compare,
    values_to_sum,
)
from tests.support.windows import AdaptiveWindow

_EXPONENTS = (2, 2, 2, 1, 3, 0.5, 1.5, 6)


def pooling_problem(function, pooling, dtype, rng):
    """Values, index format and options are drawn from `rng`."""
    style = pick(rng, COMPARISON_STYLES)
    if function.startswith("adaptive") and not _is_adaptive(pooling):
        pooling = pooling.made_adaptive()
    inputs, keywords, expected = _BUILDERS[function][0](pooling, np.dtype(dtype), style, rng)
    return Problem(function, inputs, {**pooling.keywords(), **keywords}, expected, note=style)


def gradient_problem(pooling, dy, index):
    """The gradient from any given positions."""
    keywords = {**pooling.keywords(), "input_shape": pooling.input_shape}
    expected = (pooling.scattered_sum(dy, index),)
    return Problem("max_pool_grad_with_argmax", (dy, index), keywords, expected)


def average_problem(pooling, x):
    return Problem("avg_pool", (x,), pooling.keywords(), (pooling.average(x),))


def mask_problem(function, pooling, rng):
    """A dilation or erosion of a mask so even that about half of the windows find nothing."""
    minimum = function == "min_pool"
    x = (rng.random(pooling.input_shape) < 1 / pooling.window.tap_count) != minimum
    expected = Exactly(pooling.take(x, pooling.argmax(x, minimum=minimum)))
    return Problem(function, (x,), pooling.keywords(), (expected,))


def _is_adaptive(pooling):
    return isinstance(pooling.window, AdaptiveWindow)


def _extremes(pooling, dtype, style, rng, minimum=False):
    x = _contenders(rng, pooling, dtype, style, minimum)
    positions = pooling.argmax(x, minimum=minimum)
    return (x,), {}, (Exactly(pooling.take(x, positions), signed_zeros=False),)


def _extremes_with_index(pooling, dtype, style, rng, minimum=False):
    x = _contenders(rng, pooling, dtype, style, minimum)
    positions, index, keywords = _winners_in_some_format(pooling, x, rng, minimum)
    if _is_adaptive(pooling):
        index = positions
    elif not keywords["compact"]:
        keywords = {"index_dtype": index.dtype.name}
    return (x,), keywords, (Exactly(pooling.take(x, positions)), Exactly(index))


def _max_pool_grad_with_argmax(pooling, dtype, style, rng):
    positions, index, keywords = _some_index(pooling, style, rng)
    dy = _summands(rng, pooling.output_shape, dtype)
    keywords["input_shape"] = pooling.input_shape
    return (dy, index), keywords, (pooling.scattered_sum(dy, positions),)


def _max_pool_grad(pooling, dtype, style, rng):
    x = values_to_compare(rng, pooling.input_shape, dtype, style)
    dy = _summands(rng, pooling.output_shape, dtype)
    return (x, dy), {}, (pooling.scattered_sum(dy, pooling.argmax(x)),)


def _max_unpool(pooling, dtype, style, rng):
    positions, index, keywords = _some_index(pooling, style, rng, may_stray=True)
    y = values_to_compare(rng, pooling.output_shape, dtype, "extremes")
    keywords["input_shape"] = pooling.input_shape
    return (y, index), keywords, (SameBits(pooling.unpool(y, positions)),)


def _read_at_index(read, pooling, dtype, style, rng):
    positions, index, keywords = _some_index(pooling, style, rng, may_stray=True)
    x = values_to_compare(rng, pooling.input_shape, dtype, pick(rng, ("spread", "extremes")))
    return (x, index), keywords, (SameBits(getattr(pooling, read)(x, positions)),)


def _average(pooling, dtype, style, rng):
    if dtype in FLOATS:
        x = _summands(rng, pooling.input_shape, dtype)
    else:
        x = values_to_compare(rng, pooling.input_shape, dtype, style)
    keywords = _some_divisor(pooling, rng)
    return (x,), keywords, (pooling.average(x, **keywords),)


def _average_gradient(pooling, dtype, _style, rng):
    dy = _summands(rng, pooling.output_shape, dtype)
    keywords = _some_divisor(pooling, rng)
    expected = pooling.average_gradient(dy, **keywords)
    return (dy,), {**keywords, "input_shape": pooling.input_shape}, (expected,)


def _lp_pool(pooling, dtype, _style, rng):
    x, p = _summands(rng, pooling.input_shape, dtype), pick(rng, _EXPONENTS)
    return (x,), {"p": p}, (pooling.lp_norm(x, p),)


def _lp_pool_grad(pooling, dtype, _style, rng):
    x, p = values_to_sum(rng, pooling.input_shape, dtype), pick(rng, _EXPONENTS)
    x[rng.random(x.shape) < pick(rng, (0, 0.1, 0.9))] = 0
    dy = values_to_sum(rng, pooling.output_shape, dtype)
    return (x, dy), {"p": p}, (pooling.lp_gradient(x, dy, p),)


def _contenders(rng, pooling, dtype, style, minimum):
    x = values_to_compare(rng, pooling.input_shape, dtype, style)
    if not minimum:
        return x
    # Mirrored, so that each style is as hard on a minimum.
    if dtype == BOOL:
        return ((x.view(np.uint8) == 0) * rng.integers(1, 256, x.shape, np.uint8)).view(bool)
    return -x if dtype in FLOATS else ~x


def _summands(rng, shape, dtype):
    return values_to_sum(rng, shape, dtype, non_finite=rng.random() < 0.25)


def _some_divisor(pooling, rng):
    return {} if _is_adaptive(pooling) else {"count_include_pad": pick(rng, (False, True))}


def _some_index(pooling, style, rng, may_stray=False):
    x = values_to_compare(rng, pooling.input_shape, np.dtype(np.float32), style)
    positions, index, keywords = _winners_in_some_format(pooling, x, rng)
    if may_stray and not keywords["compact"] and rng.random() < 0.3:
        strays = rng.choice(index.size, pick(rng, (1, index.size)))
        index.flat[strays] = rng.integers(pooling.plane_size, size=len(strays))
        positions = index.astype(np.int64)
    return positions, index, keywords


def _winners_in_some_format(pooling, x, rng, minimum=False):
    """Positions in the plane, an index that stands for them, and the keywords that it needs."""
    index_format = pick(rng, ("int64", "int32", "compact")[: 2 if _is_adaptive(pooling) else 3])
    if index_format != "compact":
        positions = pooling.argmax(x, minimum=minimum)
        keywords = {} if _is_adaptive(pooling) else {"compact": False}
        return positions, positions.astype(index_format), keywords
    taps = pooling.argmax(x, compact=True, minimum=minimum)
    dtype = np.uint8 if pooling.window.tap_count <= 256 else np.uint16
    return pooling.positions_from_compact(taps), taps.astype(dtype), {"compact": True}


_BUILDERS = {
    "max_pool": (_extremes, ALL_DTYPES),
    "max_pool_with_argmax": (_extremes_with_index, ALL_DTYPES),
    "max_pool_grad_with_argmax": (_max_pool_grad_with_argmax, NUMBERS),
    "max_pool_grad": (_max_pool_grad, NUMBERS),
    "avg_pool": (_average, NUMBERS),
    "avg_pool_grad": (_average_gradient, FLOATS),
    "min_pool": (partial(_extremes, minimum=True), ALL_DTYPES),
    "min_pool_with_argmin": (partial(_extremes_with_index, minimum=True), ALL_DTYPES),
    "max_unpool": (_max_unpool, ALL_DTYPES),
    "max_unpool_grad": (partial(_read_at_index, "unpool_gradient"), ALL_DTYPES),
    "take_at_index": (partial(_read_at_index, "take"), ALL_DTYPES),
    "lp_pool": (_lp_pool, FLOATS),
    "lp_pool_grad": (_lp_pool_grad, FLOATS),
    "adaptive_max_pool": (_extremes, ALL_DTYPES),
    "adaptive_max_pool_with_argmax": (_extremes_with_index, ALL_DTYPES),
    "adaptive_max_pool_grad_with_argmax": (_max_pool_grad_with_argmax, NUMBERS),
    "adaptive_avg_pool": (_average, NUMBERS),
    "adaptive_avg_pool_grad": (_average_gradient, FLOATS),
}
FUNCTIONS = list(_BUILDERS)
DTYPES = {function: dtypes for function, (_, dtypes) in _BUILDERS.items()}
