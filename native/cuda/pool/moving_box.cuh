// A block's copies of a moving box between its array and shared memory.
#pragma once

#include "cuda/edge_chunk.cuh"
#include "cuda/pool/moving_box.h"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

// Which tile the block has along each axis.
__device__ __forceinline__ Extent tile_place(const std::array<FastDivisor, kBoxAxes>& tiles) {
  Extent place;
  uint32_t block = blockIdx.x;
#pragma unroll
  for (int a = kInnerAxis; a > 0; --a) place[a] = tiles[a].take_digit(block);
  place[kOuterAxis] = static_cast<int>(block);
  return place;
}

// The part of a tile's box that is inside its array.
struct ClippedBox {
  __device__ __forceinline__ ClippedBox(const MovingBox& box, const Extent& tile) {
#pragma unroll
    for (int a = 0; a < kBoxAxes; ++a) {
      const int first = box.first[a] + tile[a] * box.step[a];
      origin[a] = greater(first, 0);
      extent[a] = lesser(first + box.size[a], box.array[a]) - origin[a];
      offset += (origin[a] - first) * box.pitch[a];
    }
  }

  Extent origin;
  Extent extent;
  int offset = 0;  // in the box
};

__device__ __forceinline__ int64_t position_of(const MovingBox& box, const Extent& place) {
  int64_t position = place[kInnerAxis];
#pragma unroll
  for (int a = 0; a < kInnerAxis; ++a) position += int64_t{place[a]} * box.stride[a];
  return position;
}

// Calls `move(place, member)` for each run of this thread's team.
template <class Move>
__device__ __forceinline__ void for_each_run(const MovingBox& box, const Move& move) {
  uint32_t team = threadIdx.x;
  const int member = box.team.take_digit(team);
  if (static_cast<int>(team) >= box.teams) return;
#pragma unroll 1
  for (int run = team; run < box.runs; run += box.teams) {
    Extent place{};
    int slower = 0;
#pragma unroll
    for (int a = 0; a < kInnerAxis; ++a) {
      const int quotient = a + 1 < kInnerAxis ? __umulhi(2 * run, box.reciprocals[a]) : run;
      place[a] = quotient - slower * box.runs_along[a];
      slower = quotient;
    }
    move(place, member);
  }
}

__device__ __forceinline__ int64_t position_of_box(const MovingBox& box, const Extent& tile) {
  Extent origin;
#pragma unroll
  for (int a = 0; a < kBoxAxes; ++a) origin[a] = box.first[a] + tile[a] * box.step[a];
  return position_of(box, origin);
}

// How far into its room a box starts, so that its chunks lie like the array's.
template <class T>
__device__ __forceinline__ int skew_of(const T* array, int64_t position) {
  return (static_cast<int>(position) + misalignment(array, kPerChunk<T>)) & (kPerChunk<T> - 1);
}

// Gives where the box that starts at array[first] will be. What hangs over an axis's end is
// loaded from wherever it falls in the array, since no tap reads it.
template <class T>
__device__ __forceinline__ T* start_load(const MovingBox& box, int64_t first, const T* array) {
  constexpr int kChunk = kPerChunk<T>;
  first = settled(first);
  const int placed = settled(skew_of(array, first));
  const int step = box.team.divisor() * kChunk;
  for_each_run(box, [&](const Extent& place, int member) {
    const int start = placed + dot(place, box.pitch);
    const int lead = member * kChunk - (start & (kChunk - 1));
    int64_t position = first + position_of(box, place) + lead;
    T* to = shared_at<T>(box.room) + start + lead;
    int left = box.run_length - lead;
    if (position >= 0 && position + left + kChunk <= box.array_elements) {
      const T* from = array + position;
#pragma unroll 2
      for (; left > 0; left -= step, from += step, to += step) start_chunk_copy(to, from);
      return;
    }
#pragma unroll 1
    for (; left > 0; left -= step, position += step, to += step)
      start_edge_chunk_copy(to, array, position, box.array_elements);
  });
  return shared_at<T>(box.room) + placed;
}

// Stores the part of a box that is inside the array. Tells whether the thread's share was finite.
template <class T>
__device__ __forceinline__ bool store_box(const MovingBox& box, const ClippedBox& part,
                                          const T* placed, T* array) {
  constexpr int kChunk = kPerChunk<T>;
  const int step = box.team.divisor() * kChunk;
  const int length = settled(dot(part.extent, box.run_weight));
  placed += settled(part.offset);
  array = settled_global(array + position_of(box, part.origin));
  const bool lies_alike = misalignment(placed, kChunk) == misalignment(array, kChunk);
  Sum<T> probe = 0;
  const auto probed = [&](T value) {
    probe = std::fma(static_cast<Sum<T>>(value), Sum<T>{0}, probe);
    return value;
  };
  for_each_run(box, [&](const Extent& place, int member) {
#pragma unroll
    for (int a = 0; a < kInnerAxis; ++a) {
      if (place[a] >= part.extent[a]) return;
    }
    const T* from = placed + dot(place, box.pitch);
    T* to = array + position_of(box, place);
    const int begin = lesser(-misalignment(to, kChunk) & (kChunk - 1), length);
    const int whole = (length - begin) & -kChunk;
#pragma unroll 1
    for (int i = begin + member * kChunk; i < begin + whole; i += step) {
      const auto chunk =
          lies_alike ? load_pack<T, kChunk>(from + i) : load_pack<T, kChunk, false>(from + i);
#pragma unroll
      for (int e = 0; e < kChunk; ++e) probed(chunk.at[e]);
      store_pack(to + i, chunk);
    }
#pragma unroll 1
    for (int i = member; i < length - whole; i += box.team.divisor()) {
      const int edge = i < begin ? i : i + whole;
      to[edge] = probed(from[edge]);
    }
  });
  return probe == 0;
}

}  // namespace pyops::cuda
