"""Times calls by the wall clock, so the host's share counts."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

# Makes that many calls, and waits until their work is complete.
Loop = Callable[[int], object]

_TURNS = 9
# Long enough that the first launch and the last wait hardly count.
_LOOP_SECONDS = 0.01


def looped(call: Callable[[], Any], wait: Callable[[Any], object] = lambda _: None) -> Loop:
    """`wait` is given the last result."""

    def loop(calls: int) -> None:
        for _ in range(calls - 1):
            call()
        wait(call())

    return loop


def seconds_per_call(loop: Loop, calls: int) -> float:
    start = time.perf_counter()
    loop(calls)
    return (time.perf_counter() - start) / calls


def median_microseconds(loops: Sequence[Loop], loop_seconds: float = _LOOP_SECONDS) -> list[float]:
    """Per call. The loops take turns, so that drift favours none."""
    counts = [1] * len(loops)
    samples: list[list[float]] = [[] for _ in loops]
    for _ in range(_TURNS + 2):
        for position, loop in enumerate(loops):
            samples[position].append(seconds := seconds_per_call(loop, counts[position]))
            counts[position] = math.ceil(loop_seconds / seconds)
    # The first turns warm up, and find the length of each loop.
    return [statistics.median(seconds[-_TURNS:]) * 1e6 for seconds in samples]
