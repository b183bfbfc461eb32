"""Checks a call's result, then times it. The table and the pytest suite both measure here."""

from __future__ import annotations

import platform
import time
from dataclasses import dataclass
from pathlib import Path

import torch

import pyops
from bench.arrays import as_tensors
from bench.clocks import Call, CpuClock, CudaClock, clock_for
from bench.results import OurResult, Timing
from bench.rows import Peer, Row, UnsupportedByPeerError, Workload

# Below this, a GPU call costs more on the host than on the device.
_SMALL_CALL_BYTES = 1 << 20
# In a sweep, the checked call of a CPU peer this slow is also its only sample.
_TIMED_ONCE_SECONDS = 0.25


@dataclass(frozen=True)
class Floor:
    copy_bandwidth: float
    launch_seconds: float

    @classmethod
    def measure(cls, device: str) -> Floor:
        clock = clock_for(device)
        return cls(clock.copy_bandwidth(), clock.launch_seconds())

    def seconds(self, row: Row) -> float:
        return max(row.moved_bytes / self.copy_bandwidth, self.launch_seconds)


def use_threads(count: int) -> None:
    """Peers with thread pools of their own read the count back from PyTorch."""
    pyops.set_num_threads(count)
    torch.set_num_threads(count)


def describe_hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(models, platform.machine())}, {torch.get_num_threads()} threads"


def measure_ours(row: Row, device: str) -> OurResult:
    try:
        workload = row.make_workload()
        reusing = _check_and_time_with_out(workload, row, device)
        allocating = _time(workload.ours, row, device)
        plan = workload.plan()
        return OurResult(allocating, reusing or allocating, plan.kernel, plan.workspace_bytes)
    except Exception as error:
        failure = _without_samples("failed", error)
        return OurResult(failure, failure)


def _check_and_time_with_out(workload: Workload, row: Row, device: str) -> Timing | None:
    out = workload.ours()
    # Recycled memory may already hold the right answer.
    for tensor in as_tensors(out):
        tensor.fill_(99)
    workload.ours(out)
    workload.check(as_tensors(out), from_peer=False)
    # Only on the CPU does a fresh output cost time, in page faults.
    return _time(lambda: workload.ours(out), row, device) if device == "cpu" else None


def measure_peer(row: Row, peer: Peer, device: str) -> Timing:
    try:
        workload = row.make_workload()
        trial = peer.prepare(workload)
        start = time.perf_counter()
        result = trial.call()
        seconds = time.perf_counter() - start
        workload.check(trial.decode(result), from_peer=True)
        del result
        if device == "cpu" and CpuClock.brief and seconds >= _TIMED_ONCE_SECONDS:
            return Timing([seconds])
        if trial.stream is None:
            return _time(trial.call, row, device)
        with torch.cuda.stream(trial.stream):
            return _time(trial.call, row, device)
    except ModuleNotFoundError as error:
        return _without_samples("missing", error)
    except UnsupportedByPeerError as error:
        return _without_samples("unsupported", error)
    except Exception as error:
        return _without_samples("failed", error)


def compile_peer(row: Row, peer: Peer, device: str) -> Timing:
    """Run the peer once, untimed, to fill its compile cache."""
    try:
        trial = peer.prepare(row.make_workload())
        trial.decode(trial.call())
    except Exception as error:
        return _without_samples("failed", error)
    return Timing()


def _time(call: Call, row: Row, device: str) -> Timing:
    clock = clock_for(device)
    timing = Timing(clock.samples(call))
    if isinstance(clock, CudaClock) and row.moved_bytes < _SMALL_CALL_BYTES:
        timing.wall = clock.wall_seconds(call)
    return timing


def _without_samples(status: str, error: Exception) -> Timing:
    message = " ".join(str(error).split())[:200] or type(error).__name__
    return Timing(problem=f"{status}: {message}")
