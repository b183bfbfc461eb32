// What becomes of a column's windows: each writer walks the column and stores its results.
#pragma once

#include "cuda/pool/columns/walk.cuh"

namespace pyops::cuda {

struct ForwardOperands {
  const void* x;
  void* y;  // may be null if there is an index
  void* index;
};

template <class Lanes>
__device__ __forceinline__ void write_values(const ColumnTiling& tiling,
                                             const Column<Lanes>& column, const ColumnPlace& place,
                                             const typename Lanes::Reducer& reducer,
                                             const ForwardOperands& data) {
  auto* y = static_cast<typename Lanes::Element*>(data.y) + place.position;
  auto sink = [&](int /*window*/, const typename Lanes::States& states) {
    typename Lanes::Words words;
#pragma unroll
    for (int w = 0; w < Lanes::kWords; ++w) words.at[w] = reducer.value(states[w]);
    store_pack(y, words);
    y += tiling.output_slice;
  };
  column.walk(reducer, sink);
}

template <class Index, int N, class Value>
__device__ __forceinline__ void store_indices(void* index, int64_t position,
                                              const Value& value_of) {
  Pack<Index, N> pack;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) pack.at[lane] = static_cast<Index>(value_of(lane));
  store_pack(static_cast<Index*>(index) + position, pack);
}

template <class Lanes>
__device__ __forceinline__ void write_values_and_indices(const ColumnTiling& tiling,
                                                         const Column<Lanes>& column,
                                                         const ColumnPlace& place,
                                                         const typename Lanes::Reducer& reducer,
                                                         const ForwardOperands& data) {
  using Reducer = typename Lanes::Reducer;
  constexpr int kLanes = Lanes::kForm.lanes;
  const auto& [march, rows, taps] = tiling.axis;
  int64_t position = place.position;
  // The plane index of the window's first tap.
  int64_t origin =
      settled(march.start(place.window[1]) * tiling.plane_stride[0] +
              rows.start(place.window[2]) * tiling.plane_stride[1] + taps.start(place.window[3]));
  auto sink = [&](int window, const typename Lanes::States& states) {
    const auto code = [&](int lane) -> uint32_t {
      const auto state =
          Reducer::moved(states[lane / Reducer::kPerWord], -lane * Lanes::kLaneStride);
      return Reducer::code(state, lane % Reducer::kPerWord);
    };
    if (data.y != nullptr) {
      typename Lanes::Words words;
#pragma unroll
      for (int w = 0; w < Lanes::kWords; ++w) words.at[w] = reducer.value(states[w]);
      if constexpr (Reducer::kRecodes) {
        if (reducer.blurred != 0) {
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane) {
            words.at[lane] = column.cell_at(tiling, window, lane, code(lane));
          }
        }
      }
      store_pack(static_cast<typename Lanes::Element*>(data.y) + position, words);
    }
    if (tiling.index_bytes == 1) {
      store_indices<uint8_t, kLanes>(data.index, position, code);
    } else {
      int64_t indices[kLanes];
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        // Each step to the next row or slice of taps skips the cells between.
        const uint32_t rows_before = code(lane) / Lanes::kKnown.kernel;
        const uint32_t slices_before = tiling.taps[0].divide(rows_before);
        const uint32_t offset = code(lane) * tiling.index_step[2] +
                                rows_before * tiling.index_step[1] +
                                slices_before * tiling.index_step[0] + lane * Lanes::kLaneStride;
        indices[lane] = origin + offset;
      }
      const auto index = [&](int lane) { return indices[lane]; };
      if (tiling.index_bytes == 4) {
        store_indices<int32_t, kLanes>(data.index, position, index);
      } else {
        store_indices<int64_t, kLanes>(data.index, position, index);
      }
      origin += march.stride * tiling.plane_stride[0];
    }
    position += tiling.output_slice;
  };
  column.walk(reducer, sink);
}

// Terms this much smaller can't overflow a sum of 2^16, and a power of two changes no rounding.
inline constexpr float kSafeScale = 0x1p-17F;

// If a sum isn't finite, walks again with smaller terms and replaces just those results.
template <class Lanes>
__device__ __forceinline__ void write_averages(const ColumnTiling& tiling,
                                               const Column<Lanes>& column,
                                               const ColumnPlace& place,
                                               typename Lanes::Reducer reducer,
                                               const ForwardOperands& data) {
  using Reducer = typename Lanes::Reducer;
  using Words = typename Lanes::Words;
  const auto terms = [&](int a, int window) {
    return known_axis<Lanes::kShape>(tiling, a).divisor(window, tiling.count_include_pad);
  };
  typename Reducer::Divisor across[Lanes::kWords];
#pragma unroll
  for (int w = 0; w < Lanes::kWords; ++w) {
    const int window = place.window[3] + (Lanes::kLaneStride > 0 ? w : 0);
    across[w] = Reducer::divisor(settled(terms(1, place.window[2]) * terms(2, window)));
  }
#pragma unroll 1
  for (bool rescuing = false;; rescuing = true) {
    auto* y = static_cast<typename Lanes::Element*>(data.y) + place.position;
    typename Reducer::State spoiled = 0;  // NaN once a sum isn't finite
    auto sink = [&](int window, const typename Lanes::States& sums) {
      const auto along = Reducer::divisor(terms(0, window));
      Words words;
#pragma unroll
      for (int w = 0; w < Lanes::kWords; ++w) {
        words.at[w] = Reducer::value(sums[w], along * across[w]);
        if constexpr (Reducer::kCanOverflow) spoiled += sums[w] * 0;
      }
      if constexpr (Reducer::kCanOverflow) {
        if (rescuing) {
          words = *reinterpret_cast<const Words*>(y);
#pragma unroll
          for (int w = 0; w < Lanes::kWords; ++w) {
            words.at[w] = reducer.rescued(words.at[w], sums[w], along * across[w]);
          }
        }
      }
      store_pack(y, words);
      y += tiling.output_slice;
    };
    column.walk(reducer, sink);
    if (!Reducer::kCanOverflow || rescuing || spoiled == 0) return;
    reducer.arguments.scale = kSafeScale;
  }
}

}  // namespace pyops::cuda
