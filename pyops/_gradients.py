"""The derivative of every operator as calls of other operators, for PyTorch and JAX alike.

Given a few kept arrays, each operator's derivative is a linear operator, whose adjoint is one too.
The frameworks differentiate these calls by the same rules, which gives the higher derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

from pyops._abi import lib, registry_version, to_c
from pyops._calls import Call
from pyops._forcing import forced

Arrays = Sequence[Any]
Shape = tuple[Any, ...]
# How a framework runs a call, in a way that it can differentiate.
Apply = Callable[[Call, Arrays], Arrays]

_MOST_COMPACT_TAPS = 65536

# Derivatives that are no operator of the library. See `runnable`.
_ADAPTIVE_TAKE = "adaptive_take_at_index"
LP_TANGENT = "lp_pool_tangent"

# Linear in their first input, and each other's adjoint. The second takes the first's input_shape.
_POOLING_ADJOINTS = {
    "take_at_index": "max_pool_grad_with_argmax",
    "max_unpool_grad": "max_unpool",
    "avg_pool": "avg_pool_grad",
    "adaptive_avg_pool": "adaptive_avg_pool_grad",
    _ADAPTIVE_TAKE: "adaptive_max_pool_grad_with_argmax",
}
_UNPOOLING_ADJOINTS = {second: first for first, second in _POOLING_ADJOINTS.items()}
_MOVE_ADJOINTS = {
    "batch_to_space": "space_to_batch",
    "space_to_batch": "batch_to_space",
    "depth_to_space": "space_to_depth",
    "space_to_depth": "depth_to_space",
}
_MARGIN_ADJOINTS = {"crops": "padding", "padding": "crops"}

# What each extreme becomes when its index is wanted, and what then reads at that index.
_INDEX_FINDERS = {
    "max_pool": "max_pool_with_argmax",
    "min_pool": "min_pool_with_argmin",
    "adaptive_max_pool": "adaptive_max_pool_with_argmax",
}
_INDEX_READERS = {
    "max_pool_with_argmax": "take_at_index",
    "min_pool_with_argmin": "take_at_index",
    "adaptive_max_pool_with_argmax": _ADAPTIVE_TAKE,
}

_LINEAR = {*_POOLING_ADJOINTS, *_UNPOOLING_ADJOINTS, *_MOVE_ADJOINTS, LP_TANGENT}
_KEEPS_X = {*_INDEX_FINDERS, "max_pool_grad", "lp_pool"}

# The pooling operators and block moves.
WINDOWED = frozenset({*_LINEAR, *_KEEPS_X, *_INDEX_READERS, "lp_pool_grad"})
TAKES_INDEX = frozenset(
    name for name in {*_POOLING_ADJOINTS, *_UNPOOLING_ADJOINTS} if "avg" not in name
)


def refuse_derivative(name: str) -> NoReturn:
    if name in ("lp_pool_grad", LP_TANGENT):
        raise TypeError("lp_pool_grad has no derivative: lp_pool is differentiable only once")
    raise TypeError(
        f"{name}: got an array that needs a gradient, but this operator has no gradient rule; "
        "stop the gradient first, or give the call a rule in your framework"
    )


@lru_cache
def _has_added_kernel(name: str, version: int) -> bool:
    return version != 0 and bool(lib.pyops_has_added_kernel(to_c(name)))


def keeping_index(call: Call, rank: int) -> Call:
    """The call to make when a derivative will follow. It may give an index after the result."""
    name = call.name
    if name not in _INDEX_FINDERS:
        return call
    # The result must come from the user's kernel, so the derivative finds the index from x.
    if forced.by_operator.get(name) or _has_added_kernel(name, registry_version.value):
        return call
    return _finding_index(call, rank)


def _finding_index(call: Call, rank: int) -> Call:
    if "output_size" in call.attributes:
        return call.changed(_INDEX_FINDERS[call.name])
    compact = math.prod(call.spatial_sizes(rank)) <= _MOST_COMPACT_TAPS
    return call.changed(_INDEX_FINDERS[call.name], compact=compact)


def differentiable_input(call: Call) -> int:
    """Only one input has a derivative that isn't zero, and only of the first result."""
    return 1 if call.name == "max_pool_grad" else 0


