#pragma once

#include <cuda_runtime.h>

#include "common/error.h"

namespace pyops::cuda {

inline void check(cudaError_t result, std::string_view action) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // clears it, unless it has ruined the context
  fail(result == cudaErrorMemoryAllocation ? PYOPS_ERROR_MEMORY : PYOPS_ERROR_DEVICE, action,
       " failed: ", cudaGetErrorString(result));
}

// A kernel that exists wherever any does.
const void* probe_kernel();

}  // namespace pyops::cuda
