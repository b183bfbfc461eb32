// Moves values between windows and the cells that their indices name, a window to a thread.
#pragma once

#include "cuda/dependent_launch.cuh"
#include "cuda/pool_reducers.cuh"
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
  // Windows this many apart don't overlap. Each combination of remainders is a phase.
  std::array<FastDivisor, kSpatialAxes> phases;
  int phase_count;
  int writers_offset;  // in shared memory
  int shared_bytes;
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
template <bool kMayAdapt>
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
      } else if (!kMayAdapt) {
        is_near = is_near & (static_cast<uint32_t>(cell - axis.fixed_start(window)) <
                             static_cast<uint32_t>(axis.kernel));
      } else if (axis.input > 1) {
        is_near = is_near & axis.cells(window).holds(cell);
      }
    }
  }

  Extent at;
  bool exists;
  bool is_near = true;  // in the seat's own window
};

inline constexpr int kElsewhere = -1;

// Where in the tile's box the seat's target is, or kElsewhere.
template <bool kMayAdapt>
__device__ __forceinline__ int locate(const PlacePlan& plan, const Tile& tile, const Seat& seat,
                                      const FaultSink& fault, bool& met_stray) {
  if (!seat.present) return kElsewhere;
  const Target<kMayAdapt> target(plan, seat);
  if (!(target.exists & target.is_near)) {
    if (!target.exists) fault.record(seat.index);
    met_stray = met_stray | target.exists;
    return kElsewhere;
  }
  bool inside = true;
  Extent at = target.at;
#pragma unroll
  for (int a = 1; a < kBoxAxes; ++a) {
    at[a] -= tile.origin[a];
    if (a < kInnerAxis)
      inside = inside & (static_cast<uint32_t>(at[a]) < static_cast<uint32_t>(tile.extent[a]));
  }
  return inside ? dot(at, plan.cells.pitch) : kElsewhere;
}

// What happens where several windows name one cell.
enum class Clash : uint8_t { kImpossible, kLastWins, kAdds };

template <class T, Clash kClash>
using Held = std::conditional_t<kClash == Clash::kAdds, Sum<T>, T>;

// The whole block calls this. `number` counts the first seat row-major in the tile.
template <Clash kClash, class T>
__device__ __forceinline__ void put_values(const PlacePlan& plan, const Seat (&seats)[kPlaceBatch],
                                           const int (&cells)[kPlaceBatch],
                                           const T (&values)[kPlaceBatch], int number,
                                           Held<T, kClash>* box) {
  const auto for_each_inside = [&](const auto& visit) {
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (cells[n] != kElsewhere) visit(n);
    }
  };
  if constexpr (kClash == Clash::kImpossible) {
    for_each_inside([&](int n) { box[cells[n]] = values[n]; });
  } else if constexpr (kClash == Clash::kLastWins) {
    int* writers = shared_at<int>(plan.writers_offset);
    const auto writer = [&](int n) -> int { return number + n * blockDim.x; };
    for_each_inside([&](int n) { atomicMax(writers + cells[n], writer(n)); });
    __syncthreads();
    for_each_inside([&](int n) {
      if (writers[cells[n]] == writer(n)) box[cells[n]] = values[n];
    });
    __syncthreads();
  } else {
    int phases[kPlaceBatch] = {};
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      if (plan.phases[a].divisor() == 1) continue;
#pragma unroll
      for (int n = 0; n < kPlaceBatch; ++n) {
        uint32_t window = seats[n].at[a + 1];
        phases[n] = phases[n] * plan.phases[a].divisor() + plan.phases[a].take_digit(window);
      }
    }
#pragma unroll 1
    for (int phase = 0; phase < plan.phase_count; ++phase) {
      for_each_inside([&](int n) {
        if (phases[n] == phase) box[cells[n]] += static_cast<Sum<T>>(values[n]);
      });
      __syncthreads();
    }
  }
}

// A block fills a tile of x in shared memory.
template <class T, Clash kClash>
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
  auto* box = shared_at<Held<T, kClash>>(0) + misalignment(x, kPerChunk<T>);

  bool met_stray = false;
#pragma unroll 1
  for (int first = 0; first < plan.seat_count; first += kPlaceBatch * blockDim.x) {
    Seat seats[kPlaceBatch];
    take_seats(plan, windows, first + threadIdx.x, data.index, base, seats);
    T values[kPlaceBatch];
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) values[n] = y[static_cast<uint32_t>(seats[n].offset)];
    if (first == 0) {
      for (int i = threadIdx.x; i < plan.shared_bytes / kChunkBytes; i += blockDim.x)
        shared_at<uint4>(0)[i] = {};
      __syncthreads();
    }
    int cells[kPlaceBatch];
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n)
      cells[n] = locate<kClash == Clash::kAdds>(plan, tile, seats[n], data.fault, met_stray);
    put_values<kClash>(plan, seats, cells, values, first + threadIdx.x, box);
  }
  met_stray = __syncthreads_or(met_stray) != 0;
  drain_box(plan.cells, tile.extent, box, x);
  if (data.stray_flags != nullptr && threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
}

// Whether a later window over the seat's cell names it too. `base` is the position of the tile's
// first outer slice in the index.
__device__ __forceinline__ bool is_overwritten(const PlacePlan& plan, const Seat& seat,
                                               const Extent& cell, const void* index,
                                               int64_t base) {
  const auto& [depth, height, width] = plan.problem.axis;
  const Extent& stride = plan.window_stride;
  const Range<int> ds = depth.windows_over(cell[1]);
  const Range<int> hs = height.windows_over(cell[2]);
  const Range<int> ws = width.windows_over(cell[3]);
  base += seat.at[kOuterAxis] * stride[kOuterAxis] + seat.at[kInnerAxis];
  int h = seat.at[2];
  int w = seat.at[3] + 1;
#pragma unroll 1
  for (int d = seat.at[1]; d < ds.end; ++d, h = hs.begin) {
#pragma unroll 1
    for (; h < hs.end; ++h, w = ws.begin) {
#pragma unroll 1
      for (; w < ws.end; ++w) {
        const int row =
            (cell[1] - depth.fixed_start(d)) * height.kernel + cell[2] - height.fixed_start(h);
        const int64_t same =
            plan.compact ? row * width.kernel + cell[3] - width.fixed_start(w) : seat.index;
        if (load_index(index, plan.index_bytes,
                       base + (d * stride[1] + h * stride[2] + w * stride[3])) == same)
          return true;
      }
    }
  }
  return false;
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
    auto pixel = static_cast<int>(seat.index);
    bool exists = static_cast<uint64_t>(seat.index) < plan.index_limit;
    if (plan.compact || data.stray_flags != nullptr) {
      const Target<false> target(plan, seat);
      exists = target.exists;
      met_stray = met_stray | (exists & !target.is_near);
      if (kOverlaps && exists && target.is_near &&
          is_overwritten(plan, seat, target.at, data.index, base))
        continue;
      pixel =
          (target.at[1] * plan.problem.axis[1].input + target.at[2]) * plan.problem.axis[2].input +
          target.at[3];
    }
    if (exists) {
      values[n] = x[int64_t{seat.at[kOuterAxis]} * plan.input_slice +
                    (pixel * plan.problem.inner + seat.at[kInnerAxis])];
    } else {
      data.fault.record(seat.index);
    }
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
