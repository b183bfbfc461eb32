// Lets a short kernel be scheduled while the one before it runs, from compute capability 9.0.
#pragma once

#include "cuda/launch.cuh"

namespace pyops::cuda {

__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// A kernel that starts early must call this before it touches global memory.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

}  // namespace pyops::cuda
