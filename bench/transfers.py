"""Times copies between NumPy and a GPU beside CuPy's: `python -m bench.transfers`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

import pyops
from bench.wall_clock import Loop, looped, median_microseconds

_SIZES = {"1 KiB": 10, "64 KiB": 16, "1 MiB": 20, "4 MiB": 22, "32 MiB": 25, "512 MiB": 29}


def _completed(call: Callable[[], Any]) -> Loop:
    return looped(lambda: (call(), cupy.cuda.Stream.null.synchronize()))


def _row(size: int) -> list[str]:
    x = np.random.default_rng(0).random(size // 4, np.float32).reshape(-1, 16, 16)
    ours, theirs = pyops.to_device(x), cupy.asarray(x)
    if not np.array_equal(ours.numpy(), x):
        raise SystemExit("a round trip changed the array")
    jobs = [
        (lambda: pyops.to_device(x), lambda: cupy.asarray(x)),
        (ours.numpy, theirs.get),
        (
            lambda: pyops.max_pool(x, (2, 2), device="cuda"),
            lambda: pyops.max_pool(cupy.asarray(x), (2, 2)).get(),
        ),
    ]
    times = [median_microseconds(list(map(_completed, job))) for job in jobs]
    return [f"{mine:,.1f} / {cupys:,.1f}" for mine, cupys in times]


def main() -> None:
    print(f"Microseconds, as pyops / CuPy, with {pyops.get_num_threads()} threads\n")
    print('| Array | To the GPU | To the host | `max_pool` with `device="cuda"` |')
    print("|---|---|---|---|")
    for name, exponent in _SIZES.items():
        print("|", " | ".join([name, *_row(1 << exponent)]), "|")


if __name__ == "__main__":
    main()
