// Moves values between windows and the cells that their indices name, a window to a thread.
//
// Where windows overlap, a thread compares its index with those of the other windows over its
// cell. That settles who writes, without atomics or phases.
#pragma once

#include "cuda/dependent_launch.cuh"
#include "cuda/pool_folds.cuh"
#include "cuda/span_axis.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

inline constexpr int kPlaceThreads = 256;
// The windows that a thread loads before it uses the first.
inline constexpr int kPlaceBatch = 4;

struct PlacePlan {
  SpanProblem problem;
  TileGrid grid;                                // over x where that is written, else over y
  BoxLayout cells;                              // of a tile of x
  std::array<FastDivisor, kBoxAxes - 1> seats;  // the most windows of a tile, after the outer axis
  int seat_count;
  std::array<FastDivisor, kSpatialAxes> digits;  // of an index: the plane's sizes or the window's
  uint32_t index_limit;
  Extent window_stride;
  int input_slice;
  int index_bytes;
  bool compact;
};

struct PlaceOperands {
  const void* source;
  const void* index;
  void* destination;
  uint8_t* stray_flags;  // null if any window may read any cell
  FaultSink fault;
};

// A window of a tile, with its index.
struct Seat {
  Extent at;   // the outer slice counts from the tile's first
  int offset;  // in y, from that slice
  bool present;
  int64_t index;
};

__device__ __forceinline__ void take_seats(const PlacePlan& plan, const Tile& windows, int first,
                                           const void* index, int64_t base,
                                           Seat (&seats)[kPlaceBatch]) {
#pragma unroll
  for (int n = 0; n < kPlaceBatch; ++n) {
    Seat& seat = seats[n];
    uint32_t number = first + n * blockDim.x;
    seat.present = true;
#pragma unroll
    for (int a = kInnerAxis; a > 0; --a) {
      const int along = plan.seats[a - 1].take_digit(number);
      seat.present = seat.present & (along < windows.extent[a]);
      seat.at[a] = windows.origin[a] + along;
    }
    seat.at[kOuterAxis] = number;
    seat.present = seat.present & (seat.at[kOuterAxis] < windows.extent[kOuterAxis]);
    seat.offset = seat.present ? dot(seat.at, plan.window_stride) : 0;
  }
  const auto load = [&](const auto* indices) {
    indices = settled_global(indices + base);
#pragma unroll
    for (Seat& seat : seats) seat.index = indices[static_cast<uint32_t>(seat.offset)];
  };
  if (plan.index_bytes == 8) {
    load(static_cast<const int64_t*>(index));
  } else if (plan.index_bytes == 4) {
    load(static_cast<const int32_t*>(index));
  } else if (plan.index_bytes == 2) {
    load(static_cast<const uint16_t*>(index));
  } else {
    load(static_cast<const uint8_t*>(index));
  }
}

// The element of x that a seat's index names.
template <bool kOverlaps>
struct Target {
  __device__ __forceinline__ Target(const PlacePlan& plan, const Seat& seat) : at(seat.at) {
    auto rest = static_cast<uint32_t>(seat.index);
    exists = static_cast<uint64_t>(seat.index) < plan.index_limit;
#pragma unroll
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      const SpanAxis& axis = plan.problem.axis[a];
      const int window = seat.at[a + 1];
      int& cell = at[a + 1];
      cell = a > 0 ? plan.digits[a].take_digit(rest) : rest;
      if (plan.compact) {
        cell += axis.fixed_start(window);
        exists = exists & (static_cast<uint32_t>(cell) < static_cast<uint32_t>(axis.input));
      }
      if constexpr (kOverlaps) {
        windows[a] = {0, axis.output};
        if (axis.input > 1) windows[a] = axis.windows_over(cell);
        is_near = is_near & windows[a].holds(window);
      } else {
        is_near = is_near & (static_cast<uint32_t>(cell - axis.fixed_start(window)) <
                             static_cast<uint32_t>(axis.kernel));
      }
    }
  }

  // Calls `visit(offset)` for each other window with the same target, in row-major order.
  // `base` is the position of the tile's first outer slice in the index.
  template <class Visit>
  __device__ __forceinline__ void for_each_rival(const PlacePlan& plan, const Seat& seat,
                                                 const void* index, int64_t base, bool later_only,
                                                 const Visit& visit) const {
    if constexpr (kOverlaps) {
      const auto& [depth, height, width] = plan.problem.axis;
      const Extent& stride = plan.window_stride;
      const int plane = seat.at[kOuterAxis] * stride[kOuterAxis] + seat.at[kInnerAxis];
#pragma unroll 1
      for (int d = later_only ? seat.at[1] : windows[0].begin; d < windows[0].end; ++d) {
#pragma unroll 1
        for (int h = later_only && d == seat.at[1] ? seat.at[2] : windows[1].begin;
             h < windows[1].end; ++h) {
          const int row = plane + d * stride[1] + h * stride[2];
          const int row_tap =
              ((at[1] - depth.fixed_start(d)) * height.kernel + at[2] - height.fixed_start(h)) *
              width.kernel;
          const bool is_own_row = d == seat.at[1] && h == seat.at[2];
#pragma unroll 1
          for (int w = later_only && is_own_row ? seat.at[3] + 1 : windows[2].begin;
               w < windows[2].end; ++w) {
            const int offset = row + w * stride[3];
            const int64_t same = plan.compact ? row_tap + at[3] - width.fixed_start(w) : seat.index;
            if (offset != seat.offset && load_index(index, plan.index_bytes, base + offset) == same)
              visit(offset);
          }
        }
      }
    }
  }

  Extent at;
  bool exists;
  bool is_near = true;  // in the seat's own window
  Range<int> windows[kSpatialAxes];
};

