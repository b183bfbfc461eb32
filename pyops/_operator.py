"""An operator with its attributes set: plans calls, caches the plans and runs them."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from ctypes import byref, c_char_p, c_void_p
from functools import partial
from operator import is_
from typing import Any

from pyops._abi import CPU, Request, check, lib, registry_version, to_c
from pyops._adapters import adapter_for, adapter_for_mixture, adapters_by_type
from pyops._adapters.base import Adapter, ForeignArrayError, Shortcut, as_tuple, one_or_all
from pyops._attributes import normalise, spelled, to_native
from pyops._forcing import forced
from pyops._gpu import stream_handle
from pyops._gpu_memory import Stream
from pyops._in_place import outputs_in_place
from pyops._plan import Plan, make_request
from pyops._seeds import SEEDED_OPERATORS, resolve_seed
from pyops._shapes import Inference, infer
from pyops._tracing import in_torch_compile, traced_operator
from pyops._visiting import gpu_to_visit, visit_gpu

_MOST_PLANS = 128
_NO_SHORTCUT: tuple[int, Any] = -1, None


class Operator:
    """`Operator("max_pool", kernel_size=2)(x)` is `max_pool(x, 2)`. Threads may share one."""

    __module__ = "pyops"
    # TorchDynamo may drop an object whose __init__ never ran.
    _handle = c_void_p()

    def __init__(self, name: str, /, **attributes: Any) -> None:
        self._handle = c_void_p()
        if not isinstance(name, str):
            raise TypeError(f"Operator: name={name!r} must be a string")
        self.name = name
        self._seed = attributes.pop("seed", None) if name in SEEDED_OPERATORS else None
        self._attributes = normalise(name, attributes)
        self._plans: dict[tuple[Any, ...], Plan] = {}
        # By the arrays' fingerprint, with the version of the registry that each is for.
        self._shortcuts: dict[Hashable, tuple[int, Shortcut]] = {}
        native = to_native(self._attributes)
        check(lib.pyops_operator_create(to_c(name), native, len(native), byref(self._handle)))

    def __call__(
        self, *arrays: Any, device: str | None = None, out: Any = None, stream: Any = None
    ) -> Any:
        """The result, or a tuple if there are several."""
        self._require_arrays(arrays)
        operator = traced_operator(self.name, self._attributes) if in_torch_compile() else self
        # A seed array may also come as the last input.
        if len(arrays) == SEEDED_OPERATORS.get(self.name):
            return operator._draw(arrays, self._seed, device, out, stream)
        return operator._call(arrays, device, out, stream)

    def plan(self, *arrays: Any, device: str | None = None, out: Any = None) -> Plan:
        """What the call with these arguments would do, without running it."""
        adapter, request = self._request_for(arrays, device, out)
        return self._plan(adapter, request)

    def explain(self, *arrays: Any, device: str | None = None, out: Any = None) -> str:
        """One line per kernel: chosen, or why not."""
        request = self._request_for(arrays, device, out)[1]
        text = c_char_p()
        check(lib.pyops_explain(self._handle, byref(request), byref(text)))
        return (text.value or b"").decode(errors="replace")

    def _plan(self, adapter: Adapter, request: Request) -> Plan:
        plan = Plan(self._handle, request, adapter.dtype_named)
        # No one can be listening until logging is imported, and importing it is slow.
        if logging := sys.modules.get("logging"):
            logger = logging.getLogger("pyops")
            if logger.isEnabledFor(logging.DEBUG):
                reasons = lib.pyops_plan_reasons(plan._handle).decode(errors="replace")
                logger.debug("%r\n%s", self, reasons.rstrip())
        return plan

    def _infer(self, specs: Sequence[tuple[Sequence[int], str]]) -> Inference:
        """The results for inputs of these shapes and dtype names. Touches no device."""
        return infer(self.name, self._handle, specs)

    def _draw(
        self, arrays: tuple[Any, ...], seed: Any, device: str | None, out: Any, stream: Any
    ) -> Any:
        seed = resolve_seed(self.name, seed, arrays[0], stream)
        if type(seed) is int:
            return self._call(arrays, device, out, stream, seed)
        return self._call((*arrays, seed), device, out, stream)

    def _call(
        self,
        arrays: tuple[Any, ...],
        device: str | None,
        out: Any,
        stream: Any,
        seed: int = 0,
        now: bool = False,
    ) -> Any:
        """`now` is for an adapter that took the call over, and has come to running it."""
        adapter = adapters_by_type.get(type(arrays[0])) or adapter_for(self.name, arrays[0])
        mark = None
        if device is out is stream is None and not forced.by_operator:
            mark = adapter.fingerprint(arrays)
        try:
            version, shortcut = self._shortcuts.get(mark, _NO_SHORTCUT)
            if version == registry_version.value and (result := shortcut(arrays, seed)) is not None:
                return result
            return self._call_in_full(adapter, arrays, device, out, stream, seed, now, mark)
        except MemoryError as error:
            # An allocator knows nothing of the operator.
            reason = str(error).removeprefix(f"{self.name}: ")
            raise MemoryError(f"{self.name}: {reason}") from error

    def _call_in_full(
        self,
        adapter: Adapter,
        arrays: tuple[Any, ...],
        device: str | None,
        out: Any,
        stream: Any,
        seed: int,
        now: bool,
        mark: Hashable,
    ) -> Any:
        """Leaves a shortcut under `mark`, unless that is None."""
        name, version = self.name, registry_version.value
        result = None if now else adapter.take_over(self, arrays, device, out, stream, seed)
        if result is not None:
            if mark is not None:
                self._keep(mark, version, adapter.shortcut_for_taking_over(self, arrays))
            return result
        outputs = None if out is None else self._outputs(adapter, out)
        everything = arrays if outputs is None else arrays + outputs
        try:
            operands, facts, addresses = adapter.inspect(name, everything)
        except ForeignArrayError:
            relay = adapter_for_mixture(name, everything)
            return relay.take_over(self, arrays, device, out, stream, seed)
        inputs = operands if outputs is None else operands[: len(arrays)]
        gpu = CPU if device is None else gpu_to_visit(name, adapter, inputs[0], device)
        key = (version, forced.by_operator.get(name), adapter, gpu, len(arrays), *facts)
        plan = self._plans.get(key) or self._new_plan(key, adapter, operands, len(arrays), gpu)
        if stream is not None:
            stream = self._stream(plan, stream)
        if plan._aliases:
            outputs = outputs_in_place(name, adapter, plan, arrays, outputs, stream)
            addresses = adapter.inspect(name, (*inputs, *outputs))[2]
        if gpu != CPU:
            return one_or_all(visit_gpu(self, plan, inputs, outputs, stream, seed))
        results = adapter.run(plan, inputs, outputs, addresses, stream, seed)
        if mark is not None and outputs is None and all(map(is_, inputs, arrays)):
            self._keep(mark, version, adapter.shortcut(plan, arrays))
        return one_or_all(results)

    def _keep(self, mark: Hashable, version: int, shortcut: Shortcut | None) -> None:
        if len(self._shortcuts) >= _MOST_PLANS:
            self._shortcuts.clear()
        if shortcut is not None:
            self._shortcuts[mark] = version, shortcut

    def _require_arrays(self, arrays: Sequence[Any]) -> None:
        if not arrays:
            raise TypeError(f"{self.name}: got no array")

    def _outputs(self, adapter: Adapter, out: Any) -> tuple[Any, ...]:
        outputs = as_tuple(out)
        if not outputs:
            raise ValueError(f"{self.name}: out=() must hold an array for each result")
        for array in outputs:
            if adapter_for(self.name, array) is adapter:
                adapter.check_writable(self.name, array)
        return outputs

    def _stream(self, plan: Plan, stream: Any) -> Stream:
        if plan._device == CPU:
            raise ValueError(f"{self.name}: stream={stream!r} was given for a call on the CPU")
        return Stream(spelled(self.name, "stream", stream, stream_handle), stream)

    def _request(
        self, adapter: Adapter, operands: Sequence[Any], input_count: int, gpu: int
    ) -> Request:
        layouts = [adapter.layout(self.name, array) for array in operands]
        request = make_request(self.name, layouts, input_count, forced.by_operator.get(self.name))
        if gpu != CPU:
            request.device = gpu
        return request

    def _request_for(self, arrays: Sequence[Any], device: Any, out: Any) -> tuple[Adapter, Request]:
        self._require_arrays(arrays)
        adapter = adapter_for(self.name, arrays[0])
        everything = (*arrays, *(() if out is None else self._outputs(adapter, out)))
        try:
            operands = adapter.inspect(self.name, everything)[0]
        except ForeignArrayError:
            adapter, operands = adapter_for_mixture(self.name, everything), everything
        gpu = CPU if device is None else gpu_to_visit(self.name, adapter, operands[0], device)
        return adapter, self._request(adapter, operands, len(arrays), gpu)

    def _new_plan(
        self,
        key: tuple[Any, ...],
        adapter: Adapter,
        operands: Sequence[Any],
        input_count: int,
        gpu: int,
    ) -> Plan:
        request = self._request(adapter, operands, input_count, gpu)
        plan = self._plan(adapter, request)
        plan._allocators = [adapter.allocator(output, request.device) for output in plan.outputs]
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan

    def _given_attributes(self) -> dict[str, Any]:
        return self._attributes if self._seed is None else {**self._attributes, "seed": self._seed}

    # The default argument outlives this module's globals at exit.
    def __del__(self, destroy: Any = lib.pyops_operator_destroy) -> None:
        destroy(self._handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Operator, self.name, **self._given_attributes()), ()

    def __repr__(self) -> str:
        attributes = "".join(
            f", {name}={value!r}" for name, value in self._given_attributes().items()
        )
        return f"Operator({self.name!r}{attributes})"
