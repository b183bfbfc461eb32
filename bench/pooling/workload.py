"""The data of a pooling row, the pyops call on it, and the check of a result."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

import pyops
from bench.arrays import as_pyops_input, as_tensors
from bench.pooling import torch_eager
from bench.pooling.case import Case
from bench.rows import Tensors

# The arrays that each function reads and writes. `dx` is sized like `x`, and `y` like `dy`.
OPERANDS = {
    "max_pool": (("x",), ("y",)),
    "max_pool_with_argmax": (("x",), ("y", "index")),
    "max_pool_grad_with_argmax": (("dy", "index"), ("dx",)),
    "max_pool_grad": (("x", "dy"), ("dx",)),
    "avg_pool": (("x",), ("y",)),
}

# 16-bit floats tie in about 1% of the windows, and a peer may route those gradients otherwise.
_PEER_TIE_SHARE = 0.02


class PoolingData:
    """Tensors shaped (N, C, spatial...) in the case's memory order, made on first use."""

    def __init__(self, case: Case, device: str) -> None:
        self._case = case
        self._device = device

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        stored = torch.empty(self._case.stored_shape(shape), dtype=dtype, device=self._device)
        return stored.permute(self._case.logical_order)

    def _generator(self, seed: int) -> torch.Generator:
        return torch.Generator(self._device).manual_seed(seed)

    @functools.cached_property
    def x(self) -> Tensor:
        x = self._empty(self._case.shape, self._case.dtype)
        x.permute(self._case.stored_order).normal_(generator=self._generator(1))
        return x

    @functools.cached_property
    def dy(self) -> Tensor:
        # Small integers add exactly in any order and precision, so gradients compare exactly.
        dy = self._empty(self._case.pooled_shape, self._case.dtype)
        dy.permute(self._case.stored_order).random_(-8, 9, generator=self._generator(2))
        return dy

    @functools.cached_property
    def maxima(self) -> Tensors:
        return as_tensors(torch_eager.operation("max_pool_with_argmax", self._case)(self.x))

    @functools.cached_property
    def index(self) -> Tensor:
        return self._empty(self._case.pooled_shape, torch.int64).copy_(self.maxima[1])

    def expected(self, function: str) -> Tensors:
        if function == "avg_pool":
            return as_tensors(torch_eager.operation(function, self._case)(self.x))
        if "grad" in function:
            backward = torch_eager.operation("max_pool_grad_with_argmax", self._case)
            return as_tensors(backward(self.x, self.dy, self.index))
        return self.maxima if function == "max_pool_with_argmax" else self.maxima[:1]


# The rows of one case run back to back.
_data_for = functools.lru_cache(maxsize=1)(PoolingData)


class PoolingWorkload:
    def __init__(self, function: str, case: Case, device: str) -> None:
        self.function = function
        self.case = case
        self.data = _data_for(case, device)
        self.inputs: Tensors = tuple(getattr(self.data, name) for name in OPERANDS[function][0])
        self._arrays = [as_pyops_input(tensor) for tensor in self.inputs]
        window = zip(("kernel_size", "stride", "padding"), case.window, strict=True)
        self._attributes: dict[str, Any] = {name: tuple(value) for name, value in window}
        if function == "max_pool_grad_with_argmax":
            self._attributes["input_shape"] = case.shape
        self._call = functools.partial(getattr(pyops, function), *self._arrays, **self._attributes)

    def ours(self, out: Any = None) -> Any:
        return self._call(out=out)

    def plan(self) -> pyops.Plan:
        return pyops.Operator(self.function, **self._attributes).plan(*self._arrays)

    def stored_inputs(self) -> Tensors:
        """The inputs as C-ordered views, for peers that know no other memory order."""
        return tuple(tensor.permute(self.case.stored_order) for tensor in self.inputs)

    def from_stored(self, result: Any) -> Tensors:
        return tuple(tensor.permute(self.case.logical_order) for tensor in as_tensors(result))

    def check(self, results: Tensors, *, from_peer: bool) -> None:
        expected = self.data.expected(self.function)
        allowed = _PEER_TIE_SHARE if from_peer and self.function == "max_pool_grad" else 0.0
        for name, got, want in zip(OPERANDS[self.function][1], results, expected, strict=True):
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                raise AssertionError(f"{name} is {got.dtype} {tuple(got.shape)}")
            if self.function == "avg_pool":
                tolerance = max(torch.finfo(want.dtype).eps, 1e-5)
                wrong = ~torch.isclose(got, want, rtol=tolerance, atol=tolerance)
            else:
                wrong = got != want
            if (count := int(wrong.count_nonzero())) > allowed * want.numel():
                raise AssertionError(f"{count:,} of {want.numel():,} elements of {name} are wrong")