def kept_arrays(call: Call, inputs: Arrays, results: Arrays) -> Arrays:
    """All that the derivative needs of a call, besides the shape of its first input."""
    if call.name in _INDEX_READERS:
        return results[1:]
    return inputs[:1] if call.name in _KEEPS_X else inputs[1:]


def push_forward(call: Call, shape: Shape, kept: Arrays, tangent: Any, apply: Apply) -> Any:
    """The first result's tangent."""
    linear, others = _linearise(call, shape, kept, apply)
    return apply(linear, (tangent, *others))[0]


def pull_back(call: Call, shape: Shape, kept: Arrays, gradient: Any, apply: Apply) -> Any:
    """The differentiable input's gradient."""
    linear, others = _linearise(call, shape, kept, apply)
    if linear.name == LP_TANGENT:
        return apply(linear.changed("lp_pool_grad"), (*others, gradient))[0]
    return apply(_adjoint(linear, shape), (gradient, *others))[0]


def direct_gradient(call: Call, shape: Shape) -> Call | None:
    """For a call on one array, what gives its gradient from `dy` and its other results alone."""
    if call.name not in _LINEAR and call.name not in _INDEX_READERS:
        return None
    return _adjoint(_linear_part(call), shape)


def _linear_part(call: Call) -> Call:
    """Of a call that is linear, or that gives the index at which it reads."""
    call = Call(call.name, call.attributes, index_is_checked=True)
    return call if call.name in _LINEAR else call.changed(_INDEX_READERS[call.name], "index_dtype")


def _linearise(call: Call, shape: Shape, kept: Arrays, apply: Apply) -> tuple[Call, Arrays]:
    """A call that is linear in its first input, and its other inputs."""
    name = call.name
    call = Call(name, call.attributes, index_is_checked=True)
    if name in _LINEAR or name in _INDEX_READERS:
        return _linear_part(call), kept
    if name in _INDEX_FINDERS:
        finder = _finding_index(call, len(shape))
        return _linearise(finder, shape, apply(finder, kept)[1:], apply)
    if name == "max_pool_grad":
        take, index = _linearise(call.changed("max_pool"), shape, kept, apply)
        return _adjoint(take, shape), index
    if name == "lp_pool":
        return call.changed(LP_TANGENT), kept
    refuse_derivative(name)


def _adjoint(call: Call, shape: Shape) -> Call:
    if call.name in _POOLING_ADJOINTS:
        return call.changed(_POOLING_ADJOINTS[call.name], input_shape=tuple(shape))
    if call.name in _UNPOOLING_ADJOINTS:
        return call.changed(_UNPOOLING_ADJOINTS[call.name], "input_shape")
    renamed = {_MARGIN_ADJOINTS.get(key, key): value for key, value in call.attributes.items()}
    return Call(_MOVE_ADJOINTS[call.name], renamed)


def shaped_like(call: Call) -> Call | None:
    """For a derivative that is no operator, the one that shapes its result from its first input."""
    if call.name == _ADAPTIVE_TAKE:
        return call.changed("adaptive_max_pool")
    return call.changed("lp_pool") if call.name == LP_TANGENT else None


def runnable(call: Call, shape: Shape) -> Call:
    """The operator of the library that does this call, whose first input has this shape."""
    if call.name == LP_TANGENT:
        raise TypeError("lp_pool has no forward-mode derivative; use reverse mode")
    if call.name != _ADAPTIVE_TAKE:
        return call
    # As many fixed windows as there are adaptive ones, each of which covers its counterpart.
    sizes, strides, margins = [], [], []
    for axis, count in zip(
        call.spatial_axes(len(shape)), call.spatial_sizes(len(shape)), strict=True
    ):
        cells, windows = int(shape[axis]), int(count)
        strides.append(max(cells // windows, 1))
        margins.append(max(windows - cells, 0))
        sizes.append(cells + 2 * margins[-1] - (windows - 1) * strides[-1])
    window = {"kernel_size": tuple(sizes), "stride": tuple(strides), "padding": tuple(margins)}
    return call.changed("take_at_index", "output_size", **window)
