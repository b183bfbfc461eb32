// Memory by whole addresses, as numbers. The compiler would add an offset to its shared base at
// each use. They never become pointers: nvcc 13.0 may not finish tracing those through a march.
#pragma once

#include "cuda/chunks.cuh"

namespace pyops::cuda::stacks {

// Of this byte of the block's dynamic shared memory.
__device__ __forceinline__ uint32_t shared_address(int offset) {
#ifdef __CUDA_ARCH__
  offset += __cvta_generic_to_shared(dynamic_shared);
#endif
  return offset;
}

// Items have 4, 8 or 16 bytes.
template <class Item>
__device__ __forceinline__ Item read_shared(uint32_t address) {
#ifdef __CUDA_ARCH__
  uint4 words;
  if constexpr (sizeof(Item) == 4) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words.x) : "r"(address));
  } else if constexpr (sizeof(Item) == 8) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(words.x), "=r"(words.y) : "r"(address));
  } else {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(address));
  }
  return load_pack<Item, 1>(&words).at[0];
#else
  return load_pack<Item, 1>(shared_at<Item>(address)).at[0];
#endif
}

template <class Item>
__device__ __forceinline__ void write_shared(uint32_t address, const Item& item) {
#ifdef __CUDA_ARCH__
  const auto words = load_pack<uint32_t, sizeof item / 4>(&item);
  if constexpr (sizeof item == 4) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(words.at[0]));
  } else if constexpr (sizeof item == 8) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(words.at[0]),
                 "r"(words.at[1]));
  } else {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words.at[0]),
                 "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]));
  }
#else
  store_pack(shared_at<Item>(address), Pack<Item, 1>{item});
#endif
}

// An item of fewer than four bytes is the low ones of a word. The load itself widens it, so that
// nothing waits.
template <class Item, int kBytes = sizeof(Item)>
__device__ __forceinline__ Item read_global(uint64_t address) {
  uint4 words{};
#ifdef __CUDA_ARCH__
  if constexpr (kBytes <= 4) {
    asm volatile("ld.global.nc.u%2 %0, [%1];" : "=r"(words.x) : "l"(address), "n"(8 * kBytes));
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.global.nc.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words.x), "=r"(words.y)
                 : "l"(address));
  } else {
    asm volatile("ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(address));
  }
#else
  const auto bits = *reinterpret_cast<const PackBits<kBytes>*>(address);
  memcpy(&words, &bits, kBytes);
#endif
  return load_pack<Item, 1>(&words).at[0];
}

template <class Item, int kBytes = sizeof(Item)>
__device__ __forceinline__ void write_global(uint64_t address, const Item& item) {
  const auto words = load_pack<uint32_t, sizeof item / 4>(&item);
#ifdef __CUDA_ARCH__
  if constexpr (kBytes <= 4) {
    asm volatile("st.global.u%2 [%0], %1;" ::"l"(address), "r"(words.at[0]), "n"(8 * kBytes));
  } else if constexpr (kBytes == 8) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(address), "r"(words.at[0]),
                 "r"(words.at[1]));
  } else {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words.at[0]),
                 "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]));
  }
#else
  *reinterpret_cast<PackBits<kBytes>*>(address) = load_pack<PackBits<kBytes>, 1>(&words).at[0];
#endif
}

__device__ __forceinline__ void prefetch_global([[maybe_unused]] uint64_t address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace pyops::cuda::stacks
