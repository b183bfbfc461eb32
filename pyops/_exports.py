"""Lends a DeviceArray to another library, through DLPack or the CUDA array interface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyops import _dlpack
from pyops._abi import check, lib
from pyops._attributes import spelled
from pyops._builtins import address_of
from pyops._gpu import LEGACY_STREAM, stream_handle
from pyops._strides import c_strides

if TYPE_CHECKING:
    from pyops._device_array import DeviceArray


def as_interface(array: DeviceArray) -> dict[str, Any]:
    if array._dtype.kind == "V":
        # Consumers then look for DLPack instead.
        raise AttributeError(f"__cuda_array_interface__ has no name for {array._dtype}")
    is_c_order = array._strides == c_strides(array._shape, array._dtype.itemsize)
    return {
        "version": 3,
        "shape": array._shape,
        "strides": None if is_c_order else array._strides,
        "typestr": array._dtype.str,
        "data": (array._ptr if array.size else 0, False),
        "stream": array._memory.lend() or LEGACY_STREAM,
    }


def _consumer_stream(stream: Any) -> int | None:
    if stream == 0:
        raise ValueError("is ambiguous in DLPack; write 1 for the legacy default stream")
    return None if stream == _dlpack.NO_STREAM else stream_handle(stream or LEGACY_STREAM)


def as_capsule(
    array: DeviceArray,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    home, host = array.__dlpack_device__(), (_dlpack.HOST, 0)
    wanted = home if dl_device is None else tuple(dl_device)
    if wanted == host and copy is not False:
        moved = array.numpy()
        return _dlpack.make_capsule(moved, address_of(moved), host, max_version, is_copy=True)
    if wanted != home:
        raise BufferError(
            f"DeviceArray.__dlpack__: dl_device={dl_device} with copy={copy}, but the array is "
            f"on {home} and can only be copied to the CPU"
        )
    consumer = spelled("DeviceArray.__dlpack__", "stream", stream, _consumer_stream)
    lent = array._copy() if copy else array
    capsule = _dlpack.make_capsule(lent, lent._ptr, home, max_version, bool(copy))
    if consumer not in (None, producer := lent._memory.lend()):
        check(lib.pyops_gpu_stream_wait(home[1], consumer, producer))
    return capsule
