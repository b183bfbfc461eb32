// Where a walking thread's windows are, and how it steps to the next ones.
#pragma once

#include "cuda/pool/pieces/shared_place.cuh"
#include "cuda/pool/pieces/walk_plan.h"

namespace pyops::cuda {

template <class T>
using Bundle = std::array<T, kBundle>;

// A thread's windows.
struct WalkSeat {
  Bundle<SharedPlace> first;
  Bundle<int> is_narrow;     // whether its rows are short
  Bundle<int> windows_left;  // along the walk
  Bundle<uint32_t> first_index;
  int position;  // of the first, from the tile's first result
  uint32_t remainder;
  // Of slices and rows. Off the walk, these are 0 or beyond any remainder.
  std::array<uint32_t, 2> thresholds;

  [[nodiscard]] __device__ __forceinline__ int shortfall(int a) const {
    return remainder < thresholds[a - 1] ? 1 : 0;
  }

  [[nodiscard]] __device__ __forceinline__ int size(const WalkPlan& plan, int a) const {
    return plan.axis[a].longest - shortfall(a);
  }

  __device__ __forceinline__ void advance(const WalkStep& step) {
    remainder += step.remainder;
    int cells = step.cells;
    if (remainder >= step.denominator) {
      remainder -= step.denominator;
      ++cells;
    }
    position += step.output;
#pragma unroll
    for (int n = 0; n < kBundle; ++n) {
      windows_left[n] -= step.windows;
      // Past its last window a thread goes on reading that one.
      if (windows_left[n] > 0) first[n] += cells * step.pitch;
      first_index[n] += cells * step.index_per_cell;
    }
    if (windows_left[0] <= 0) remainder = 0;
  }
};

// `cells` is where the tile's first window starts, and `box` where that is in shared memory.
__device__ __forceinline__ WalkSeat find_seat(const WalkPlan& plan, const Tile& tile,
                                              const Extent& cells, int box, int bytes,
                                              uint32_t number) {
  WalkSeat seat{};
  bool exists = static_cast<int>(number) < plan.seat_count;
  const int channel = plan.channels.take_digit(number);
  const int column = plan.axis[3].seats.take_digit(number);
  exists = exists && channel < tile.extent[kInnerAxis];
  seat.position = channel + column * plan.axis[3].output_stride;
  int offset = channel * bytes;
  int windows_left = 0;
  uint32_t first_index = 0;
#pragma unroll
  for (int a = 2; a > 0; --a) {
    const WalkAxis& axis = plan.axis[a];
    if (axis.is_trivial) continue;
    const int place = axis.seats.take_digit(number);
    const auto [start, remainder] = axis.window(tile.origin[a] + place);
    const int left = tile.extent[a] - place;
    exists = exists && left > 0;
    offset += (start - cells[a]) * axis.pitch;
    seat.position += place * axis.output_stride;
    first_index += start * axis.index_per_start;
    seat.thresholds[a - 1] = axis.is_walked               ? axis.threshold
                             : remainder < axis.threshold ? UINT32_MAX
                                                          : 0;
    windows_left = axis.is_walked ? left : windows_left;
    seat.remainder = axis.is_walked ? remainder : seat.remainder;
  }
  seat.position += number * plan.axis[kOuterAxis].output_stride;
#pragma unroll
  for (int n = 0; n < kBundle; ++n) {
    const int plane = number + n * plan.bundle_planes;
    const int place = column + n * plan.bundle_columns;
    const auto [start, remainder] = plan.axis[3].window(tile.origin[3] + place);
    const int planes_left = tile.extent[kOuterAxis] - plane;
    const bool is_inside = exists && planes_left > 0 && place < tile.extent[3];
    seat.is_narrow[n] = remainder < plan.axis[3].threshold;
    seat.windows_left[n] = !is_inside                        ? 0
                           : plan.axis[kOuterAxis].is_walked ? planes_left
                                                             : windows_left;
    seat.first_index[n] = first_index + start * plan.axis[3].index_per_start;
    const int own =
        offset + plane * plan.axis[kOuterAxis].pitch + (start - cells[3]) * plan.axis[3].pitch;
    seat.first[n] = SharedPlace(box + (is_inside ? own : 0));
  }
  return seat;
}

}  // namespace pyops::cuda
