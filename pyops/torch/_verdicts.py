"""Remembers which Operator took a layer's input, as deciding anew costs more than a small call.

Layers keep no state of their own, so a verdict is filed under the layer's class and arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from marshal import dumps
from operator import attrgetter
from typing import Any

from torch import Tensor, nn

from pyops._adapters.torch_modes import are_plain, in_plain_mode
from pyops._adapters.torch_shortcut import guard_for
from pyops._attributes import is_plain
from pyops._operator import Operator
from pyops._operator_cache import MARSHAL_VERSION

_MOST_VERDICTS = 512
_verdicts: dict[tuple[type, bytes, int], tuple[Callable[..., bool], Operator]] = {}


@cache
def _reader_of_arguments(kind: type) -> Callable[[nn.Module], Any]:
    original: Any = next(base for base in kind.__mro__ if base.__module__.startswith("torch."))
    return attrgetter(*original.__constants__)


def _key(layer: nn.Module, x: Tensor) -> tuple[type, bytes, int]:
    kind: type = type(layer)
    return kind, dumps(_reader_of_arguments(kind)(layer), MARSHAL_VERSION), x.numel()


def recall(layer: nn.Module, x: Tensor) -> Operator | None:
    try:
        matches, operator = _verdicts[_key(layer, x)]
    except (KeyError, ValueError):
        return None
    return operator if matches(x) else None


def remember(layer: nn.Module, x: Tensor, operator: Operator) -> None:
    kind: type = type(layer)
    if in_plain_mode() and are_plain((x,)) and is_plain(_reader_of_arguments(kind)(layer)):
        if len(_verdicts) >= _MOST_VERDICTS:
            _verdicts.clear()
        _verdicts[_key(layer, x)] = guard_for((x,)), operator
