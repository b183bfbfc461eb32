"""Pooling's rules, on examples small enough to check by eye."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyops
from tests.support.values import BFLOAT16

NAN, INF = np.nan, np.inf
RAMP = np.arange(1, 6, dtype=np.float32)


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({}, [2, 4]),
        ({"ceil_mode": True}, [2, 4, 5]),
        ({"stride": 1}, [2, 3, 4, 5]),
        ({"stride": 1, "dilation": 3}, [4, 5]),
        ({"padding": 1}, [1, 3, 5]),
        ({"padding": 1, "ceil_mode": True}, [1, 3, 5]),
        ({"padding": [(0, 1)]}, [2, 4, 5]),
        ({"padding": "same"}, [2, 4, 5]),
        ({"padding": "SAME_LOWER"}, [1, 3, 5]),
        ({"padding": "valid", "ceil_mode": True}, [2, 4]),
    ],
    ids=str,
)
def test_where_windows_lie(backend, window, expected):
    assert backend.call(pyops.max_pool, RAMP, (2,), **window).tolist() == expected


def test_a_flat_padding_tuple_is_per_axis():
    assert pyops.max_pool(np.zeros((5, 5)), (3, 3), 1, (0, 2)).shape == (3, 7)


@pytest.mark.parametrize(
    ("shape", "channels_last", "expected"),
    [
        ((2, 4, 6, 8), False, (2, 4, 3, 4)),
        ((2, 4, 6, 8), True, (2, 2, 3, 8)),
        ((2, 2, 4, 6, 8), False, (2, 2, 2, 3, 4)),
        ((2, 2, 4, 6, 8), True, (2, 1, 2, 3, 8)),
    ],
)
def test_a_bare_int_covers_all_axes_but_batch_and_channels(shape, channels_last, expected):
    assert pyops.max_pool(np.zeros(shape), 2, channels_last=channels_last).shape == expected


@pytest.mark.parametrize(
    "two", [np.int8(2), np.uint64(2), [2, 2], np.array([2, 2]), (np.int32(2), 2)], ids=repr
)
def test_lists_and_numpy_integers_spell_a_window(two):
    x = np.random.default_rng(0).random((1, 2, 9, 9))
    assert_array_equal(
        pyops.max_pool(x, two, two, two, dilation=two), pyops.max_pool(x, 2, 2, 2, dilation=2)
    )


@pytest.mark.parametrize(
    ("row", "winner"),
    [
        ([1, 3, 3, 2], 1),
        ([-1, -0.0, 0.0, -1], 1),
        ([-1, 0.0, -0.0, -1], 1),
        ([INF, 1, -NAN, NAN], 2),
        ([-INF, -INF, -INF, -INF], 0),
    ],
    ids=str,
)
def test_nan_wins_padding_loses_and_ties_go_to_the_first(backend, row, winner):
    x = np.array(row, np.float32)
    y, index = backend.call(pyops.max_pool_with_argmax, x, (6,), padding=1)
    assert index.tolist() == [winner]
    assert_array_equal(y, x[[winner]])
    assert np.isnan(y[0]) or np.signbit(y[0]) == np.signbit(x[winner])


def test_ties_are_broken_in_row_major_order(backend):
    x = np.array([[0, 1], [1, 0]], np.float32)
    for stored in (x, np.asfortranarray(x)):
        assert backend.call(pyops.max_pool_with_argmax, stored, (2, 2))[1].item() == 1


def test_a_compact_index_counts_taps_on_padding_too(backend):
    x = np.array([[4, 3], [2, 1]], np.float32)
    _, index = backend.call(pyops.max_pool_with_argmax, x, (3, 3), 1, 1, compact=True)
    assert index.tolist() == [[4, 3], [1, 0]]


@pytest.mark.parametrize(("taps", "dtype"), [(256, "uint8"), (257, "uint16"), (65_536, "uint16")])
def test_a_compact_index_reaches_the_last_tap(backend, taps, dtype):
    x = np.arange(taps, dtype=np.float32)
    y, index = backend.call(pyops.max_pool_with_argmax, x, (taps,), compact=True)
    assert (index.dtype, index.item()) == (dtype, taps - 1)
    dx = backend.call(pyops.max_pool_grad_with_argmax, y, index, x.shape, (taps,), compact=True)
    assert np.flatnonzero(dx).tolist() == [taps - 1]


def test_integer_gradients_wrap(backend):
    x, dy = np.array([0, 1, 0], np.int8), np.array([100, 100], np.int8)
    assert backend.call(pyops.max_pool_grad, x, dy, (2,), 1).tolist() == [0, -56, 0]


@pytest.mark.parametrize(("dtype", "big"), [(np.float16, 2048), (BFLOAT16, 256)])
def test_16_bit_gradients_are_rounded_once(backend, dtype, big):
    x, dy = np.array([0, 1, 0]).astype(dtype), np.array([1, big, 1]).astype(dtype)
    assert float(backend.call(pyops.max_pool_grad, x, dy, (3,), 1, 1)[1]) == big + 2


@pytest.mark.parametrize(("include", "expected"), [(False, [6, 12, 18]), (True, [4, 12, 9])])
def test_an_average_never_counts_what_ceil_mode_hangs_past_the_padding(backend, include, expected):
    x = np.array([3, 9, 9, 18], np.float32)
    y = backend.call(pyops.avg_pool, x, (3,), 2, 1, ceil_mode=True, count_include_pad=include)
    assert y.tolist() == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize(
    ("dtype", "value", "shape"),
    [(np.float16, 1, (64, 64)), (np.float16, 60_000, (2,)), (np.float32, 0.1, (600, 600))],
)
def test_long_sums_do_not_drift(backend, dtype, value, shape):
    y = backend.call(pyops.avg_pool, np.full(shape, value, dtype), shape)
    assert y.item() == pytest.approx(value, rel=2e-6)


def test_a_huge_window_costs_no_more_than_its_data(backend):
    x = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 4], np.float32)
    window = ((10**9,), 1, "same")
    y, index = backend.call(pyops.max_pool_with_argmax, x, *window)
    assert (y.tolist(), index.tolist()) == ([9] * 10, [5] * 10)
    assert backend.call(pyops.max_pool, x, *window).tolist() == [9] * 10
    assert backend.call(pyops.avg_pool, x, *window).tolist() == pytest.approx([4] * 10, rel=2e-6)
    expected = [0, 0, 0, 0, 0, 40, 0, 0, 0, 0]
    assert backend.call(pyops.max_pool_grad, x, x, *window).tolist() == expected
    dx = backend.call(pyops.max_pool_grad_with_argmax, x, index, x.shape, *window)
    assert dx.tolist() == expected


def test_a_huge_stride_leaves_one_window(backend):
    assert backend.call(pyops.max_pool, RAMP, (2,), 2**40).tolist() == [2]


@pytest.mark.parametrize(
    ("shape", "channels_last", "pooled"),
    [((0, 3, 4, 4), False, (0, 3, 2, 2)), ((2, 4, 4, 0), True, (2, 2, 2, 0))],
)
def test_an_empty_carried_axis_gives_an_empty_result(backend, shape, channels_last, pooled):
    x = np.zeros(shape, np.float32)
    window = {"kernel_size": 2, "channels_last": channels_last}
    y, index = backend.call(pyops.max_pool_with_argmax, x, **window)
    assert y.shape == index.shape == backend.call(pyops.avg_pool, x, **window).shape == pooled
    assert backend.call(pyops.max_pool_grad, x, y, **window).shape == shape
    assert backend.call(pyops.max_pool_grad_with_argmax, y, index, shape, **window).shape == shape


def test_eight_axes(backend):
    x = np.random.default_rng(0).random((2, 1, 2, 3, 1, 2, 2, 4))
    expected = x.reshape(*x.shape[:-1], 2, 2).max(axis=-1)
    assert_array_equal(backend.call(pyops.max_pool, x, (2,)), expected, strict=True)
