// Vector loads and stores, prefetches, and asynchronous copies into shared memory.
#pragma once

#include <type_traits>

#include "cuda/chunks.h"
#include "cuda/launch.cuh"

namespace pyops::cuda {

// N values that move as one, or as whole chunks.
template <class T, int N>
struct alignas(lesser<size_t>(sizeof(T) * N, kChunkBytes)) Pack {
  T at[N];
};

// The unsigned words in which a pack moves. Packs of narrow types would be split up otherwise.
template <int kBytes>
using PackBits = std::conditional_t<
    (kBytes < 4), std::conditional_t<kBytes == 1, uint8_t, uint16_t>,
    std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 8, uint2, uint4>>>;

// Unless `kAligned`, the address need only suit one element.
template <class T, int N, bool kAligned = true>
__device__ __forceinline__ Pack<T, N> load_pack(const void* address) {
  using Bits = PackBits<kAligned ? alignof(Pack<T, N>) : sizeof(T)>;
  Pack<T, N> pack;
#pragma unroll
  for (size_t i = 0; i < sizeof pack / sizeof(Bits); ++i) {
    const Bits bits = static_cast<const Bits*>(address)[i];
    memcpy(reinterpret_cast<char*>(&pack) + i * sizeof bits, &bits, sizeof bits);
  }
  return pack;
}

// Zeros unless it exists.
template <class T, int N>
__device__ __forceinline__ Pack<T, N> load_pack_if(bool exists, const void* address) {
  constexpr int kBytes = sizeof(T) * N;
  using Words = Pack<PackBits<lesser(kBytes, 4)>, ceil_div(kBytes, 4)>;
  Words words{};
  if (exists) words = load_pack<PackBits<lesser(kBytes, 4)>, ceil_div(kBytes, 4)>(address);
  return load_pack<T, N>(&words);
}

template <class T, int N, bool kAligned = true>
__device__ __forceinline__ void store_pack(void* address, const Pack<T, N>& pack) {
  using Bits = PackBits<kAligned ? alignof(Pack<T, N>) : sizeof(T)>;
#pragma unroll
  for (size_t i = 0; i < sizeof pack / sizeof(Bits); ++i) {
    Bits bits;
    memcpy(&bits, reinterpret_cast<const char*>(&pack) + i * sizeof bits, sizeof bits);
    static_cast<Bits*>(address)[i] = bits;
  }
}

template <class T>
inline constexpr int kPerChunk = kChunkBytes / sizeof(T);

// How many elements past a multiple of `chunk` elements this address is.
template <class T>
__device__ __forceinline__ int misalignment(const T* address, int chunk) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(address) / sizeof(T)) & (chunk - 1);
}

__device__ __forceinline__ void prefetch([[maybe_unused]] const void* global) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}

// The block asks for `count` elements, a cache line a thread.
template <class T>
__device__ __forceinline__ void prefetch_together(const T* first, int count) {
  constexpr int kPerLine = kLineBytes / sizeof(T);
#pragma unroll 1
  for (int i = threadIdx.x * kPerLine; i < count; i += blockDim.x * kPerLine) prefetch(first + i);
}

__device__ __forceinline__ void start_chunk_copy(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
#else
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
#endif
}

// This thread's own. Others see them after a barrier.
__device__ __forceinline__ void finish_chunk_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace pyops::cuda
