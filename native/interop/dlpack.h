// What the Python package needs to exchange arrays with other libraries. No part of the C ABI.
#pragma once

#include "interop/python_abi.h"
#include "pyops.h"

extern "C" {

// DLPack 1's DLTensor.
struct pyops_dlpack_tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t dtype_code;
  uint8_t dtype_bits;
  uint16_t dtype_lanes;
  const int64_t* shape;
  const int64_t* strides;  // in elements
  uint64_t byte_offset;
};

// A new Python capsule that holds a reference to `owner` until its consumer is done, or until it
// is destroyed unused. Call it with the GIL. Gives NULL with a Python exception set if it fails.
//
// Deleter and destructor are native because a consumer may run them on any thread, with an
// exception in flight, or after Python has gone.
PYOPS_API PyObject* pyops_dlpack_capsule(const pyops_dlpack_tensor* tensor, int32_t versioned,
                                         uint64_t flags, PyObject* owner);

// The GPU that an address belongs to, or PYOPS_CPU for ordinary host memory.
PYOPS_API pyops_status pyops_dlpack_locate(const void* address, pyops_device* device);

// Later work on `waiter` starts after the work now queued on every stream of the GPU. Consumers
// don't say which streams they have used.
PYOPS_API pyops_status pyops_dlpack_wait_for_consumers(pyops_device device, void* waiter);
}
