// Windows that read their cells straight from x.
#pragma once

#include "cuda/pool/place/batch.cuh"

namespace pyops::cuda {

// One more than a cell's offset in x from the tile's first, or 0 for no cell.
using Note = uint32_t;

__device__ __forceinline__ Note note_of(bool has_cell, uint32_t place) {
  return has_cell ? place + 1 : 0;
}

// Each window with a bit in `takers` gets the element that its note names, or zero.
__device__ __forceinline__ void take_noted(const PlacePlan& plan, const PlaceOperands& data,
                                           const BlockTile& tile, const WindowBatch& batch,
                                           const PerWindow<Note>& notes, uint32_t takers) {
  with_unsigned(plan.bytes, [&]<class T>(T) {
    const T* x = settled_global(static_cast<const T*>(data.x) + (tile.in_x - 1));
    T* y = settled_global(static_cast<T*>(data.destination) + tile.in_y);
    PerWindow<T> values{};
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (notes[n] != 0) values[n] = x[notes[n]];
    }
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (takers & 1U << n) y[batch.offset(0) + n * plan.step_in_y] = values[n];
    }
  });
}

}  // namespace pyops::cuda
