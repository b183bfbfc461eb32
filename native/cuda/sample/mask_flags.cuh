// Turns the bytes of a mask into bits, sixteen at a time, and sums counts over lanes.
#pragma once

#include "cuda/launch.cuh"

namespace pyops::cuda {

inline constexpr int kFlagsPerLoad = sizeof(uint4);

// The mask is evicted first, which leaves its counts in the L2 cache.
__device__ __forceinline__ uint4 load_once(const uint4* chunk) {
#ifdef __CUDA_ARCH__
  return __ldcs(chunk);
#else
  return *chunk;
#endif
}

// The top bit of each byte that isn't zero.
__device__ __forceinline__ uint32_t nonzero_tops(uint32_t word) {
  return (((word & 0x7f7f7f7fU) + 0x7f7f7f7fU) | word) & 0x80808080U;
}

__device__ __forceinline__ uint32_t flags_of(const uint4& chunk) {
  // The product gathers the tops of two words in its last byte.
  const auto gather = [](uint32_t low, uint32_t high) {
    return (nonzero_tops(low) >> 4 | nonzero_tops(high)) * 0x00204081U;
  };
  return __byte_perm(gather(chunk.x, chunk.y), gather(chunk.z, chunk.w), 0x73) & 0xffffU;
}

// Gives `flags[i]` the sixteen elements from `first + i * step`; those past `size` are false.
// `first` and `step` are multiples of sixteen.
template <int kCount>
__device__ __forceinline__ void load_flags(const uint8_t* bytes, int64_t size, int64_t first,
                                           int step, uint32_t (&flags)[kCount]) {
  const int skew = static_cast<int>(reinterpret_cast<uintptr_t>(bytes) % kFlagsPerLoad);
  const auto* chunks = reinterpret_cast<const uint4*>(bytes + first - skew);
  const int stride = step / kFlagsPerLoad;
  if (skew == 0 && first + (kCount - 1) * step + kFlagsPerLoad <= size) {
    uint4 loaded[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) loaded[i] = load_once(chunks + i * stride);
#pragma unroll
    for (int i = 0; i < kCount; ++i) flags[i] = flags_of(loaded[i]);
    return;
  }
  // Sixteen elements straddle two chunks. Where either reaches outside, bytes are read one by one.
  const int reach = skew == 0 ? kFlagsPerLoad : 2 * kFlagsPerLoad - skew;
  uint32_t edges = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int64_t at = first + i * step;
    const bool whole = at >= skew && at + reach <= size;
    const uint4 low = whole ? load_once(chunks + i * stride) : uint4{};
    const uint4 high = whole && skew != 0 ? load_once(chunks + i * stride + 1) : uint4{};
    flags[i] = (flags_of(low) | flags_of(high) << kFlagsPerLoad) >> skew & 0xffffU;
    edges |= (!whole && at < size ? 1U : 0U) << i;
  }
  for (; edges != 0; edges &= edges - 1) {
    const int edge = __ffs(edges) - 1;
    const int64_t at = first + edge * step;
    const int present = static_cast<int>(lesser<int64_t>(size - at, kFlagsPerLoad));
    uint32_t found = 0;
#pragma unroll
    for (int bit = 0; bit < kFlagsPerLoad; ++bit) {
      found |= (bytes[at + lesser(bit, present - 1)] != 0 ? 1U : 0U) << bit;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i == edge) flags[i] = found & ((1U << present) - 1);
    }
  }
}

// The sum over this lane and those before it, within each `kWidth` lanes.
template <int kWidth, class T>
__device__ __forceinline__ T running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWidth; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (static_cast<int>(threadIdx.x % kWidth) >= distance) value += earlier;
  }
  return value;
}

}  // namespace pyops::cuda
