// The bytes in which the blocks of a kernel note an index that lies outside its own window.
#pragma once

#include "cuda/launch.cuh"

namespace pyops::cuda {

// The whole block calls this.
__device__ inline bool any_flag(const uint8_t* flags, int64_t count) {
  unsigned seen = 0;
  const auto* chunks = reinterpret_cast<const uint4*>(flags);
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < count / 16; i += blockDim.x) {
    const uint4 chunk = chunks[i];
    seen |= chunk.x | chunk.y | chunk.z | chunk.w;
  }
  if (threadIdx.x < count % 16) seen |= flags[count - 1 - threadIdx.x];
  return __syncthreads_or(seen != 0) != 0;
}

}  // namespace pyops::cuda
