"""Work stays in order across streams. A slow kernel makes any missing wait give stale data."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyops
from pyops import _gpu_memory
from tests.support.producers import CudaInterface, Dlpack, LegacyDlpack

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.cuda, pytest.mark.large]

SIZE = 1024
PER_THREAD = 2
_SPIN = cupy.RawKernel(
    """extern "C" __global__ void spin() {
        for (long long start = clock64(); clock64() - start < 200000000;) {}
    }""",
    "spin",
)


def _side():
    return cupy.cuda.Stream(non_blocking=True)


def _delay(stream):
    with stream:
        _SPIN((1,), (1,), ())


def _copy(x, **keywords):
    return pyops.max_pool(x, (1,), **keywords)


def _filled(value):
    """Complete, on a stream of no one's."""
    return pyops.to_device(np.full(SIZE, value, np.float32))


def _values(array):
    cupy.cuda.Device().synchronize()
    return set(cupy.asarray(array).tolist())


@pytest.fixture(autouse=True)
def _loaded_kernels():
    """Loading a kernel waits for the GPU, which would hide a race."""
    _delay(cupy.cuda.Stream.null)
    x = cupy.from_dlpack(_copy(_filled(0))).copy()
    x.fill(1)
    _values(x)


@pytest.mark.parametrize("wrap", [lambda x: x, CudaInterface, Dlpack, LegacyDlpack])
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_call_follows_the_producers_stream(wrap, own_stream):
    with _side() as side:
        x = cupy.zeros(SIZE, np.float32)
        _delay(side)
        x.fill(1)
        y = _copy(wrap(x), stream=_side() if own_stream else None)
    assert _values(y) == {1}


@pytest.mark.parametrize("wrap", [lambda x: x, CudaInterface, Dlpack])
def test_the_producers_stream_follows_the_call(wrap):
    ours = _side()
    with _side():
        x, y = cupy.ones(SIZE, np.float32), cupy.zeros(SIZE, np.float32)
        seen = y.copy()
        _delay(ours)
        _copy(wrap(x), out=wrap(y), stream=ours)
        seen[...] = y
        x.fill(2)
    assert _values(seen) == _values(y) == {1}


def _slowly_written(stream):
    x, y = _filled(1), _filled(0)
    _delay(stream)
    return _copy(x, out=y, stream=stream)


@pytest.mark.parametrize("take", [cupy.from_dlpack, cupy.asarray])
def test_a_consumer_follows_the_write(take):
    y = _slowly_written(_side())
    with _side():
        seen = take(y).copy()
    assert _values(seen) == {1}


def test_pytorch_follows_the_write(gpu_torch):
    with gpu_torch.cuda.stream(gpu_torch.cuda.Stream()):
        gpu_torch.zeros(SIZE, device="cuda").clone()
        assert set(gpu_torch.from_dlpack(_slowly_written(_side())).tolist()) == {1}


def test_a_device_array_is_read_after_its_write():
    assert set(_slowly_written(_side()).numpy()) == {1}
    assert _values(_copy(_slowly_written(_side()), stream=_side())) == {1}


def test_a_device_array_is_written_after_its_reads():
    x, twos, reader = _filled(1), _filled(2), _side()
    _delay(reader)
    y = _copy(x, stream=reader)
    _copy(twos, out=x, stream=_side())
    assert (_values(y), _values(x)) == ({1}, {2})


@pytest.mark.parametrize("take", [cupy.from_dlpack, cupy.asarray])
def test_memory_outlives_the_work_that_a_consumer_has_queued(take):
    twos, seen = _filled(2), cupy.zeros(SIZE, np.float32)
    shared = take(_filled(1))
    with _side() as side:
        _delay(side)
        seen[...] = shared
    del shared
    others = [_copy(twos) for _ in range(32)]
    assert (_values(seen), _values(others[0])) == ({1}, {2})


def test_a_stream_outlives_its_arrays_even_in_a_garbage_cycle(monkeypatch):
    ends = []
    free = _gpu_memory.gpu_free

    class Stream:
        def __init__(self):
            self.real = _side()
            self.cuda_stream = self.real.ptr

        def __del__(self):
            ends.append("stream")

    x = _filled(1)
    cycle = [Stream()]
    cycle += [_copy(x, stream=cycle[0]), cycle]
    del x
    gc.collect()
    monkeypatch.setattr(_gpu_memory, "gpu_free", lambda *call: (ends.append("array"), free(*call)))
    del cycle
    gc.collect()
    assert ends == ["array", "stream"]


def test_the_per_thread_stream_of_another_thread_is_followed():
    # All made now: allocating or releasing on the legacy stream would order the two by itself.
    x, y, seen = _filled(1), _filled(0), _filled(0)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_delay, cupy.cuda.Stream.ptds).result()
        thread.submit(_copy, x, out=y, stream=PER_THREAD).result()
        assert _values(_copy(y, out=seen, stream=PER_THREAD)) == {1}


@pytest.mark.parametrize("wrap", [lambda x: x, CudaInterface])
def test_a_graph_captures_a_call_with_a_workspace(wrap):
    x, y = cupy.zeros(2 * SIZE, np.float32), cupy.zeros(SIZE, np.float32)
    assert pyops.Operator("max_pool", kernel_size=(1,)).plan(x[::2]).workspace_bytes
    with _side() as stream:
        stream.begin_capture()
        _copy(wrap(x[::2]), out=wrap(y))
        graph = stream.end_capture()
        bystander = cupy.zeros(SIZE, np.float32)
        x.fill(3)
        graph.launch(stream)
    assert (_values(y), _values(bystander)) == ({3}, {0})


def test_a_graph_keeps_the_order_of_its_streams():
    x, middle, y = _filled(1), _filled(0), _filled(0)
    first, second = _side(), _side()
    first.begin_capture()
    second.wait_event(first.record())
    _delay(first)
    _copy(_copy(x, out=middle, stream=first), out=y, stream=second)
    first.wait_event(second.record())
    first.end_capture().launch(first)
    assert _values(y) == {1}


def test_arrays_may_come_and_go_beside_a_capture():
    gc.collect()  # of arrays that earlier tests exported
    x, y, stream = _filled(1), _filled(0), _side()
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    _copy(x, out=y, stream=stream)
    pyops.DeviceArray(SIZE, np.float32)
    with pytest.raises(ValueError, match="CUDA graph"):
        y.numpy()
    stream.end_capture().launch(stream)
    assert set(y.numpy()) == {1}


def test_a_second_gpu_leaves_the_first_current():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x = cupy.ones(SIZE, np.float32)
    results = [_copy(x), cupy.from_dlpack(_copy(CudaInterface(x)))]
    assert cupy.cuda.runtime.getDevice() == 0
    assert [(y.device.id, set(y.tolist())) for y in results] == [(1, {1})] * 2
