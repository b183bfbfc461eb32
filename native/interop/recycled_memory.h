// Large NumPy arrays in memory that an earlier one has freed. malloc maps such arrays afresh, and
// faulting their pages in takes as long as a kernel, or ten times that in a virtual machine.
#pragma once

#include "interop/python_abi.h"

namespace pyops {

// What `make()` gives, or NULL with a Python exception set. The arrays that it makes own their
// memory as usual. `numpy_api` is the capsule of NumPy's C API. Needs the GIL.
PyObject* with_recycled_memory(PyObject* numpy_api, PyObject* make);

}  // namespace pyops
