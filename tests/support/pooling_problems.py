"""Turns a pooling geometry into a problem for each function."""

import numpy as np

from tests.support.expectations import Exactly
from tests.support.problems import Problem
from tests.support.values import (
    ALL_DTYPES,
    COMPARISON_STYLES,
    FLOATS,
    NUMBERS,
    pick,
    values_to_compare,
    values_to_sum,
)

DTYPES = {
    "max_pool": ALL_DTYPES,
    "max_pool_with_argmax": ALL_DTYPES,
    "max_pool_grad_with_argmax": NUMBERS,
    "max_pool_grad": NUMBERS,
    "avg_pool": FLOATS,
}
FUNCTIONS = list(DTYPES)


def pooling_problem(function, pooling, dtype, rng):
    """Values, index format and options are drawn from `rng`."""
    style = pick(rng, COMPARISON_STYLES)
    inputs, keywords, expected = _BUILDERS[function](pooling, np.dtype(dtype), style, rng)
    return Problem(function, inputs, {**pooling.keywords(), **keywords}, expected, note=style)


def gradient_problem(pooling, dy, index):
    """The gradient from any given positions."""
    keywords = {**pooling.keywords(), "input_shape": pooling.input_shape}
    expected = (pooling.scattered_sum(dy, index),)
    return Problem("max_pool_grad_with_argmax", (dy, index), keywords, expected)


def average_problem(pooling, x):
    return Problem("avg_pool", (x,), pooling.keywords(), (pooling.average(x),))


def _max_pool(pooling, dtype, style, rng):
    x = values_to_compare(rng, pooling.input_shape, dtype, style)
    return (x,), {}, (Exactly(pooling.take(x, pooling.argmax(x)), signed_zeros=False),)


def _max_pool_with_argmax(pooling, dtype, style, rng):
    x = values_to_compare(rng, pooling.input_shape, dtype, style)
    positions, index, compact = _maxima_in_some_format(pooling, x, rng)
    keywords = {"compact": True} if compact else {"index_dtype": index.dtype.name}
    return (x,), keywords, (Exactly(pooling.take(x, positions)), Exactly(index))


def _max_pool_grad_with_argmax(pooling, dtype, style, rng):
    x = values_to_compare(rng, pooling.input_shape, np.dtype(np.float32), style)
    positions, index, compact = _maxima_in_some_format(pooling, x, rng)
    dy = _summands(rng, pooling.output_shape, dtype)
    keywords = {"input_shape": pooling.input_shape, "compact": compact}
    return (dy, index), keywords, (pooling.scattered_sum(dy, positions),)


def _max_pool_grad(pooling, dtype, style, rng):
    x = values_to_compare(rng, pooling.input_shape, dtype, style)
    dy = _summands(rng, pooling.output_shape, dtype)
    return (x, dy), {}, (pooling.scattered_sum(dy, pooling.argmax(x)),)


def _avg_pool(pooling, dtype, _style, rng):
    x = _summands(rng, pooling.input_shape, dtype)
    include = pick(rng, (False, True))
    return (x,), {"count_include_pad": include}, (pooling.average(x, include),)


def _summands(rng, shape, dtype):
    return values_to_sum(rng, shape, dtype, non_finite=rng.random() < 0.25)


def _maxima_in_some_format(pooling, x, rng):
    index_format = pick(rng, ("int64", "int32", "compact"))
    if index_format != "compact":
        positions = pooling.argmax(x)
        return positions, positions.astype(index_format), False
    taps = pooling.argmax(x, compact=True)
    dtype = np.uint8 if pooling.window.tap_count <= 256 else np.uint16
    return pooling.positions_from_compact(taps), taps.astype(dtype), True


_BUILDERS = {
    "max_pool": _max_pool,
    "max_pool_with_argmax": _max_pool_with_argmax,
    "max_pool_grad_with_argmax": _max_pool_grad_with_argmax,
    "max_pool_grad": _max_pool_grad,
    "avg_pool": _avg_pool,
}
