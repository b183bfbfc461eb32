// Finds a thread's column.
#pragma once

#include "cuda/box.cuh"
#include "cuda/pool/columns/choice.h"

namespace pyops::cuda {

struct ColumnPlace {
  Extent window;  // the first
  int length;
  int64_t position;  // of the first window's result
};

// The axis with what the shape fixes as constants.
template <int kShape>
__device__ __forceinline__ SmallAxis known_axis(const ColumnTiling& tiling, int a) {
  constexpr WindowShape kKnown = kWindowShapes[kShape];
  SmallAxis axis = tiling.axis[a];
  if constexpr (kKnown.slides()) {
    axis.dilation = 1;
    if (a != 1) axis.kernel = kKnown.kernel;
    if (a == 0) axis.stride = kKnown.stride;
  }
  return axis;
}

// The position of a point in a dense array with these four last sizes.
__device__ __forceinline__ int64_t position_of(const Extent& point,
                                               const std::array<int, 4>& sizes) {
  uint64_t position = static_cast<uint32_t>(point[0]);
#pragma unroll
  for (int a = 1; a < kBoxAxes; ++a) {
    position = position * static_cast<uint32_t>(sizes[a - 1]) + static_cast<uint32_t>(point[a]);
  }
  return static_cast<int64_t>(position);
}

__device__ __forceinline__ int64_t position_in_input(const ColumnTiling& tiling,
                                                     const Extent& cell) {
  const auto& [march, rows, taps] = tiling.axis;
  return position_of(cell, {march.input, rows.input, taps.input, tiling.inner});
}

// False if the tile has no column of this number.
__device__ __forceinline__ bool place_column(const ColumnTiling& tiling, const Tile& tile,
                                             uint32_t number, LaneAxis lane_axis, int lanes,
                                             ColumnPlace& place) {
  bool inside = true;
#pragma unroll
  for (int a = kInnerAxis; a >= 0; --a) {
    int offset = a > 0 ? tiling.columns[a].take_digit(number) : number;
    offset *= a == box_axis_of(lane_axis) ? lanes : a == 1 ? tiling.strip : 1;
    place.window[a] = tile.origin[a] + offset;
    inside = inside & (offset < tile.extent[a]);
    if (a == 1) place.length = lesser(tiling.strip, tile.extent[1] - offset);
  }
  const auto& [march, rows, taps] = tiling.axis;
  place.position =
      settled(position_of(place.window, {march.output, rows.output, taps.output, tiling.inner}));
  return inside;
}

__device__ __forceinline__ void look_ahead(const Lookahead& lookahead, const void* array) {
  if (lookahead.share == 0) return;
  const int64_t first = int64_t{blockIdx.x} * lookahead.share + lookahead.distance;
  const int64_t left = greater<int64_t>(lookahead.array_bytes - first, 0);
  prefetch_together(static_cast<const char*>(array) + first,
                    static_cast<int>(lesser<int64_t>(lookahead.share, left)));
}

// Calls `body` with each number in [kBegin, kEnd) as a type.
template <int kBegin, int kEnd, class Body>
__device__ __forceinline__ void unrolled(const Body& body) {
  if constexpr (kBegin < kEnd) {
    body(std::integral_constant<int, kBegin>{});
    unrolled<kBegin + 1, kEnd>(body);
  }
}

}  // namespace pyops::cuda
