"""Time what a call costs apart from its kernel: a new plan, and the import."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from ctypes import byref, c_void_p
from functools import partial
from typing import Any

import numpy as np
import torch

import pyops
from bench.pooling.case import Case
from bench.pooling.rows import CASES
from bench.wall_clock import looped, median_microseconds
from pyops._abi import check, lib

_FUNCTIONS = (
    *("max_pool", "max_pool_with_argmax", "max_pool_grad_with_argmax", "max_pool_grad"),
    *("avg_pool", "avg_pool_grad"),
)
_IMPORT = (
    "import time, numpy; t = time.perf_counter(); import pyops; print(time.perf_counter() - t)"
)


def _calls(case: Case, device: str) -> Iterator[tuple[pyops.Operator, list[Any]]]:
    """The arrays are never touched, so they take no time to make."""

    def empty(shape: tuple[int, ...], dtype: str) -> Any:
        kind = np.dtype(dtype)
        stored = case.stored_shape(shape)
        return np.empty(stored, kind) if device == "cpu" else pyops.DeviceArray(stored, kind)

    dtype = "float32" if case.dtype == torch.float32 else "float16"
    x, dy = empty(case.shape, dtype), empty(case.pooled_shape, dtype)
    inputs = [[x], [x], [dy, empty(case.pooled_shape, "int64")], [x, dy], [x], [dy]]
    window = dict(zip(("kernel_size", "stride", "padding"), case.window, strict=True))
    for function, arrays in zip(_FUNCTIONS, inputs, strict=True):
        shape = {} if arrays[0] is x else {"input_shape": x.shape}
        yield pyops.Operator(function, **window, **shape, channels_last=case.channels_last), arrays


def _plan_natively(operator: pyops.Operator, arrays: list[Any]) -> Callable[[], None]:
    """Includes two ctypes calls."""
    request, plan = byref(operator._request_for(arrays, None, None)[1]), c_void_p()

    def plan_and_destroy() -> None:
        check(lib.pyops_plan_create(operator._handle, request, byref(plan)))
        lib.pyops_plan_destroy(plan)

    return plan_and_destroy


def _print_plans(device: str) -> None:
    times: dict[str, list[list[float]]] = {function: [] for function in _FUNCTIONS}
    for case in CASES:
        for operator, arrays in _calls(case, device):
            loops = (
                looped(partial(operator.plan, *arrays)),
                looped(_plan_natively(operator, arrays)),
            )
            times[operator.name].append(median_microseconds(loops, 0.001))
    print(f"| New plan on {device}, median and worst µs | From Python | From C |\n|---|---|---|")
    for function, rows in times.items():
        columns = zip(*rows, strict=True)
        cells = [f"{statistics.median(each):.1f}, {max(each):.1f}" for each in columns]
        print(f"| `{function}` | {' | '.join(cells)} |")


def _import_seconds() -> float:
    """With cached bytecode, as pip installs it."""
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", _IMPORT]
    return min(float(subprocess.check_output(command, env=variables)) for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.overheads", description=__doc__)
    default = "cuda" if pyops.cuda_available() else "cpu"
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default)
    device = parser.parse_args().device
    _print_plans(device)
    print(f"\n`import pyops` after NumPy: {_import_seconds() * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
