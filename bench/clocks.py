"""How a call is timed on each device, and how fast that device copies. Times are in seconds."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from bench.layouts import allocate
from bench.wall_clock import looped, seconds_per_call

Call = Callable[[], Any]


class CpuClock:
    _BUDGET_SECONDS = 0.25
    _MIN_ROUNDS = 3
    # Memory that a virtual machine has just handed out is slow for the first few calls.
    _WARM_ROUNDS = 10
    _MAX_ROUNDS = 200
    # Noise doesn't matter to a call this slow, so one round is enough.
    _SLOW_BUDGETS = 4
    # Longer than OpenMP and OpenCV keep idle threads spinning.
    _SETTLE_SECONDS = 0.05
    _COPY_BYTES = 256 << 20

    # Of many calls, the sweep times each more briefly, and only beside PyTorch, whose threads
    # pyops shares.
    brief = False

    def samples(self, call: Call) -> list[float]:
        budget = self._BUDGET_SECONDS / (10 if self.brief else 1)
        time.sleep(0 if self.brief else self._SETTLE_SECONDS)
        seconds: list[float] = []
        while len(seconds) < self._MAX_ROUNDS:
            start = time.perf_counter()
            result = call()
            seconds.append(time.perf_counter() - start)
            del result
            warms = min(seconds) < budget
            rounds = self._WARM_ROUNDS if warms else self._MIN_ROUNDS
            enough = len(seconds) >= rounds and sum(seconds) >= budget
            if enough or min(seconds) >= self._SLOW_BUDGETS * budget:
                break
        return seconds[len(seconds) // 2 :]

    def copy_bandwidth(self) -> float:
        """Bytes read plus written per second, by the faster of PyTorch's copy and memcpy."""
        source, target = allocate(2 * self._COPY_BYTES, torch.uint8, "cpu").fill_(1).chunk(2)
        threads = torch.get_num_threads()
        sources = np.array_split(source.numpy(), threads)
        targets = np.array_split(target.numpy(), threads)
        with ThreadPoolExecutor(threads) as pool:
            copies: list[Call] = [
                lambda: target.copy_(source),
                lambda: list(pool.map(np.copyto, targets, sources)),
            ]
            seconds = min(statistics.median(self.samples(copy)) for copy in copies)
        return 2 * self._COPY_BYTES / seconds

    def launch_seconds(self) -> float:
        return 0.0


class CudaClock:
    _ROUNDS = 11
    # Noise doesn't matter to a call this slow, so one round is enough.
    _SLOW_SECONDS = 0.02
    _COPY_BYTES = 1 << 30
    # Above any GPU's clock rate, so that a spin lasts at least as long as asked.
    _CYCLES_PER_SECOND = 3e9
    # Host time that a round needs besides the call: a flush and two events.
    _ROUND_HOST_SECONDS = 100e-6

    def __init__(self) -> None:
        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self._eviction_buffer = torch.ones(5 * cache_bytes // 4, device="cuda")
        self._empty_cache()

    def _empty_cache(self) -> None:
        # Read, not written: dirty lines would be written back during the timed call.
        self._eviction_buffer.sum()

    def samples(self, call: Call) -> list[float]:
        """Time between two events, behind enough queued work to hide the host's share."""
        call()
        torch.cuda.synchronize()
        begin = time.perf_counter()
        call()
        head_start = 2 * (time.perf_counter() - begin) + self._ROUND_HOST_SECONDS
        torch.cuda.synchronize()
        rounds = []
        for _ in range(self._ROUNDS if time.perf_counter() - begin < self._SLOW_SECONDS else 1):
            start, end = _event(), _event()
            _spin(int(head_start * self._CYCLES_PER_SECOND))
            self._empty_cache()
            start.record()
            call()
            end.record()
            rounds.append((start, end))
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in rounds]

    def wall_seconds(self, call: Call) -> float:
        """Time per call in a loop, host included."""
        torch.cuda.synchronize()
        return seconds_per_call(looped(call, lambda _: torch.cuda.synchronize()), 300)

    def copy_bandwidth(self) -> float:
        """Bytes read plus written per second."""
        source = torch.rand(self._COPY_BYTES // 4, device="cuda")
        target = torch.empty_like(source)
        return 2 * self._COPY_BYTES / statistics.median(self.samples(lambda: target.copy_(source)))

    def launch_seconds(self) -> float:
        return statistics.median(self.samples(lambda: _spin(0)))


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]


def _spin(cycles: int) -> None:
    torch.cuda._sleep(cycles)  # type: ignore[no-untyped-call]


@functools.cache
def clock_for(device: str) -> CpuClock | CudaClock:
    return CudaClock() if device == "cuda" else CpuClock()
