// A block's copies of a box between an array and shared memory.
#pragma once

#include "cuda/box.h"
#include "cuda/chunks.cuh"

namespace pyops::cuda {

// Makes the boxes that the block has started to load, and its other writes, visible to all of it.
__device__ __forceinline__ void wait_for_boxes() {
  finish_chunk_copies();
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
