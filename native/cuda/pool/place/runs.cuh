// A block's copies of the runs of a box.
#pragma once

#include "cuda/edge_chunk.cuh"
#include "cuda/pool/place/runs.h"

namespace pyops::cuda {

// Calls `visit(in_array, in_box, along, count)` for this thread's seats, with the offsets of the
// first one's run and the place within it.
template <class Visit>
__device__ __forceinline__ void for_each_seat(const Runs& runs, const Seating& seating,
                                              const Extent& extent, const Visit& visit) {
#pragma unroll 1
  for (int seat = threadIdx.x; seat < seating.count; seat += blockDim.x) {
    Extent first;
    const int count = seating.take(seat, extent, first);
    visit(dot(first, runs.stride), dot(first, runs.pitch), first[kInnerAxis], count);
  }
}

// Leaves the extent of the axes that count runs.
__device__ __forceinline__ void keep_axes_of_runs(const Runs& runs, Extent& extent) {
#pragma unroll
  for (int a = 0; a < kInnerAxis; ++a) extent[a] = a < runs.run_axis ? extent[a] : 1;
}

// Calls `move_vector` and `move_element` with an element of the array and its place in the box, for
// this thread's share. Both begin equally far past a vector boundary.
template <int kLanes, class T, class Held, class MoveVector, class MoveElement>
__device__ __forceinline__ void move_runs(const Runs& runs, Extent extent, T* array, Held* box,
                                          const MoveVector& move_vector,
                                          const MoveElement& move_element) {
  const int skew = misalignment(array, kLanes);
  const auto head_of = [&](int run) { return -(skew + run) & (kLanes - 1); };
  const int length = dot(extent, runs.weight);
  // Each run has as many vectors as the one with the longest head.
  const int in_vectors = greater(length - (runs.are_alike ? head_of(0) : kLanes - 1), 0) & -kLanes;
  const auto move_vectors = [&](uint32_t in_array, int in_box, uint32_t array_step, int box_step,
                                int end) {
    T* element = settled_global(array + in_array);
    array_step = settled(array_step);
#pragma unroll 2
    for (; in_box < end; in_box += box_step, element += array_step)
      move_vector(element, box + in_box);
  };
  const auto move_end = [&](int in_array, int in_box, int along) {
    if (along >= head_of(in_array)) along += in_vectors;
    move_element(array + static_cast<uint32_t>(in_array + along), box + in_box + along);
  };
  if (!runs.are_several) {
    const int thread = threadIdx.x;
    if (thread < length - in_vectors) move_end(0, 0, thread);
    // Each warp begins on a cache line, or it would split sectors with its neighbours.
    const int head = head_of(0);
    const int along = thread * kLanes - misalignment(array + head, kLineBytes / sizeof(T));
    if (along >= 0 && along < in_vectors) move_vector(array + head + along, box + head + along);
    const int step = blockDim.x * kLanes;
    const int second = head + along + step;
    return move_vectors(second, second, step, step, head + in_vectors);
  }

  keep_axes_of_runs(runs, extent);
  extent[kInnerAxis] = static_cast<uint32_t>(in_vectors) / kLanes;
  for_each_seat(runs, runs.vectors, extent, [&](int in_array, int in_box, int along, int count) {
    along = head_of(in_array) + along * kLanes;
    move_vectors(in_array + along, in_box + along, runs.vector_step.in_array,
                 runs.vector_step.in_box, in_box + along + count * runs.vector_step.in_box);
  });
  if (in_vectors == length) return;
  extent[kInnerAxis] = length - in_vectors;
  for_each_seat(runs, runs.ends, extent, [&](int in_array, int in_box, int along, int count) {
#pragma unroll 1
    for (; count > 0; --count) {
      move_end(in_array, in_box, along);
      in_array += runs.end_step.in_array;
      in_box += runs.end_step.in_box;
      along += runs.ends.step[kInnerAxis];
    }
  });
}

// Starts to load the box that begins at array[first], with its runs rounded out to whole chunks.
// Gives where in `room` it will begin.
template <class T>
__device__ __forceinline__ T* start_loading_runs(const Runs& runs, Extent extent, const T* array,
                                                 int64_t first, T* room) {
  constexpr int kLanes = kPerChunk<T>;
  const T* origin = array + first;
  const int skew = misalignment(origin, kLanes);
  const int length = dot(extent, runs.weight);
  T* box = room + skew;
  const bool is_near_an_end = first < kLanes || first >= runs.first_near_end;
  const auto load_chunks = [&](int in_array, int in_box, int array_step, int box_step, int end) {
    const T* from = settled_global(origin + in_array);
    if (!is_near_an_end) {
#pragma unroll 2
      for (; in_box < end; in_box += box_step, from += array_step)
        start_chunk_copy(box + in_box, from);
      return;
    }
#pragma unroll 1
    for (int64_t at = first + in_array; in_box < end; in_box += box_step, at += array_step)
      start_edge_chunk_copy(box + in_box, array, at, runs.array_elements);
  };
  if (!runs.are_several) {
    const int own = threadIdx.x * kLanes - skew;
    const int step = blockDim.x * kLanes;
    load_chunks(own, own, step, step, length);
    return box;
  }

  keep_axes_of_runs(runs, extent);
  extent[kInnerAxis] = ceil_div<uint32_t>(length + (runs.are_alike ? skew : kLanes - 1), kLanes);
  for_each_seat(runs, runs.vectors, extent, [&](int in_array, int in_box, int along, int count) {
    along = along * kLanes - ((skew + in_array) & (kLanes - 1));
    // A run may have a chunk fewer than the longest.
    if (along + (count - 1) * runs.vectors.step[kInnerAxis] * kLanes >= length)
      count = runs.vectors.axis == kInnerAxis ? count - 1 : 0;
    load_chunks(in_array + along, in_box + along, runs.vector_step.in_array,
                runs.vector_step.in_box, in_box + along + count * runs.vector_step.in_box);
  });
  return box;
}

// Writes zeros over the box that begins at `array`.
template <class T>
__device__ __forceinline__ void clear_runs(const Runs& runs, const Extent& extent, T* array) {
  move_runs<kPerChunk<T>>(
      runs, extent, array, array, [](T* to, T*) { store_pack(to, Pack<T, kPerChunk<T>>{}); },
      [](T* to, T*) { *to = T{}; });
}

// Stores `finish(held)` for each pack of cells in a box, which is as far from a vector boundary as
// `array`.
template <int kLanes, class Held, class T, class Finish>
__device__ __forceinline__ void store_runs(const Runs& runs, const Extent& extent, const Held* box,
                                           T* array, const Finish& finish) {
  move_runs<kLanes>(
      runs, extent, array, box,
      [&](T* to, const Held* from) { store_pack(to, finish(load_pack<Held, kLanes>(from))); },
      [&](T* to, const Held* from) { store_pack(to, finish(load_pack<Held, 1>(from))); });
}

}  // namespace pyops::cuda
