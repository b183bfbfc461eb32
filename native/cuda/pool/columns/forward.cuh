// The tiled forward pooling kernel, for any reducer.
#pragma once

#include "cuda/pool/columns/writers.cuh"

namespace pyops::cuda {

template <class Lanes, class AddressOf>
__device__ __forceinline__ void pool_column(const ColumnTiling& tiling, const Tile& tile,
                                            uint32_t number, const ReducerArguments& arguments,
                                            const ForwardOperands& data,
                                            const AddressOf& address_of) {
  using Reducer = typename Lanes::Reducer;
  ColumnPlace place;
  if (!place_column(tiling, tile, number, Lanes::kForm.lane_axis, Lanes::kForm.lanes, place))
    return;
  const Column<Lanes> column(tiling, place.window, place.length, address_of);
  Reducer reducer{};
  reducer.arguments = arguments;
  reducer.arguments.scale = 1;  // as a constant
  if constexpr (Reducer::kDivides) {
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
__global__ void __launch_bounds__(kColumnThreads, kLeastBlocks<Lanes>)
    pool_tiles(const __grid_constant__ ColumnTiling tiling, const ReducerArguments arguments,
               const ForwardOperands data) {
  using Element = typename Lanes::Element;
  const auto* x = static_cast<const Element*>(data.x);
  look_ahead(tiling.lookahead, x);
  const Tile tile = tiling.grid.tile_of(blockIdx.x);
  if constexpr (Lanes::kForm.lane_axis != LaneAxis::kNone) {
    pool_column<Lanes>(tiling, tile, threadIdx.x, arguments, data, [&](const Extent& cell) {
      return reinterpret_cast<const char*>(settled_global(x + position_in_input(tiling, cell)));
    });
  } else {
    Tile read = tile;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      const Range<int> cells =
          cells_read(known_axis<Lanes::kShape>(tiling, a), tile.origin[a + 1], tile.extent[a + 1]);
      read.origin[a + 1] = cells.begin;
      read.extent[a + 1] = cells.end - cells.begin;
    }
    const Element* box =
        start_box_load(tiling.input, read.extent, x, position_in_input(tiling, read.origin),
                       shared_at<Element>(0));
    wait_for_boxes();
#pragma unroll 1
    for (int number = threadIdx.x; number < tiling.column_count; number += blockDim.x) {
      pool_column<Lanes>(tiling, tile, number, arguments, data, [&](Extent cell) {
#pragma unroll
        for (int a = 0; a < kBoxAxes; ++a) cell[a] -= read.origin[a];
        return reinterpret_cast<const char*>(box + settled(dot(cell, tiling.input.pitch)));
      });
    }
  }
}

using ForwardKernel = ColumnKernel<void (*)(ColumnTiling, ReducerArguments, ForwardOperands)>;
using ForwardKernels = std::vector<ForwardKernel>;

template <class Lanes>
ForwardKernel kernel_with() {
  return {pool_tiles<Lanes>, Lanes::kForm};
}

// `Single` takes one element a word. `Packed` may take more, and kWords of them make a vector.
template <class Single, class Packed, int kWords, int kShape, class InRows = Single>
ForwardKernels usual_kernels() {
  constexpr bool kHalvesBytes =
      sizeof(typename Single::Element) == 1 && kWindowShapes[kShape].kernel == 2;
  // Lanes are faster on these.
  if constexpr (kShape == kAnyWindow || kHalvesBytes) {
    return {};
  } else {
    constexpr int kFitting = kPerChunk<typename Single::Element> / kWindowShapes[kShape].stride;
    constexpr int kMost = sizeof(typename Single::Element) == 1 ? 8 : 4;
    return {kernel_with<ChannelLanes<Packed, kWords, kShape>>(),
            kernel_with<RowLanes<InRows, lesser(kFitting, kMost), kShape>>(),
            kernel_with<ChannelLanes<Single, 1, kShape>>()};
  }
}

// For a reducer with one element a word.
template <class Reducer, int kShape>
ForwardKernels plain_kernels() {
  return usual_kernels<Reducer, Reducer, lesser(kPerChunk<typename Reducer::Element>, 4), kShape>();
}

template <class T, bool kLeast>
ForwardKernels extreme_kernels(int shape) {
  constexpr bool kIsUsual = sizeof(T) <= 2 || std::is_same_v<T, float>;
  return visit_shape<kIsUsual>(shape, [](auto known) {
    constexpr int kShape = decltype(known)::value;
    if constexpr (kIsHalf<T>) {
      return usual_kernels<HalfMax<T, T, kLeast>, HalfMax<T, typename HalfPairs<T>::Pair, kLeast>,
                           4, kShape>();
    } else {
      return plain_kernels<Max<T, kLeast>, kShape>();
    }
  });
}

// None for unusual windows and types. Each is a file of its own, so that they compile side by side.
ForwardKernels max_kernels(const MarchedProblem& problem);
ForwardKernels min_kernels(const MarchedProblem& problem);  // of floats, without an index
ForwardKernels argmax_kernels(const MarchedProblem& problem);
ForwardKernels average_kernels(const MarchedProblem& problem);
ForwardKernels integer_average_kernels(const MarchedProblem& problem);
ForwardKernels lp_kernels(const MarchedProblem& problem);

}  // namespace pyops::cuda
