"""A compiled C loop over `pyops_run`, with results and a workspace that are allocated once."""

from __future__ import annotations

import functools
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import CDLL, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import pyops
from pyops._abi import check, lib

_SOURCE = Path(__file__).with_name("repeat.c")


@functools.cache
def _compiled_loop() -> Any:
    headers, library = _SOURCE.parents[2] / "native/include", Path(lib._name).resolve()
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/repeat.so"
        flags = ["-O2", "-shared", "-fPIC", f"-I{headers}", f"-Wl,-rpath,{library.parent}"]
        subprocess.run(["cc", *flags, _SOURCE, library, "-o", built], check=True)
        repeat = CDLL(built).repeat
    repeat.argtypes = c_void_p, c_void_p, c_void_p, c_int64, c_uint64, c_int64
    return repeat


class CallFromC:
    def __init__(self, operator: pyops.Operator, inputs: Sequence[Tensor], seed: int) -> None:
        self._plan, self._inputs, self._seed = operator.plan(*inputs), inputs, seed
        device = inputs[0].device
        self.results = tuple(
            torch.zeros(each.shape, dtype=each.dtype, device=device) for each in self._plan.outputs
        )
        self._workspace = torch.empty(self._plan.workspace_bytes, dtype=torch.uint8, device=device)
        addresses = [tensor.data_ptr() for tensor in (*inputs, *self.results)]
        self._data = (c_void_p * len(addresses))(*addresses)

    def loop(self, calls: int) -> None:
        workspace = self._workspace.data_ptr(), self._workspace.nbytes
        check(_compiled_loop()(self._plan._handle, self._data, *workspace, self._seed, calls))
        pyops.synchronize()
