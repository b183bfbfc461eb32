"""The block moves in plain NumPy, and problems for them."""

import math

import numpy as np

from tests.support.backends import DENSE, Layout, channels_last_order, fortran_order
from tests.support.expectations import SameBits
from tests.support.problems import Problem
from tests.support.values import ALL_DTYPES, pick

MOVES = ["batch_to_space", "space_to_batch", "depth_to_space", "space_to_depth"]
DTYPES = [*ALL_DTYPES, np.dtype(np.complex64), np.dtype(np.complex128)]
BY_SIZE = [np.dtype(name) for name in ("u1", "f2", "f4", "i8", "c16")]


def random_bits(rng, shape, dtype):
    """Any bit pattern, signalling NaNs and odd bools among them."""
    raw = rng.integers(0, 256, math.prod(shape) * dtype.itemsize, np.uint8)
    return raw.view(dtype).reshape(shape)


def block_problem(function, shape, block, dtype, rng, margins=None, last=False, mode="DCR"):
    """`shape` is that of the array whose spatial axes are the long ones, margins left out."""
    margins = margins or ((0, 0),) * len(block)
    first = len(shape) - len(block) - last
    spatial = range(first, first + len(block))
    by_batch = "batch" in function
    stack = 0 if by_batch else len(shape) - 1 if last else first - 1
    widths = [margins[a - first] if a in spatial else (0, 0) for a in range(len(shape))]
    padded = random_bits(rng, [n + sum(w) for n, w in zip(shape, widths, strict=True)], dtype)
    inside = tuple(slice(w[0], w[0] + n) for n, w in zip(shape, widths, strict=True))
    spread = padded[inside].copy()
    if function == "space_to_batch":
        padded = np.zeros_like(padded)
        padded[inside] = spread
    lead = (slice(None),) * first
    phases = [
        padded[lead + tuple(slice(p, None, b) for p, b in zip(phase, block, strict=True))]
        for phase in np.ndindex(*block)
    ]
    stacked = np.concatenate(phases, stack)
    if mode == "CRD":
        stacked = np.stack(phases, stack + 1).reshape(stacked.shape)
    keywords = {"block_size": block, "channels_last": last}
    if by_batch:
        keywords["crops" if function == "batch_to_space" else "padding"] = margins
    else:
        keywords["mode"] = mode
    x, y = (stacked, spread) if function.endswith("space") else (spread, stacked)
    return Problem(function, (np.ascontiguousarray(x),), keywords, (SameBits(y),))


def random_layout(rng, ndim):
    """Mostly the usual orders; sometimes gaps, flips or a misaligned address."""
    orders = [None, None, channels_last_order(ndim), fortran_order(ndim), rng.permutation(ndim)]
    order = pick(rng, orders) if ndim > 1 else None
    steps = rng.choice([1, 1, 1, -1, 2, -3], ndim).tolist() if rng.random() < 0.3 else None
    return Layout(
        order=None if order is None else tuple(map(int, order)),
        steps=steps and tuple(steps),
        shift_elements=pick(rng, (0, 0, 0, 1, 2, 3)),
        shift_bytes=int(rng.random() < 0.05),
    )


def random_block_problem(function, dtype, rng, least_elements=1):
    axes, last = pick(rng, (1, 2, 2, 3)), bool(rng.random() < 0.4)
    block = tuple(pick(rng, (1, 2, 2, 2, 3, 4, 5, 8, 11)[: 15 - 3 * axes]) for _ in range(axes))
    sizes, margins = [], []
    for b in block:
        whole = b * int(rng.integers(1, (90, 20, 6)[axes - 1]))
        has_margins = "batch" in function and rng.random() < 0.6
        before = int(rng.integers(min(whole, 2 * b + 1))) if has_margins else 0
        after = int(rng.integers(min(whole - before, 2 * b + 1))) if has_margins else 0
        sizes.append(whole - before - after)
        margins.append((before, after))
    carried = [int(n) for n in rng.integers(1, 4, pick(rng, (1, 2, 2, 3)) - last or 1)]
    shape = (*carried, *sizes, *([pick(rng, (1, 2, 3, 4, 8, 16, 19))] if last else []))
    shape = (shape[0] * math.ceil(least_elements / max(math.prod(shape), 1)), *shape[1:])
    mode = "DCR" if "batch" in function else pick(rng, ("DCR", "CRD"))
    problem = block_problem(function, shape, block, dtype, rng, tuple(margins), last, mode)
    problem.input_layout = pick(rng, (DENSE, random_layout(rng, len(shape))))
    problem.output_layout = pick(rng, (problem.input_layout, random_layout(rng, len(shape))))
    return problem
