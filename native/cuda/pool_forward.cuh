// The tiled forward pooling kernel, for any reducer.
#pragma once

#include <vector>

#include "cuda/pool_writers.cuh"

namespace pyops::cuda {

// The position of a point in a dense array with these four last sizes.
__device__ __forceinline__ int64_t position_of(const Extent& point, const std::array<int, 4>& sizes) {
  uint64_t position = static_cast<uint32_t>(point[0]);
#pragma unroll
  for (int a = 1; a < kBoxAxes; ++a) {
    position = position * static_cast<uint32_t>(sizes[a - 1]) + static_cast<uint32_t>(point[a]);
  }
  return static_cast<int64_t>(position);
}

template <class Lanes, class AddressOf>
__device__ __forceinline__ void pool_column(const ForwardTiling& tiling, const Tile& tile,
                                            uint32_t number, const IntegerOrder& order,
                                            const ForwardOperands& data,
                                            const AddressOf& address_of) {
  using Reducer = typename Lanes::Reducer;
  constexpr int kLaneAxis = Lanes::kForm.lane_axis == LaneAxis::kRow ? 3 : kInnerAxis;
  ColumnPlace place;
  bool inside = true;
#pragma unroll
  for (int a = kInnerAxis; a >= 0; --a) {
    int offset = a > 0 ? tiling.columns[a].take_digit(number) : number;
    offset *= a == kLaneAxis ? Lanes::kForm.lanes : a == 1 ? tiling.strip : 1;
    place.window[a] = tile.origin[a] + offset;
    inside = inside & (offset < tile.extent[a]);
    if (a == 1) place.length = lesser(tiling.strip, tile.extent[1] - offset);
  }
  if (!inside) return;
  const auto& [march, rows, taps] = tiling.axis;
  place.position = settled(position_of(place.window, {march.output, rows.output, taps.output, tiling.inner}));
  const Column<Lanes> column(tiling, place.window, place.length, address_of);
  Reducer reducer{};
  reducer.arguments = {order, 1.0F};
  if constexpr (Reducer::kSums) {
    write_averages(tiling, column, place, reducer, data);
  } else if constexpr (Reducer::kHasCodes) {
    write_values_and_indices(tiling, column, place, reducer, data);
  } else {
    write_values(tiling, column, place, reducer, data);
  }
}

// Registers for 768 threads on a multiprocessor, or 512 where a thread's slices are large.
template <class Lanes>
inline constexpr int kLeastBlocks =
    sizeof(typename Lanes::States) * (Lanes::kKnown.kernel + 1) > 96 ? 2 : 3;

template <class Lanes>
__global__ void __launch_bounds__(kForwardThreads, kLeastBlocks<Lanes>)
    pool_tiles(const __grid_constant__ ForwardTiling tiling, const IntegerOrder order,
               const ForwardOperands data) {
  using Element = typename Lanes::Element;
  const auto* x = static_cast<const Element*>(data.x);
  const auto position_in_x = [&](const Extent& cell) {
    const auto& [march, rows, taps] = tiling.axis;
    return position_of(cell, {march.input, rows.input, taps.input, tiling.inner});
  };
  const Tile tile = tiling.grid.tile_of(blockIdx.x);
  if constexpr (Lanes::kForm.lane_axis != LaneAxis::kNone) {
    pool_column<Lanes>(tiling, tile, threadIdx.x, order, data,
                       [&](const Extent& cell) { return reinterpret_cast<const char*>(settled_global(x + position_in_x(cell))); });
  } else {
    Tile read = tile;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      const Range<int> cells = cells_read(known_axis<Lanes::kShape>(tiling, a), tile.origin[a + 1], tile.extent[a + 1]);
      read.origin[a + 1] = cells.begin;
      read.extent[a + 1] = cells.end - cells.begin;
    }
    const Element* box = start_box_load(tiling.input, read.extent, x, position_in_x(read.origin),
                                        shared_at<Element>(0));
    wait_for_boxes();
#pragma unroll 1
    for (int number = threadIdx.x; number < tiling.column_count; number += blockDim.x) {
      pool_column<Lanes>(tiling, tile, number, order, data, [&](Extent cell) {
#pragma unroll
        for (int a = 0; a < kBoxAxes; ++a) cell[a] -= read.origin[a];
        return reinterpret_cast<const char*>(box + settled(dot(cell, tiling.input.pitch)));
      });
    }
  }
}

struct ForwardKernel {
  void (*function)(ForwardTiling, IntegerOrder, ForwardOperands);
  ColumnForm form;
};

// A reducer's kernels for one window shape, best first. All add in the same order, and the last
// suits any width and address.
using ForwardKernels = std::vector<ForwardKernel>;

template <class Lanes>
ForwardKernel kernel_with() {
  return {pool_tiles<Lanes>, Lanes::kForm};
}

// Calls `visit` with the shape as a type. Only the types that networks and images are made of get
// kernels for particular shapes, which keeps the build short.
template <bool kSpecialised, int kFrom = 0, class Visit>
ForwardKernels visit_shape(int shape, const Visit& visit) {
  if constexpr (!kSpecialised || kFrom == kAnyWindow) {
    return visit(std::integral_constant<int, kAnyWindow>{});
  } else {
    if (shape == kFrom) return visit(std::integral_constant<int, kFrom>{});
    return visit_shape<true, kFrom + 1>(shape, visit);
  }
}

// `Single` takes one element a word. `Packed` may take more, and kWords of them make a vector.
template <class Single, class Packed, int kWords, int kShape, class InRows = Single>
ForwardKernels usual_kernels() {
  ForwardKernels kernels{kernel_with<ChannelLanes<Packed, kWords, kShape>>()};
  if constexpr (kShape != kAnyWindow) {
    constexpr int kFitting = kPerChunk<typename Single::Element> / kWindowShapes[kShape].stride;
    constexpr int kMost = sizeof(typename Single::Element) == 1 ? 8 : 4;
    kernels.push_back(kernel_with<RowLanes<InRows, lesser(kFitting, kMost), kShape>>());
  }
  kernels.push_back(kernel_with<ChannelLanes<Single, 1, kShape>>());
  return kernels;
}

// Each is a file of its own, so that they compile side by side.
ForwardKernels max_kernels(const ForwardProblem& problem);
ForwardKernels argmax_kernels(const ForwardProblem& problem);
ForwardKernels average_kernels(const ForwardProblem& problem);

}  // namespace pyops::cuda
