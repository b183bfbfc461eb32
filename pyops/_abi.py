"""The ctypes binding of pyops.h."""

from __future__ import annotations

import ctypes
import os
import threading
from ctypes import POINTER, c_char, c_char_p, c_double, c_int32, c_int64, c_uint64, c_void_p

from pyops._errors import DeviceError, UnsupportedError

ABI_VERSION = 1
MAX_RANK = 8
MAX_SPATIAL_AXES = 3
MAX_OPERANDS = 16
CPU = -1
ATTRIBUTE_INT, ATTRIBUTE_INTS, ATTRIBUTE_PAIRS, ATTRIBUTE_TEXT, ATTRIBUTE_FLOAT = range(5)

# In the order of pyops_dtype.
DTYPE_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)

EXCEPTIONS: dict[int, type[Exception]] = {
    1: TypeError,
    2: ValueError,
    3: IndexError,
    4: MemoryError,
    5: DeviceError,
    6: UnsupportedError,
    7: RuntimeError,
    8: OverflowError,
}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
        ("unaligned", c_int64),
    )


class Attribute(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int32),
        ("count", c_int32),
        ("ints", POINTER(c_int64)),
        ("text", c_char_p),
        ("real", c_double),
    )


class Geometry(ctypes.Structure):
    _fields_ = (
        ("first_axis", c_int32),
        ("axis_count", c_int32),
        ("windows", c_int64 * 5 * MAX_SPATIAL_AXES),
    )


class Inference(ctypes.Structure):
    _fields_ = (
        ("output_count", c_int32),
        ("geometry", Geometry),
        ("outputs", Tensor * MAX_OPERANDS),
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("inputs", POINTER(Tensor)),
        ("input_count", c_int32),
        ("output_count", c_int32),
        ("outputs", POINTER(Tensor)),
        ("kernel", c_char_p),
        ("device", c_int32),
    )


class PlanInfo(ctypes.Structure):
    _fields_ = (
        ("kernel", c_char_p),
        ("outputs", POINTER(Tensor)),
        ("workspace_bytes", c_int64),
        ("output_count", c_int32),
        ("uses_status_word", c_int32),
        ("aliases", POINTER(c_int32)),
    )


class GpuInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char * 256),
        ("memory_bytes", c_int64),
        ("compute_capability", c_int32),
    )


_PROTOTYPES: dict[str, tuple[type | None, tuple[type, ...]]] = {
    "pyops_last_error": (c_char_p, ()),
    "pyops_version": (c_char_p, ()),
    "pyops_operator_create": (c_int32, (c_char_p, c_void_p, c_int32, c_void_p)),
    "pyops_operator_destroy": (None, (c_void_p,)),
    "pyops_infer": (c_int32, (c_void_p, c_void_p, c_int32, c_void_p)),
    "pyops_plan_create": (c_int32, (c_void_p, c_void_p, c_void_p)),
    "pyops_plan_describe": (c_int32, (c_void_p, c_void_p)),
    "pyops_plan_destroy": (None, (c_void_p,)),
    "pyops_plan_reasons": (c_char_p, (c_void_p,)),
    "pyops_explain": (c_int32, (c_void_p, c_void_p, c_void_p)),
    "pyops_status_word_check": (c_int32, (c_void_p,)),
    "pyops_list_operators": (c_int32, (c_void_p, c_int32, c_void_p)),
    "pyops_list_kernels": (c_int32, (c_char_p, c_void_p, c_int32, c_void_p)),
    "pyops_is_registered": (c_int32, (c_char_p,)),
    "pyops_is_built_in": (c_int32, (c_char_p,)),
    "pyops_supports": (c_int32, (c_char_p, c_void_p, c_int32, c_int32, c_void_p)),
    "pyops_registry_version": (c_void_p, ()),
    "pyops_register": (c_int32, (c_void_p,)),
    "pyops_unregister": (c_int32, (c_char_p,)),
    "pyops_load_plugin": (c_int32, (c_char_p,)),
    "pyops_simd_level": (c_char_p, ()),
    "pyops_set_num_threads": (c_int32, (c_int64,)),
    "pyops_get_num_threads": (c_int32, ()),
    "pyops_gpu_count": (c_int32, (c_void_p,)),
    "pyops_gpu_describe": (c_int32, (c_int32, c_void_p)),
    "pyops_gpu_stream_wait": (c_int32, (c_int32, c_void_p, c_void_p)),
    "pyops_gpu_is_capturing": (c_int32, (c_int32, c_void_p, c_void_p)),
    "pyops_gpu_synchronize": (c_int32, (c_int32,)),
    "pyops_dlpack_locate": (c_int32, (c_void_p, c_void_p)),
    "pyops_dlpack_wait_for_consumers": (c_int32, (c_int32, c_void_p)),
    "pyops_status_words_create": (c_int32, (c_int32, c_int32, c_void_p)),
}


def _library_path() -> str:
    if chosen := os.environ.get("PYOPS_LIBRARY"):
        return chosen
    beside = os.path.join(os.path.dirname(__file__), "lib", "libpyops.so")
    if os.path.exists(beside):
        return beside
    # This is a checkout, which shadows or backs the installed package.
    from importlib.metadata import distribution

    return str(distribution("pyops").locate_file("pyops/lib/libpyops.so"))


def _load() -> ctypes.CDLL:
    remedy = "Build it with `pip install .` or `scripts/build` in the checkout."
    try:
        library = ctypes.CDLL(_library_path())
    except (OSError, ImportError) as error:
        raise ImportError(f"pyops can't load its native library ({error}). {remedy}") from error
    if (found := library.pyops_abi_version()) != ABI_VERSION:
        raise ImportError(f"{library._name} has ABI {found}, not {ABI_VERSION}. {remedy}")
    for name, (result, arguments) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


lib = _load()
registry_version = c_uint64.from_address(lib.pyops_registry_version())

# What a Python callback last raised on this thread: `.error`, and the `.message` it left for C.
callback_failure = threading.local()


def to_c(text: str) -> bytes:
    """A name or a word, which a NUL must not cut short."""
    return text.encode(errors="backslashreplace").replace(b"\0", b"\\x00")


def check(status: int) -> None:
    """Raises the exception that a pyops_status stands for."""
    if status:
        message = lib.pyops_last_error()
        failure = vars(callback_failure)
        # A failure may be left over from a call that C made.
        if failure and message.endswith(failure.pop("message")):
            raise failure.pop("error")
        failure.clear()
        raise EXCEPTIONS[status](message.decode(errors="replace"))
