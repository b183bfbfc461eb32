"""What pyops needs to know about an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pyops._abi import CPU
from pyops._host_array import numpy_dtype
from pyops._plan import Layout, Output, Plan

if TYPE_CHECKING:
    from pyops._operator import Operator

# The arrays as they will be read, values that determine their layouts, and their addresses.
Inspection = tuple[Sequence[Any], list[Any], list[int]]
# From a call's arrays and seed to its result, or to None if they aren't like those it was made for.
Shortcut = Callable[[Any, int], Any]


def one_or_all(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


class ForeignArrayError(Exception):
    """An adapter was shown an array of another library."""


class Adapter(ABC):
    """A call tries a shortcut, then `take_over`, and then `inspect`, a plan and `run`."""

    kind: str  # for messages

    def take_over(
        self,
        operator: Operator,
        arrays: tuple[Any, ...],
        device: Any,
        out: Any,
        stream: Any,
        seed: int,
    ) -> Any:
        """For a library that traces, differentiates or defers calls. None runs the call now."""
        return None

    def fingerprint(self, arrays: tuple[Any, ...]) -> Hashable:
        """Finds the shortcut that may suit these arrays. None where there can be none."""
        return None

    def shortcut(self, plan: Plan, like: Sequence[Any]) -> Shortcut | None:
        """A quicker way to repeat a call that had no keyword, and has just run on these arrays."""
        return None

    def shortcut_for_taking_over(self, operator: Operator, like: Sequence[Any]) -> Shortcut | None:
        """The same, for a call that `take_over` has just done."""
        return None

    @abstractmethod
    def inspect(self, function: str, arrays: Sequence[Any]) -> Inspection:
        """Raises ForeignArrayError unless all are this library's."""

    @abstractmethod
    def check_writable(self, function: str, array: Any) -> None:
        """Raises unless results can be written straight into the array."""

    @abstractmethod
    def layout(self, function: str, array: Any) -> Layout:
        """Of an array that `inspect` gave."""

    @abstractmethod
    def dtype_named(self, name: str) -> Any: ...

    @abstractmethod
    def allocator(self, output: Output, device: int) -> Callable[..., Any]:
        """What `run` calls to make this result."""

    def allocate(self, plan: Plan, position: int, stream: Any) -> Any:
        """One new result, to go beside those that a kernel writes in place."""
        return plan._allocators[position]()

    def device_and_stream(self, array: Any) -> tuple[int, int]:
        """Where a call on this array runs by default."""
        return CPU, 0

    def draw_seed(self, array: Any, generator: Any, stream: int | None) -> Any:
        """A fresh seed array beside this one, if the generator (or None) is this library's."""
        return None

    @abstractmethod
    def run(
        self,
        plan: Plan,
        inputs: Sequence[Any],
        out: Sequence[Any] | None,
        addresses: list[int],
        stream: Any,
        seed: int,
    ) -> Sequence[Any]:
        """Gives `out`, or new results. `addresses` covers the inputs and `out`."""


class RelayAdapter(Adapter):
    """Takes over every call, and has other adapters' arrays do the work."""

    def check_writable(self, function: str, array: Any) -> None:
        """The adapter that does the work checks."""

    def dtype_named(self, name: str) -> Any:
        return numpy_dtype(name)

    def allocator(self, output: Output, device: int) -> NoReturn:
        raise NotImplementedError

    def run(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError
