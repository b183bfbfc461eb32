"""A block of GPU memory, and the order of the streams that use it."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from pyops._abi import check, lib
from pyops._builtins import gpu_allocate, gpu_copy, gpu_free
from pyops._gpu import PER_THREAD_STREAM, devices_in_use, is_capturing


class Stream(NamedTuple):
    handle: int
    owner: Any = None  # keeps the handle alive

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


DEFAULT_STREAM = Stream(0)

# By id(memory) and handle. Held here and not by the memory, because the garbage collector would
# otherwise be free to destroy a stream before the memory that is released on it.
_stream_owners: dict[int, dict[int, Any]] = {}


class GpuMemory:
    """Reads wait for the last write, and writes for every use. Owns nothing."""

    __slots__ = ("_is_lent", "_readers", "_writer", "address", "device", "size")

    def __init__(self, device: int, address: int, size: int, stream: Stream) -> None:
        self.device = device
        self.address = address
        self.size = size
        self._readers: set[int] = set()
        self._is_lent = False
        self._writer = stream.handle and self._remember(stream)

    def _remember(self, stream: Stream) -> int:
        """A handle that stays valid, in any thread, and follows this stream's work."""
        handle = stream.handle
        # That one means another stream in each thread, and the legacy stream follows them all.
        if handle == PER_THREAD_STREAM and not is_capturing(self.device, handle):
            return DEFAULT_STREAM.handle
        if not isinstance(stream.owner, int | None):
            _stream_owners.setdefault(id(self), {}).setdefault(handle, stream.owner)
        return handle

    def _order_after_every_use(self, handle: int) -> None:
        for other in (self._writer, *self._readers):
            if other != handle:
                check(lib.pyops_gpu_stream_wait(self.device, handle, other))
        self._readers.clear()

    def before_reading(self, stream: Stream) -> None:
        if stream.handle != self._writer:
            check(lib.pyops_gpu_stream_wait(self.device, stream.handle, self._writer))
            self._readers.add(self._remember(stream))

    def before_writing(self, stream: Stream) -> None:
        self._order_after_every_use(stream.handle)
        self._writer = self._remember(stream)
        # A stream that another library was told of must last as long as the memory.
        if not self._is_lent and (owners := _stream_owners.get(id(self))):
            for handle in owners.keys() - {self._writer}:
                del owners[handle]

    def copy(self, destination: int, source: int, size: int) -> None:
        """Waits for the last write, and for the copy."""
        gpu_copy(self.device, destination, source, size, self._writer)

    def lend(self) -> int:
        """Before another library gets the address. Gives a stream that follows every use so far."""
        self._order_after_every_use(self._writer)
        self._is_lent = True
        return self._writer

    # The default arguments here and below outlive this module's globals at exit.
    def __del__(self, owners: dict[int, Any] = _stream_owners) -> None:
        owners.pop(id(self), None)


class Allocation(GpuMemory):
    """Memory from pyops's pool. Its release waits for every use."""

    __slots__ = ()

    def __init__(self, device: int, size: int, stream: Stream) -> None:
        GpuMemory.__init__(self, device, 0, size, stream)
        if size >= 2**63:
            raise MemoryError(f"no GPU has {size} bytes")
        self.address = gpu_allocate(device, size, stream.handle)
        devices_in_use.add(device)

    # Failures are ignored: after a fork or a fatal CUDA error there is nothing left to free. At
    # exit the streams may be gone already.
    def __del__(
        self, owners: dict[int, Any] = _stream_owners, is_exiting: Any = sys.is_finalizing
    ) -> None:
        if self.address and not is_exiting():
            for reader in self._readers:
                lib.pyops_gpu_stream_wait(self.device, self._writer, reader)
            if self._is_lent:
                lib.pyops_dlpack_wait_for_consumers(self.device, self._writer)
            gpu_free(self.device, self.address, self._writer)
        owners.pop(id(self), None)