// A block fills a tile of x in shared memory. The last writer of a cell stores its own value or,
// with kAdds, the sum of all.
template <class T, bool kOverlaps, bool kAdds>
__global__ void __launch_bounds__(kPlaceThreads, 4)
    place_values(const __grid_constant__ PlacePlan plan,
                 const __grid_constant__ PlaceOperands data) {
  let_next_kernel_start();
  const Tile tile = plan.grid.tile_of(blockIdx.x);
  Tile windows = tile;
#pragma unroll
  for (int a = 0; a < kSpatialAxes; ++a) {
    const SpanAxis& axis = plan.problem.axis[a];
    windows.extent[a + 1] = axis.output;
    if (tile.extent[a + 1] == axis.input) continue;
    windows.origin[a + 1] = axis.windows_over(tile.origin[a + 1]).begin;
    windows.extent[a + 1] =
        axis.windows_over(tile.origin[a + 1] + tile.extent[a + 1] - 1).end - windows.origin[a + 1];
  }
  const int64_t base = int64_t{tile.origin[kOuterAxis]} * plan.window_stride[kOuterAxis];
  const T* y = settled_global(static_cast<const T*>(data.source) + base);
  T* x = static_cast<T*>(data.destination) + dot(tile.origin, plan.cells.stride);
  T* box = shared_at<T>(0) + misalignment(x, kPerChunk<T>);

  bool met_stray = false;
#pragma unroll 1
  for (int first = 0; first < plan.seat_count; first += kPlaceBatch * blockDim.x) {
    Seat seats[kPlaceBatch];
    take_seats(plan, windows, first + threadIdx.x, data.index, base, seats);
    T values[kPlaceBatch];
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) values[n] = y[static_cast<uint32_t>(seats[n].offset)];
    if (first == 0) {
      for (int i = threadIdx.x; i < plan.cells.elements / kPerChunk<T>; i += blockDim.x)
        shared_at<uint4>(0)[i] = {};
      __syncthreads();
    }
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      const Seat& seat = seats[n];
      if (!seat.present) continue;
      const Target<kOverlaps> target(plan, seat);
      if (!(target.exists & target.is_near)) {
        if (!target.exists) data.fault.record(seat.index);
        met_stray = met_stray || target.exists;
        continue;
      }
      bool writes = true;
      Extent in_tile = target.at;
#pragma unroll
      for (int a = 1; a < kBoxAxes; ++a) {
        in_tile[a] -= tile.origin[a];
        if (a < kInnerAxis)
          writes =
              writes & (static_cast<uint32_t>(in_tile[a]) < static_cast<uint32_t>(tile.extent[a]));
      }
      if (!writes) continue;
      Sum<T> earlier = 0;
      target.for_each_rival(plan, seat, data.index, base, !kAdds, [&](int offset) {
        writes = writes && offset < seat.offset;
        if constexpr (kAdds) earlier += static_cast<Sum<T>>(y[offset]);
      });
      if constexpr (kAdds) values[n] = static_cast<T>(earlier + static_cast<Sum<T>>(values[n]));
      if (writes) box[dot(in_tile, plan.cells.pitch)] = values[n];
    }
  }
  met_stray = __syncthreads_or(met_stray) != 0;
  drain_box(plan.cells, tile.extent, as_bits(box), as_bits(x));
  if (data.stray_flags != nullptr && threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
}

// A block fills a tile of y. With kOverlaps, only the last writer of a cell reads it.
template <class T, bool kOverlaps>
__global__ void __launch_bounds__(kPlaceThreads, 4)
    take_values(const __grid_constant__ PlacePlan plan,
                const __grid_constant__ PlaceOperands data) {
  let_next_kernel_start();
  const Tile tile = plan.grid.tile_of(blockIdx.x);
  const int64_t base = int64_t{tile.origin[kOuterAxis]} * plan.window_stride[kOuterAxis];
  const T* x =
      static_cast<const T*>(data.source) + int64_t{tile.origin[kOuterAxis]} * plan.input_slice;
  T* y = settled_global(static_cast<T*>(data.destination) + base);
  Seat seats[kPlaceBatch];
  take_seats(plan, tile, threadIdx.x, data.index, base, seats);
  bool met_stray = false;
  T values[kPlaceBatch] = {};
#pragma unroll
  for (int n = 0; n < kPlaceBatch; ++n) {
    const Seat& seat = seats[n];
    if (!seat.present) continue;
    const Target<kOverlaps> target(plan, seat);
    if (!target.exists) {
      data.fault.record(seat.index);
      continue;
    }
    met_stray = met_stray | !target.is_near;
    bool reads = true;
    if (target.is_near)
      target.for_each_rival(plan, seat, data.index, base, true,
                            [&](int /*offset*/) { reads = false; });
    const auto& [slice, d, h, w, channel] = target.at;
    const int pixel = (d * plan.problem.axis[1].input + h) * plan.problem.axis[2].input + w;
    if (reads)
      values[n] = x[int64_t{slice} * plan.input_slice + (pixel * plan.problem.inner + channel)];
  }
#pragma unroll
  for (int n = 0; n < kPlaceBatch; ++n) {
    if (seats[n].present) y[static_cast<uint32_t>(seats[n].offset)] = values[n];
  }
  if (data.stray_flags == nullptr) return;
  met_stray = __syncthreads_or(met_stray) != 0;
  if (threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
}

}  // namespace pyops::cuda
