"""A call as a value, which the rules for gradients and batches turn into other calls."""

from __future__ import annotations

from dataclasses import dataclass
from marshal import dumps
from typing import Any

from pyops._abi import registry_version
from pyops._operator import Operator
from pyops._operator_cache import MARSHAL_VERSION
from pyops._plan import Plan

_MOST_OPERATORS = 512


@dataclass(slots=True, eq=False)
class Call:
    """An operator's name and normalised attributes. While PyTorch traces, sizes may be symbols."""

    name: str
    attributes: dict[str, Any]
    # Its index has been through the call that it derives from, which reported any bad one.
    index_is_checked: bool = False

    def _identity(self) -> tuple[Any, ...]:
        """Unlike the values, their bytes tell -0.0 from 0.0 and 1 from 1.0, and match NaN."""
        try:
            return self.name, dumps(self.attributes, MARSHAL_VERSION), self.index_is_checked
        except ValueError:  # a symbol
            return self.name, repr(self.attributes), self.index_is_checked

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def changed(self, name: str, /, *dropped: str, **attributes: Any) -> Call:
        attributes = {**self.attributes, **attributes}
        for key in dropped:
            attributes.pop(key, None)
        return Call(name, attributes, self.index_is_checked)

    def spatial_sizes(self, rank: int) -> tuple[Any, ...]:
        """The kernel, output or block size, with an entry for each spatial axis."""
        sizes = self.attributes[self._axis_attribute()]
        return sizes if isinstance(sizes, tuple) else (sizes,) * (rank - 2)

    def spatial_axes(self, rank: int) -> range:
        end = rank - 1 if self.attributes.get("channels_last") else rank
        return range(end - len(self.spatial_sizes(rank)), end)

    def with_spatial_sizes(self, rank: int) -> Call:
        """The same call, spelled so that it means the same axes at any rank."""
        return self.changed(self.name, **{self._axis_attribute(): self.spatial_sizes(rank)})

    def _axis_attribute(self) -> str:
        if "kernel_size" in self.attributes:
            return "kernel_size"
        return "output_size" if "output_size" in self.attributes else "block_size"


class _PureOperator(Operator):
    """For a framework that transforms a call, and takes its inputs to stay as they are."""

    def _plan(self, *arguments: Any) -> Plan:
        plan = super()._plan(*arguments)
        if plan._aliases:
            raise TypeError(
                f"{self.name}: it would write to its input, so it runs only eagerly, "
                "and not on JAX arrays or tensor subclasses"
            )
        return plan


class _SilentOperator(_PureOperator):
    """Records no bad index, as its thread may be a framework's, where nobody would look."""

    def _plan(self, *arguments: Any) -> Plan:
        plan = super()._plan(*arguments)
        plan._needs_status_word = False
        return plan


def call_of(operator: Operator) -> Call:
    return Call(operator.name, operator._attributes)


_operators: dict[tuple[Any, ...], Operator] = {}


def operator_for(call: Call, may_write_inputs: bool = False) -> Operator:
    key = (call._identity(), may_write_inputs, registry_version.value)
    if (operator := _operators.get(key)) is None:
        pure = _SilentOperator if call.index_is_checked else _PureOperator
        operator = (Operator if may_write_inputs else pure)(call.name, **call.attributes)
        if len(_operators) >= _MOST_OPERATORS:
            _operators.clear()
        _operators[key] = operator
    return operator
