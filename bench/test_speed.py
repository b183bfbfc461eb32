"""Every row under pytest-benchmark, grouped with its floor and peers: `pytest bench -k vgg`."""

from __future__ import annotations

import functools
from typing import Any

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture

import pyops
from bench.catalog import all_rows
from bench.measure import Floor, measure_ours, measure_peer, use_threads
from bench.results import Timing
from bench.rows import Peer, Row


class _ReplayTimer:
    """Hands pytest-benchmark finished samples: its own timer would see only a GPU call's launch."""

    def __init__(self) -> None:
        self._now = 0.0

    def read(self) -> float:
        return self._now

    def advance(self, seconds: float) -> None:
        self._now += seconds


_timer = _ReplayTimer()
pytestmark = pytest.mark.benchmark(timer=_timer.read)

_HAS_GPU = torch.cuda.is_available() and pyops.cuda_available()
_ROWS = [(device, row) for device in ("cpu", "cuda") for row in all_rows(device)]
_floor = functools.cache(Floor.measure)


def _param(device: str, row: Row, *peer: Peer) -> Any:
    skip = pytest.mark.skipif(device == "cuda" and not _HAS_GPU, reason="no GPU")
    name = "-".join([device, row.name, *(each.name.replace(" ", "") for each in peer)])
    return pytest.param(device, row, *peer, id=name, marks=skip)


@pytest.fixture(autouse=True)
def _same_threads_and_group(benchmark: BenchmarkFixture, device: str, row: Row) -> None:
    use_threads(pyops.get_num_threads())
    benchmark.group = f"{device} {row.name}"


def _record(benchmark: Any, timing: Timing) -> None:
    if timing.problem.startswith("failed"):
        pytest.fail(timing.problem)
    if timing.problem:
        pytest.skip(timing.problem)
    samples = iter(timing.samples)
    benchmark.pedantic(lambda: _timer.advance(next(samples)), rounds=len(timing.samples))


@pytest.mark.parametrize(("device", "row"), [_param(*pair) for pair in _ROWS])
def test_floor(benchmark: BenchmarkFixture, device: str, row: Row) -> None:
    _record(benchmark, Timing([_floor(device).seconds(row)]))


@pytest.mark.parametrize(("device", "row"), [_param(*pair) for pair in _ROWS])
def test_pyops(benchmark: BenchmarkFixture, device: str, row: Row) -> None:
    ours = measure_ours(row, device)
    _record(benchmark, ours.allocating)
    benchmark.extra_info["kernel"] = ours.kernel
    benchmark.extra_info["x_floor"] = ours.preallocated.median / _floor(device).seconds(row)


@pytest.mark.parametrize(
    ("device", "row", "peer"),
    [_param(device, row, peer) for device, row in _ROWS for peer in row.peers],
)
def test_peer(benchmark: BenchmarkFixture, device: str, row: Row, peer: Peer) -> None:
    _record(benchmark, measure_peer(row, peer, device))
