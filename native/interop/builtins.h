// The calls that Python makes for every array, as built-in functions: through ctypes, converting
// the arguments would take longer than a small kernel. No part of the C ABI.
#pragma once

#include "interop/python_abi.h"
#include "pyops.h"

// A new function, or NULL with a Python exception set. Call it with the GIL. `bound` is the class
// ndarray for the functions named numpy_*, and NumPy's C API for `recycled`; the others call it
// with the status of a failure. pyops/_builtins.py has their names and signatures.
extern "C" PYOPS_API PyObject* pyops_python_builtin(const char* name, PyObject* bound);
