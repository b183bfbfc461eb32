// A block's copies of a box between an array and shared memory.
#pragma once

#include <type_traits>

#include "cuda/box.h"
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

// Makes the boxes that the block has started to load, and its other writes, visible to all of it.
__device__ __forceinline__ void wait_for_boxes() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// Calls `move(array_offset, shared_offset, length, member)` for each run of this thread's team.
template <class Move>
__device__ __forceinline__ void for_each_run(const BoxLayout& layout, const Extent& extent,
                                             const Move& move) {
  uint32_t team = threadIdx.x;
  const int member = layout.team.take_digit(team);
  if (static_cast<int>(team) >= layout.teams) return;
  const int length = dot(extent, layout.run_weight);
#pragma unroll 1
  for (int run = team; run < layout.runs; run += layout.teams) {
    int64_t array_offset = 0;
    int shared_offset = 0;
    bool inside = true;
    uint32_t rest = run;
#pragma unroll
    for (int a = kInnerAxis - 1; a >= 0; --a) {
      if (layout.runs_along[a].divisor() == 1) continue;
      const int place = layout.runs_along[a].take_digit(rest);
      inside = inside && place < extent[a];
      array_offset += static_cast<uint32_t>(place) * static_cast<uint64_t>(layout.stride[a]);
      shared_offset += place * layout.pitch[a];
    }
    if (inside) move(array_offset, shared_offset, length, member);
  }
}

// Starts to load the box whose first element is array[first], into a `spaced` layout at `room`.
// Gives where that element will be.
template <class T>
__device__ __forceinline__ const T* start_box_load(const BoxLayout& layout, const Extent& extent,
                                                   const T* array, int64_t first, T* room) {
  constexpr int kChunk = kPerChunk<T>;
  T* const box = room + misalignment(array + first, kChunk);
  const int step = layout.team.divisor() * kChunk;
  for_each_run(layout, extent,
               [&](int64_t array_offset, int shared_offset, int length, int member) {
                 const int64_t start = first + array_offset;
                 const T* from = array + start;
                 T* to = box + shared_offset;
                 // Runs are rounded out to whole chunks, except past the ends of the array.
                 int begin = -misalignment(from, kChunk);
                 int end = begin + round_up<uint32_t>(length - begin, kChunk);
                 if (start + begin < 0 || start + end > layout.array_elements) {
                   begin = lesser(begin & (kChunk - 1), length);
                   end = begin + (length - begin) / kChunk * kChunk;
#pragma unroll 1
                   for (int i = member; i < length - (end - begin); i += layout.team.divisor()) {
                     const int edge = i < begin ? i : i + (end - begin);
                     to[edge] = from[edge];
                   }
                 }
#pragma unroll 1
                 for (int i = begin + member * kChunk; i < end; i += step)
                   start_chunk_copy(to + i, from + i);
               });
  return box;
}

// Stores a box and leaves zeros in its place. It is as far from a chunk boundary as `destination`.
template <class T, class Held>
__device__ __forceinline__ void drain_box(const BoxLayout& layout, const Extent& extent, Held* box,
                                          T* destination) {
  constexpr int kChunk = kPerChunk<T>;
  const int step = layout.team.divisor() * kChunk;
  for_each_run(layout, extent,
               [&](int64_t array_offset, int shared_offset, int length, int member) {
                 Held* from = box + shared_offset;
                 T* to = destination + array_offset;
                 const int begin = lesser(-misalignment(to, kChunk) & (kChunk - 1), length);
                 const int whole = (length - begin) & -kChunk;
#pragma unroll 1
                 for (int i = begin + member * kChunk; i < begin + whole; i += step) {
                   const auto held = load_pack<Held, kChunk>(from + i);
                   store_pack(from + i, Pack<Held, kChunk>{});
                   Pack<T, kChunk> stored;
#pragma unroll
                   for (int e = 0; e < kChunk; ++e) stored.at[e] = static_cast<T>(held.at[e]);
                   store_pack(to + i, stored);
                 }
#pragma unroll 1
                 for (int i = member; i < length - whole; i += layout.team.divisor()) {
                   const int edge = i < begin ? i : i + whole;
                   to[edge] = static_cast<T>(from[edge]);
                   from[edge] = {};
                 }
               });
}

}  // namespace pyops::cuda
