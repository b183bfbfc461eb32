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
  void* workspace;  // a flag for each block, if the plan needs repair
  FaultSink fault;
};

using PlaceKernel = void (*)(PlacePlan, PlaceOperands);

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
    if (plan.sees_planes) windows.origin[a] = 0;
    if (plan.sees_planes || cells.extent[a] == axis.input) continue;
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

// A copy in shared memory, for after the next barrier. In registers, it would make others spill.
__device__ __forceinline__ const BlockTile& parked(const PlacePlan& plan, const BlockTile& tile) {
  auto* copy = shared_at<BlockTile>(plan.parts.tile);
  if (threadIdx.x == 0) *copy = tile;
  return *copy;
}

// For a grid over y. The cells are those of the windows' planes.
__device__ __forceinline__ BlockTile windows_of_block(const PlacePlan& plan) {
  const Tile windows = plan.grid.tile_of(blockIdx.x);
  Tile planes = windows;
#pragma unroll
  for (int a = 1; a <= kSpatialAxes; ++a) {
    planes.origin[a] = 0;
    planes.extent[a] = plan.axis[a - 1].input;
  }
  return {planes, windows, position_of(planes, plan.x_stride), position_of(windows, plan.y_stride)};
}

// Calls `visit` with an unsigned integer of this size. One kernel then serves all dtypes.
template <class Visit>
__device__ __forceinline__ void with_unsigned(int bytes, const Visit& visit) {
  if (bytes == 4) return visit(uint32_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 1) return visit(uint8_t{});
  visit(uint64_t{});
}

__device__ __forceinline__ int count_of(const Tile& tile) {
  int count = 1;
#pragma unroll
  for (const int size : tile.extent) count *= size;
  return count;
}

// Of the window with this column-major rank, in a y with these pitches.
template <class Pitches>
__device__ __forceinline__ uint32_t offset_of_rank(const PlacePlan& plan, uint32_t rank,
                                                   const Pitches& pitch) {
  constexpr Extent kAxes = kColumnMajorAxes;
  uint32_t offset = 0;
#pragma unroll
  for (const int a : kAxes)
    offset += plan.rank_digits[a].take_digit(rank) * static_cast<uint32_t>(pitch[a]);
  return offset;
}

// The block asks for the items of its windows, which take `bytes` each and begin at `first`.
__device__ __forceinline__ void prefetch_windows(const PlacePlan& plan, const Tile& windows,
                                                 const void* first, int bytes) {
  if (plan.prefetches_y)
    prefetch_together(static_cast<const char*>(first), count_of(windows) * bytes);
}

// The whole block calls this.
__device__ __forceinline__ void clear_shared(const PlacePlan& plan) {
  constexpr int kChunks = kClearedTogether / (kWarpSize * kChunkBytes);
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll 1
  for (int i = ((threadIdx.x - lane) * kChunks + lane) * kChunkBytes; i < plan.parts.loaded;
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

  // A bit for each window.
  [[nodiscard]] __device__ __forceinline__ uint32_t members() const { return (1U << count) - 1; }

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
