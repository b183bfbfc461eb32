// The one way that kernels are launched.
#pragma once

#include "common/portable.h"
#include "cuda/check.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

inline constexpr unsigned kAllLanes = 0xffffffffU;

struct Grid {
  int64_t blocks;  // below 2^31
  int threads;
  int shared_bytes = 0;
  bool starts_early = false;  // see dependent_launch.cuh
};

// For kernels that stride over `items` by the size of their grid.
inline Grid strided_grid(int64_t items, int threads) {
  return {lesser<int64_t>(ceil_div<int64_t>(items, threads), 1 << 20), threads};
}

// Lets the kernel have this much dynamic shared memory on this GPU.
template <class... Parameters>
void allow_shared_bytes(void (*kernel)(Parameters...), int bytes, pyops_device device) {
  constexpr int kAlwaysAllowed = 48 << 10;
  if (bytes <= kAlwaysAllowed) return;
  const DeviceScope scope(device);
  const auto* function = reinterpret_cast<const void*>(kernel);
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, function), "loading a kernel");
  // The limit belongs to the kernel, which other plans share, so it is never set lower. Static
  // shared memory counts against the GPU's.
  const int most =
      limits_of(device).shared_bytes_per_block - static_cast<int>(code.sharedSizeBytes);
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
        "reserving shared memory");
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, void* stream,
            const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  // Too large a grid must fail, and not wrap round to a small one.
  config.gridDim = dim3(static_cast<unsigned>(lesser<int64_t>(grid.blocks, UINT32_MAX)));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  config.attrs = &early;
  config.numAttrs = grid.starts_early ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

// The block's dynamic shared memory.
extern __shared__ uint4 dynamic_shared[];

template <class T>
__device__ __forceinline__ T* shared_at(int byte_offset) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(dynamic_shared) + byte_offset);
}

// Hides where a value came from. The compiler would otherwise save a register by repeating a
// thread's whole set-up inside its loops.
template <class T>
__device__ __forceinline__ T settled(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
  return value;
}

template <class T>
__device__ __forceinline__ T* settled_global(T* address) {
  address = settled(address);
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

__device__ __forceinline__ int64_t global_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int64_t global_threads() { return int64_t{gridDim.x} * blockDim.x; }

}  // namespace pyops::cuda
