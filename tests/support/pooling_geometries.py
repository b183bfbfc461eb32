"""The shapes and windows that pooling is tested on."""

import math

from tests.support.backends import channels_last_order, fortran_order
from tests.support.pooling_reference import Pooling
from tests.support.values import pick
from tests.support.windows import Window

# Kernel size, stride and padding, as networks use them and kernels specialise for them.
_COMMON = ((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (3, 1, 0), (2, 1, 0), (5, 1, 2), (7, 1, 3))
_LAYERS = ((2, 2, 0), (3, 2, 1), (3, 2, 1), (3, 1, 1), (3, 1, 1), (5, 1, 2), (7, 1, 3))
_WORDS = ("same", "SAME", "same_upper", "Same_Lower", "valid")
_CHANNELS = (1, 2, 3, 4, 5, 8, 8, 16, 24, 32, 33, 64)
# Whole numbers of vectors, and their neighbours.
_WIDTHS = (4, 8, 14, 15, 16, 17, 20, 24, 28, 31, 32, 33, 48, 56, 64, 65)
_MAX_ELEMENTS = 6000
_MAX_TAP_READS = 60_000


def random_geometry(rng):
    """Return a small `Pooling`, and the memory order for its arrays."""
    if rng.random() < 0.3:
        return _layer_geometry(rng)
    while True:
        rank = pick(rng, (1, 2, 2, 2, 3, 3))
        window = pick(rng, (_common_window, _common_window, _odd_window, _odd_window, _long_window))
        window = window(rng, rank)
        layout = pick(rng, ("c", "c", "c", "c", "keyword", "keyword", "strides", "fortran"))
        plane = [int(size) for size in rng.integers(1, (0, 300, 24, 10)[rank], rank)]
        if layout == "c" and rng.random() < 0.6:
            plane[-1] = pick(rng, _WIDTHS)
        shape, order = _carry_axes(rng, tuple(plane), layout)
        if math.prod(shape) > _MAX_ELEMENTS or not window.is_valid_for(plane):
            continue
        outputs = math.prod(shape) // math.prod(plane) * math.prod(window.pooled_shape(plane))
        if outputs * window.tap_count <= _MAX_TAP_READS:
            return Pooling(shape, window, channels_last=layout == "keyword"), order


def _layer_geometry(rng):
    """A window of a network, over sizes that its stride and a vector divide."""
    kernel, stride, padding = pick(rng, _LAYERS)
    rank = pick(rng, (2, 3)) if kernel <= 5 else 2
    lengths = (1, 2, 3, 5) if rank == 3 else (1, 2, 3, 9, 21)
    plane = [stride * pick(rng, lengths) for _ in range(rank)]
    channels_last = rng.random() < 0.5
    if channels_last:
        shape = (pick(rng, (1, 2)), *plane[:-1], stride * 3, pick(rng, (4, 8, 24)))
    else:
        shape = (pick(rng, (1, 3)), *plane[:-1], stride * pick(rng, (4, 8, 20, 40)))
    return Pooling(shape, Window((kernel,) * rank, stride, padding), channels_last), None


def _carry_axes(rng, plane, layout):
    batch, channels = pick(rng, (1, 2, 3)), pick(rng, _CHANNELS)
    if layout == "keyword":
        return (*pick(rng, ((), (batch,), (2, batch))), *plane, channels), None
    if layout == "strides":
        return (batch, channels, *plane), channels_last_order(len(plane) + 2)
    shape = (*pick(rng, ((), (channels,), (batch, 3), (2, 1, batch))), *plane)
    return shape, fortran_order(len(shape)) if layout == "fortran" else None


def _common_window(rng, rank):
    kernel, stride, padding = pick(rng, _COMMON)
    padding = pick(rng, (padding, padding, padding, "same"))
    return Window((kernel,) * rank, stride, padding, ceil_mode=bool(rng.random() < 0.2))


def _odd_window(rng, rank):
    def per_axis(options):
        return tuple(pick(rng, options) for _ in range(rank))

    kernel = per_axis((1, 2, 2, 3, 3, 4, 5, 6, 7))
    dilation = pick(rng, (1, 1, 1, 2, per_axis((1, 2, 3))))
    stride = pick(rng, (None, 1, 2, per_axis((1, 2, 3)), per_axis((1, 2, 4, 5, 9))))
    pairs = tuple(tuple(rng.integers(0, size + 1, 2).tolist()) for size in kernel)
    mixed = (1, *pairs[1:])
    padding = pick(rng, (0, 1, per_axis((0, 1, 2)), pairs, pairs, mixed, pick(rng, _WORDS)))
    return Window(kernel, stride, padding, dilation, pick(rng, (False, True)))


def _long_window(rng, rank):
    """Up to and past the 256 taps that a one-byte compact index can count."""
    sizes = ((9, 33, 64, 256, 257), (1, 9, 13, 16, 17), (1, 4, 7, 8))[rank - 1]
    kernel = tuple(pick(rng, sizes) for _ in range(rank))
    return Window(kernel, pick(rng, (None, 1, 3)), pick(rng, _WORDS))


# Input shape, window and `channels_last`: too large for one tile of any kernel.
MULTI_TILE = {
    "large 3/2 planes": ((2, 330, 352), Window((3, 3), 2, 1), False),
    "large 2/2 planes": ((3, 256, 288), Window((2, 2)), False),
    "large 3/1 plane": ((272, 400), Window((3, 3), 1, 1), False),
    "odd 3/2 planes": ((3, 211, 233), Window((3, 3), 2, 0, ceil_mode=True), False),
    "wide rows": ((5, 30_011), Window((3, 3), (1, 2), "same"), False),
    "narrow rows": ((20_011, 5), Window((3, 2), (2, 1), "same_lower"), False),
    "one very wide row": ((300_008,), Window((3,), 2, 1), False),
    "one very wide row, 7/1": ((100_003,), Window((7,), 1, 3), False),
    "many 5/1 planes": ((150, 20, 20), Window((5, 5), 1, 2), False),
    "many tiny planes": ((66_001, 2, 2), Window((2, 2)), False),
    "many global 7x7 planes": ((2_003, 7, 7), Window((7, 7)), False),
    "dilated plane": ((203, 301), Window((3, 3), (1, 2), (2, (1, 3)), (2, 3)), False),
    "skipping windows": ((2, 301, 311), Window((2, 3), (5, 4), (0, 1)), False),
    "2/2 volumes": ((2, 34, 48, 64), Window((2, 2, 2)), False),
    "3/2 volume": ((21, 90, 104), Window((3, 3, 3), 2, 1), False),
    "3/1 volumes": ((3, 24, 28, 28), Window((3, 3, 3), 1, 1), False),
    "deep volume": ((1_501, 6, 7), Window((3, 2, 3), (1, 2, 1), "same"), False),
    "3/2 with 64 channels": ((2, 40, 44, 64), Window((3, 3), 2, 1), True),
    "3/1 with 3 channels": ((150, 171, 3), Window((3, 3), 1, 1), True),
    "5/1 with 8 channels": ((70, 90, 8), Window((5, 5), 1, 2), True),
    "2/2 with 2,056 channels": ((9, 10, 2_056), Window((2, 2), ceil_mode=True), True),
    "wide row with 16 channels": ((9_001, 16), Window((4,), 3, "same"), True),
    "2/2 volume with 32 channels": ((14, 18, 20, 32), Window((2, 2, 2)), True),
    "global plane": ((201, 233), Window((201, 233)), False),
    "global planes with 3 channels": ((2, 90, 70, 3), Window((90, 70)), True),
    "global volumes with 32 channels": ((2, 9, 11, 13, 32), Window((9, 11, 13)), True),
    "large padded windows": ((2, 150, 170), Window((70, 90), (60, 75), (30, 44)), False),
    "uneven 17 to 7 planes": ((203, 17, 17), Window((5, 5), 2), False),
    "many odd 3/2 planes": ((70, 37, 41), Window((3, 3), 2, 1), False),
    "many 3/4 rows with 3 channels": ((45, 701, 3), Window((3,), 4, 1), True),
    "long 1-D windows with 4 channels": ((3, 2_500, 4), Window((45,), 1, "same"), True),
    "long windows, stride 1": ((140, 148), Window((7, 23), 1, (3, (20, 2))), False),
    "3/1 volume with 24 channels": ((9, 17, 20, 24), Window((3, 3, 3), 1, 1), True),
    "4x5 windows on one plane": ((210, 171), Window((4, 5), (1, 2), (2, (1, 3))), False),
    "many narrow 3/1 planes": ((201, 9, 12), Window((3, 3), 1, 1), False),
}
