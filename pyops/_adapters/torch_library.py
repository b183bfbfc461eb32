"""The operators as `torch.ops.pyops`, which is how PyTorch's tracers and subclasses see a call.

Each takes its tensors, the call as JSON, and the symbolic sizes, which stand there as null.
"""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from pyops import registry
from pyops._abi import lib, to_c
from pyops._adapters.base import as_tuple, one_or_all
from pyops._adapters.torch_shapes import check_example, map_numbers, results_of
from pyops._calls import Call, operator_for
from pyops._gradients import WINDOWED

_MOST_CALLS = 512
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def memory_format_of(tensor: Tensor) -> torch.memory_format:
    """Unlike PyTorch's own rule, this one ignores the strides of axes of size 1."""
    channels_last = _CHANNELS_LAST.get(tensor.ndim)
    if channels_last is None or tensor.is_contiguous():
        return torch.contiguous_format
    is_channels_last = tensor.is_contiguous(memory_format=channels_last)
    return channels_last if is_channels_last else torch.contiguous_format


def encode(call: Call) -> tuple[str, list[Any]]:
    symbols: list[Any] = []
    # `default` is shown what JSON can't write, and what it gives is written instead.
    text = json.dumps([call.name, call.attributes, call.index_is_checked], default=symbols.append)
    return text, symbols


def decode(text: str, sizes: Sequence[Any]) -> Call:
    name, attributes, index_is_checked = json.loads(text)
    remaining = iter(sizes)
    filled = {
        key: map_numbers(lambda number: next(remaining) if number is None else number, value)
        for key, value in attributes.items()
    }
    return Call(name, filled, index_is_checked)


_decode_numbers = lru_cache(maxsize=_MOST_CALLS)(decode)


def _result_format(call: Call, tensors: Sequence[Tensor]) -> torch.memory_format:
    """A compiler must know the strides beforehand, so results have one of PyTorch's formats."""
    if call.name not in WINDOWED:
        return torch.contiguous_format
    return memory_format_of(tensors[-1 if "input_shape" in call.attributes else 0])


def _run(*arguments: Any) -> Any:
    *tensors, text, sizes = arguments
    call = _decode_numbers(text, tuple(sizes))
    results = as_tuple(operator_for(call)._call(tuple(tensors), None, None, None, now=True))
    order = _result_format(call, tensors)
    return one_or_all([result.contiguous(memory_format=order) for result in results])


def _run_without_data(*arguments: Any) -> Any:
    *tensors, text, sizes = arguments
    call = decode(text, sizes)
    specs = results_of(call, tensors)
    order, device = _result_format(call, tensors), tensors[0].device
    return one_or_all(
        [
            torch.empty(size, dtype=dtype, device=device, memory_format=order)
            for size, dtype in specs
        ]
    )


def _run_below_autograd(op: Any, keys: Any, rest: Sequence[Any], *tensors: Tensor) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return as_tuple(op.redispatch(keys & torch._C._after_autograd_keyset, *tensors, *rest))


def _operand_counts(name: str) -> tuple[int, int]:
    """Of a built-in operator's longest signature, as a seed is always an input here."""
    reference = next(each for each in registry.kernels(name) if each.name.endswith(".reference"))
    return max((len(each.inputs), len(each.outputs)) for each in reference.signatures)


class Library:
    """Is given the rules for derivatives and for batches, which call its operators in turn."""

    def __init__(self, differentiate: Callable[..., Any], batch: Callable[..., Any]) -> None:
        self._differentiate, self._batch = differentiate, batch
        self._library = torch.library.Library("pyops", "DEF")  # type: ignore[no-untyped-call]
        self._lock = threading.Lock()
        # Defined at once, so that a saved program that holds them can be loaded.
        self._built_in = {}
        for name in registry.operators():
            if lib.pyops_is_built_in(to_c(name)):
                counts = _operand_counts(name)
                self._built_in[name, counts[0]] = self._define(name, *counts)
        self._registered: dict[str, Any] = {}

    def dispatch(self, call: Call, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        op = self._built_in.get((call.name, len(tensors))) or self._op_for(call, tensors)
        return as_tuple(op(*tensors, *encode(call)))

    def _op_for(self, call: Call, tensors: Sequence[Tensor]) -> Any:
        counts = len(tensors), len(check_example(call, tensors).outputs)
        name = "registered_{}_{}_to_{}".format(re.sub(r"\W", "_", call.name), *counts)
        with self._lock:
            if name not in self._registered:
                self._registered[name] = self._define(name, *counts)
            return self._registered[name]

    def _define(self, name: str, input_count: int, result_count: int) -> Any:
        inputs = "".join(f"Tensor input{position}, " for position in range(input_count))
        results = ", ".join(["Tensor"] * result_count)
        qualified, library = f"pyops::{name}", self._library
        torch.library.define(
            qualified,
            f"({inputs}str call, SymInt[] sizes) -> ({results})",
            lib=library,
            tags=(torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout),
        )
        torch.library.impl(qualified, ("cpu", "cuda"), _run, lib=library)
        torch.library.register_fake(qualified, _run_without_data, lib=library)
        op = getattr(torch.ops.pyops, name).default
        # `register_autograd` has no forward mode, and doesn't work under `torch.func`.
        library.impl(name, partial(self._run_autograd, op), "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]
        torch.library.register_vmap(qualified, self._run_batch, lib=library)
        return op

    def _run_autograd(self, op: Any, keys: Any, *arguments: Any) -> Any:
        *tensors, text, sizes = arguments
        run = partial(_run_below_autograd, op, keys, (text, sizes))
        return one_or_all(self._differentiate(partial(decode, text, sizes), tensors, run))

    def _run_batch(self, info: Any, in_dims: Sequence[Any], *arguments: Any) -> Any:
        *tensors, text, sizes = arguments
        results, axes = self._batch(info.batch_size, in_dims[:-2], decode(text, sizes), tensors)
        return one_or_all(results), one_or_all(axes)
