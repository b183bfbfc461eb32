"""Arrays of any other library: a call runs on views of them, and gives results of their kind."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyops import _dlpack
from pyops._adapters import adapter_for
from pyops._adapters.base import Inspection, RelayAdapter, as_tuple
from pyops._attributes import spelled
from pyops._builtins import address_of
from pyops._device_array import DeviceArray
from pyops._gpu import stream_handle
from pyops._gpu_memory import Stream
from pyops._loans import Loan, by_dlpack, by_interface, default_stream, give_back
from pyops._plan import Layout

if TYPE_CHECKING:
    from pyops._operator import Operator


class _HostResult(NamedTuple):
    """NumPy's own __dlpack__ refuses bfloat16."""

    array: Any

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.HOST, 0

    def __dlpack__(self, *, max_version: Sequence[int] | None = None, **_: Any) -> Any:
        address = address_of(self.array)
        return _dlpack.make_capsule(self.array, address, self.__dlpack_device__(), max_version)


def _importer(array: Any) -> Callable[[Any], Any] | None:
    """How this array's library takes in another's, if that can be known."""
    if hasattr(array, "__array_namespace__"):
        libraries = [array.__array_namespace__()]
    else:
        names = [kind.__module__.partition(".")[0] for kind in type(array).__mro__]
        if "numba" in names:
            as_cuda_array: Callable[[Any], Any] = sys.modules["numba.cuda"].as_cuda_array
            return as_cuda_array
        libraries = [sys.modules.get(name) for name in names if name != "__main__"]
    return next((each.from_dlpack for each in libraries if hasattr(each, "from_dlpack")), None)


class ExchangeAdapter(RelayAdapter):
    kind = "DLPack or CUDA array"

    def take_over(
        self,
        operator: Operator,
        arrays: Sequence[Any],
        device: Any,
        out: Any,
        stream: Any,
        seed: int,
    ) -> Any:
        name = operator.name
        outputs = () if out is None else as_tuple(out)
        given = {id(array): array for array in (*arrays, *outputs)}
        early = {
            key: by_interface(name, array) if adapter_for(name, array) is self else Loan(array)
            for key, array in given.items()
        }
        if stream is None:
            chosen = default_stream(early.values())
            stream = chosen if chosen.handle else None
        else:
            chosen = Stream(spelled(name, "stream", stream, stream_handle), stream)
        loans = {key: loan or by_dlpack(name, given[key], chosen) for key, loan in early.items()}
        if not all(loans[id(array)].writable for array in outputs):
            raise ValueError(f"{name}: out is read-only or a copy; it must be writable")
        views = tuple(loans[id(array)].view for array in arrays)
        out = None if out is None else tuple(loans[id(array)].view for array in outputs)
        found = operator._call(views, device, out, stream, seed)
        give_back(loans.values(), chosen)

        originals = {id(loan.view): given[key] for key, loan in loans.items()}
        take_in = _importer(arrays[0]) if views[0] is not arrays[0] else None

        def returned(result: Any) -> Any:
            if id(result) in originals or take_in is None:
                return originals.get(id(result), result)
            return take_in(result if isinstance(result, DeviceArray) else _HostResult(result))

        return tuple(map(returned, found)) if isinstance(found, tuple) else returned(found)

    def inspect(self, function: str, arrays: Sequence[Any]) -> Inspection:
        return arrays, [], []

    def layout(self, function: str, array: Any) -> Layout:
        if adapter_for(function, array) is self:
            loan = by_interface(function, array) or by_dlpack(function, array, None)
            array = loan.view
        adapter = adapter_for(function, array)
        return adapter.layout(function, adapter.inspect(function, (array,))[0][0])

    def device_and_stream(self, array: Any) -> tuple[int, int]:
        loan = by_interface(self.kind, array)
        return self.layout(self.kind, array).device, default_stream([loan]).handle
