// A block's tile, and the windows over it that a thread takes together.
#pragma once

#include "common/kernel.h"
#include "cuda/chunks.cuh"
#include "cuda/pool/place/plan.h"

namespace pyops::cuda {

struct PlaceOperands {
  const void* x;  // null where the job has none
  const void* y;
  const void* index;
  void* destination;
  uint8_t* stray_flags;  // null unless the plan can stray
  FaultSink fault;
};

template <class T>
using PerWindow = std::array<T, kPlaceBatch>;

__device__ __forceinline__ Tile cells_of_block(const PlacePlan& plan) {
  Tile cells = plan.grid.tile_of(blockIdx.x);
#pragma unroll
  for (int a = 1; a <= kSpatialAxes; ++a) {
    if (cells.origin[a] == 0) {
      cells.extent[a] -= plan.shift[a];
    } else {
      cells.origin[a] -= plan.shift[a];
    }
  }
  return cells;
}

__device__ __forceinline__ Tile windows_over(const PlacePlan& plan, const Tile& cells) {
  Tile windows = cells;
#pragma unroll
  for (int a = 1; a <= kSpatialAxes; ++a) {
    const SpanAxis& axis = plan.axis[a - 1];
    windows.extent[a] = axis.output;
    if (cells.extent[a] == axis.input) continue;
    windows.origin[a] = axis.windows_over(cells.origin[a]).begin;
    windows.extent[a] =
        axis.windows_over(cells.origin[a] + cells.extent[a] - 1).end - windows.origin[a];
  }
  return windows;
}

__device__ __forceinline__ int64_t position_of(const Tile& tile, const Strides& stride) {
  uint64_t position = static_cast<uint32_t>(tile.origin[kInnerAxis]);
#pragma unroll
  for (int a = 0; a < kInnerAxis; ++a)
    position += static_cast<uint32_t>(tile.origin[a]) * static_cast<uint64_t>(stride[a]);
  return static_cast<int64_t>(position);
}

// A block's cells and the windows over them, with the positions of the first of each.
struct BlockTile {
  Tile cells;
  Tile windows;
  int64_t in_x;
  int64_t in_y;
};

__device__ __forceinline__ BlockTile tile_of_block(const PlacePlan& plan) {
  if (plan.whole_slices[kOuterAxis] == 0) {
    const Tile cells = cells_of_block(plan);
    const Tile windows = windows_over(plan, cells);
    return {cells, windows, position_of(cells, plan.x_stride), position_of(windows, plan.y_stride)};
  }
  // The same, in far fewer instructions.
  const int first = blockIdx.x * plan.whole_slices[kOuterAxis];
  Tile cells{{first}, plan.whole_slices};
  cells.extent[kOuterAxis] = lesser(cells.extent[kOuterAxis], plan.outer - first);
  Tile windows = cells;
#pragma unroll
  for (int a = 1; a <= kSpatialAxes; ++a) windows.extent[a] = plan.axis[a - 1].output;
  return {cells, windows, first * plan.x_stride[kOuterAxis], first * plan.y_stride[kOuterAxis]};
}

// The block asks for the items of its windows, which take `bytes` each and begin at `first`.
__device__ __forceinline__ void prefetch_windows(const PlacePlan& plan, const Tile& windows,
                                                 const void* first, int bytes) {
  if (!plan.prefetches) return;
  int total = bytes;
#pragma unroll
  for (const int size : windows.extent) total *= size;
  prefetch_together(static_cast<const char*>(first), total);
}

// The whole block calls this.
__device__ __forceinline__ void clear_shared(const PlacePlan& plan) {
  constexpr int kChunks = kClearedTogether / (kWarpSize * kChunkBytes);
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll 1
  for (int i = ((threadIdx.x - lane) * kChunks + lane) * kChunkBytes; i < plan.x_offset;
       i += blockDim.x * kChunks * kChunkBytes) {
#pragma unroll
    for (int n = 0; n < kChunks; ++n) shared_at<uint4>(i)[n * kWarpSize] = {};
  }
}

// Its coordinates and offsets count from the tile's first window. A short batch repeats its last
// window, which saves a test at each load.
class WindowBatch {
 public:
  __device__ __forceinline__ WindowBatch(const PlacePlan& plan, const Tile& windows, int seat)
      : count(settled(plan.windows.take(seat, windows.extent, first))),
        offset_(settled(dot(first, plan.y_pitch))),
        step_(plan.step_in_y) {}

  // From the first window.
  [[nodiscard]] __device__ __forceinline__ int steps_to(int n) const {
    return n == 0 ? 0 : lesser(n, count - 1);
  }

  // In y.
  [[nodiscard]] __device__ __forceinline__ uint32_t offset(int n) const {
    return offset_ + steps_to(n) * step_;
  }

  template <class T, class Loaded = T>
  __device__ __forceinline__ PerWindow<Loaded> load(const T* tile) const {
    PerWindow<Loaded> items;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) items[n] = tile[offset(n)];
    return items;
  }

  Extent first;
  int count;

 private:
  uint32_t offset_;
  uint32_t step_;
};

// All threads call `visit(batch)` equally often, so some batches are empty.
template <class Visit>
__device__ __forceinline__ void for_each_batch(const PlacePlan& plan, const Tile& windows,
                                               const Visit& visit) {
#pragma unroll 1
  for (int turn = 0; turn < plan.windows.count; turn += blockDim.x)
    visit(WindowBatch(plan, windows, turn + threadIdx.x));
}

}  // namespace pyops::cuda
