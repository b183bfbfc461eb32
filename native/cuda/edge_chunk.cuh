// Loads the chunks of runs that are rounded out, and so may hang over an end of their array.
#pragma once

#include "cuda/chunks.cuh"

namespace pyops::cuda {

// Starts to copy the chunk at array[position]. What lies outside the array is left as it was.
template <class T>
__device__ __forceinline__ void start_edge_chunk_copy(T* shared, const T* array, int64_t position,
                                                      int64_t array_elements) {
  if (position >= 0 && position + kPerChunk<T> <= array_elements) {
    start_chunk_copy(shared, array + position);
  } else if (position + kPerChunk<T> > 0 && position < array_elements) {
#pragma unroll 1
    for (int e = 0; e < kPerChunk<T>; ++e) {
      if (position + e >= 0 && position + e < array_elements) shared[e] = array[position + e];
    }
  }
}

}  // namespace pyops::cuda
