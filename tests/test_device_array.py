"""`DeviceArray` and the copies to and from it."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyops
from pyops._device_array import borrow
from tests.support.backends import POISON
from tests.support.values import ALL_DTYPES, bits

pytestmark = pytest.mark.cuda

RAMP = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_a_round_trip_keeps_every_bit(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(60 * dtype.itemsize), dtype).reshape(3, 20)
    array = pyops.to_device(x)
    assert (array.shape, array.dtype, array.device) == (x.shape, dtype, "cuda:0")
    assert_array_equal(bits(array.numpy()), bits(x), strict=True)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (0, 2, 1)], ids=str)
def test_a_dense_array_keeps_its_memory_order(axes):
    x = RAMP.transpose(axes)
    array = pyops.to_device(x)
    assert array.strides == x.strides
    assert_array_equal(array.numpy(), x)


@pytest.mark.parametrize(
    "x",
    [RAMP[:, ::-1, ::2], np.broadcast_to(RAMP[0, 0], (3, 4)), RAMP.astype(">f4"), RAMP[:0]],
    ids=["strided", "broadcast", "byte-swapped", "empty"],
)
def test_awkward_arrays_are_copied(x):
    assert_array_equal(pyops.to_device(x).numpy(), x.astype(np.float32), strict=True)


@pytest.mark.parametrize("size", [2**15, 2**20 - 1, 2**20, 5 * 2**20 + 3, 2**26 + 2**24 + 1])
def test_large_copies_go_in_pieces_and_keep_every_byte(size):
    x = np.resize(np.arange(251, dtype=np.uint8), size)
    array = pyops.to_device(x)
    assert array.view((1,), offset=size - 1).numpy() == x[-1]
    assert np.array_equal(array.numpy(), x)


def test_threads_copy_at_once():
    def round_trip(value):
        return (pyops.to_device(np.full(3 << 20, value, np.uint8)).numpy() == value).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(round_trip, range(16)))


def test_a_view_shares_memory_and_keeps_it_alive():
    array = pyops.to_device(RAMP)
    view = array.view((3,), strides=(-8,), offset=20)
    assert view.ptr == array.ptr + 20
    del array
    gc.collect()
    pyops.to_device(np.full(RAMP.nbytes, POISON, np.uint8))
    assert view.numpy().tolist() == [5, 3, 1]


@pytest.mark.parametrize(
    "view",
    [
        {"shape": (25,)},
        {"shape": (24,), "offset": 4},
        {"shape": (24,), "dtype": np.float64},
        {"shape": (2,), "strides": (-4,)},
    ],
    ids=str,
)
def test_a_view_cannot_leave_its_memory(view):
    with pytest.raises(ValueError, match="view"):
        pyops.to_device(RAMP).view(**view)


def test_a_borrowed_array_is_a_view_that_frees_nothing():
    array = pyops.to_device(RAMP)
    flipped = borrow(0, array.ptr + 12, (4,), "float32", (-4,), 0)
    assert pyops.max_pool(flipped, (2,)).numpy().tolist() == [3, 1]
    del flipped
    pyops.to_device(np.full(RAMP.nbytes, POISON, np.uint8))
    assert_array_equal(array.numpy(), RAMP)


@pytest.mark.large
def test_running_out_of_memory_leaves_the_library_usable():
    with pytest.raises(MemoryError):
        pyops.DeviceArray((2**46,), np.uint8)
    assert pyops.max_pool(pyops.to_device(RAMP), (3, 4)).numpy().ravel().tolist() == [11, 23]
