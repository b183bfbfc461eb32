#pragma once

namespace pyops::cuda {

// For `__launch_bounds__`: `blocks`, or as many as a multiprocessor of the target GPU holds. Asked
// for more, the compiler warns and drops the bound.
__host__ __device__ constexpr int blocks_that_fit(int threads, int blocks) {
#if __CUDA_ARCH__ == 750
  constexpr int kResidentThreads = 1024;
#elif (__CUDA_ARCH__ > 800 && __CUDA_ARCH__ < 900) || __CUDA_ARCH__ >= 1100
  constexpr int kResidentThreads = 1536;
#else
  constexpr int kResidentThreads = 2048;
#endif
  return threads * blocks <= kResidentThreads ? blocks : kResidentThreads / threads;
}

}  // namespace pyops::cuda
