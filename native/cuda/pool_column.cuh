// One thread's walk along the march axis of forward pooling.
#pragma once

#include "cuda/pool_forward_tiling.h"
#include "cuda/pool_reducers.cuh"

namespace pyops::cuda {

// Reads a column of input, kWords at a time, and hands each window's State to a sink.
//
// A tap that falls on padding reads the nearest one that doesn't, so no load is conditional. Seeing
// an element twice can't change a maximum, and a sum leaves the repeat out.
template <class Reducer, int kWords, int kShapeNumber>
class Column {
 public:
  using Element = typename Reducer::Element;
  using Words = Pack<typename Reducer::Word, kWords>;
  using States = std::array<typename Reducer::State, kWords>;
  static constexpr WindowShape kShape = kWindowShapes[kShapeNumber];
  static constexpr int kTurn = outputs_per_turn(kShape, sizeof(Words));

  // `source` is the input element at `corner`, in this column's outer slice and channel. `window`
  // is the column's first output.
  __device__ __forceinline__ Column(const ForwardTiling& tiling, const Element* source,
                                    const Extent& corner, const Extent& window)
      : march_(march_of(tiling)), first_slice_(corner[1]) {
    const SmallAxis& rows = tiling.axis[1];
    const SmallAxis& taps = tiling.axis[2];
    const Extent& pitch = tiling.input.pitch;
    const Range<int> row_range = rows.taps(window[2]);
    const Range<int> tap_range = taps.taps(window[3]);
    const int row = rows.start(window[2]) + row_range.begin * rows.dilation - corner[2];
    const int tap = taps.start(window[3]) + tap_range.begin * taps.dilation - corner[3];
    source_ = reinterpret_cast<const char*>(source + (row * pitch[2] + tap * pitch[3]));
    slice_bytes_ = pitch[1] * kElementBytes;
    row_bytes_ = static_cast<uint32_t>(pitch[2] * kElementBytes) * rows.dilation;
    tap_bytes_ = static_cast<uint32_t>(pitch[3] * kElementBytes) * taps.dilation;
    rows_ = row_range.end - row_range.begin;
    taps_ = tap_range.end - tap_range.begin;
    codes_per_row_ = kShape.row_taps > 0 ? kShape.row_taps : taps.kernel;
    codes_per_slice_ = rows.kernel * codes_per_row_;
    first_code_ = row_range.begin * codes_per_row_ + tap_range.begin;
  }

  static __device__ __forceinline__ SmallAxis march_of(const ForwardTiling& tiling) {
    SmallAxis march = tiling.axis[0];
    if constexpr (kShape.slides()) {
      march.kernel = kShape.march_kernel;
      march.stride = kShape.march_stride;
      march.dilation = 1;
    }
    return march;
  }

  // Calls `sink(window, states)` for each window in order. Codes count within that window.
  template <class Sink>
  __device__ __forceinline__ void walk(const Reducer& reducer, Range<int> windows,
                                       Sink& sink) const {
    if constexpr (kShape.slides()) {
      slide(reducer, windows, sink);
    } else {
      step(reducer, windows, sink);
    }
  }

 private:
  static constexpr int kElementBytes = sizeof(Element);

  static __device__ __forceinline__ void merge(States& states, const States& later, bool counts) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      if (!Reducer::kSums || counts) states[w] = Reducer::merge(states[w], later[w]);
    }
  }

  static __device__ __forceinline__ States moved(States states, int codes) {
    if constexpr (Reducer::kHasCodes) {
#pragma unroll
      for (auto& state : states) state = Reducer::moved(state, codes);
    }
    return states;
  }

  __device__ __forceinline__ States read(const Reducer& reducer, uint32_t offset, int code) const {
    const Words words = *reinterpret_cast<const Words*>(source_ + offset);
    States states;
#pragma unroll
    for (int w = 0; w < kWords; ++w) states[w] = reducer.lift(words.at[w], code);
    return states;
  }

  template <bool kStarts, int N>
  __device__ __forceinline__ void reduce_row(const Reducer& reducer, const uint32_t (&slices)[N],
                                             uint32_t offset, int code, States* states) const {
    const auto take = [&](int tap, bool starts, bool counts) {
#pragma unroll
      for (int n = 0; n < N; ++n) {
        const States next = read(reducer, slices[n] + offset + tap * tap_bytes_, code + tap);
        if (starts) {
          states[n] = next;
        } else {
          merge(states[n], next, counts);
        }
      }
    };
    take(0, kStarts, true);
    if constexpr (kShape.row_taps > 0) {
#pragma unroll
      for (int tap = 1; tap < kShape.row_taps; ++tap)
        take(lesser(tap, taps_ - 1), false, tap < taps_);
    } else {
#pragma unroll 1
      for (int tap = 1; tap < taps_; ++tap) take(tap, false, true);
    }
  }

  // The cross-sections of N slices at once, so that their loads are in flight together.
  template <int N>
  __device__ __forceinline__ void reduce_slices(const Reducer& reducer, const int (&slices)[N],
                                                States* states) const {
    uint32_t offsets[N];
#pragma unroll
    for (int n = 0; n < N; ++n) offsets[n] = (slices[n] - first_slice_) * slice_bytes_;
    reduce_row<true>(reducer, offsets, 0, first_code_, states);
#pragma unroll 1
    for (int row = 1; row < rows_; ++row) {
      reduce_row<false>(reducer, offsets, row * row_bytes_, first_code_ + row * codes_per_row_,
                        states);
    }
  }

  // Overlapping windows: each slice is reduced once, and serves every window that covers it.
  template <class Sink>
  __device__ __forceinline__ void slide(const Reducer& reducer, Range<int> windows,
                                        Sink& sink) const {
    constexpr int kKept = kShape.march_kernel - kShape.march_stride;
    constexpr int kFresh = kTurn * kShape.march_stride;
    const int origin = march_.start(windows.begin);
    const int last = lesser(march_.start(windows.end - 1) + march_.kernel, march_.input) - 1;
    States ring[kKept + kFresh];
    const auto fill = [&]<int N>(std::integral_constant<int, N>, int first, States* states) {
      int slices[N];
#pragma unroll
      for (int n = 0; n < N; ++n) slices[n] = lesser(greater(first + n, 0), last);
      reduce_slices(reducer, slices, states);
#pragma unroll
      for (int n = 0; n < N; ++n) {
        states[n] = moved(states[n], (slices[n] - origin) * codes_per_slice_);
        if (Reducer::kSums && slices[n] != first + n) states[n] = States{};
      }
    };
    fill(std::integral_constant<int, kKept>{}, origin, ring);
#pragma unroll 1
    for (int window = windows.begin; window < windows.end; window += kTurn) {
      fill(std::integral_constant<int, kFresh>{}, march_.start(window) + kKept, ring + kKept);
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        States states = ring[n * kShape.march_stride];
#pragma unroll
        for (int k = 1; k < kShape.march_kernel; ++k) {
          merge(states, ring[n * kShape.march_stride + k], true);
        }
        if (n == 0 || window + n < windows.end) {
          sink(window + n, moved(states, (origin - march_.start(window + n)) * codes_per_slice_));
        }
      }
#pragma unroll
      for (int k = 0; k < kKept; ++k) ring[k] = ring[kFresh + k];
    }
  }

  // Any windows: each is reduced on its own.
  template <class Sink>
  __device__ __forceinline__ void step(const Reducer& reducer, Range<int> windows,
                                       Sink& sink) const {
#pragma unroll 1
    for (int window = windows.begin; window < windows.end; window += kTurn) {
      Range<int> taps[kTurn];
      int starts[kTurn];
      int most_taps = 0;
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        const int nearest = lesser(window + n, windows.end - 1);
        taps[n] = march_.taps(nearest);
        starts[n] = march_.start(nearest);
        most_taps = greater(most_taps, taps[n].end - taps[n].begin);
      }
      States totals[kTurn] = {};
#pragma unroll 1
      for (int k = 0; k < most_taps; ++k) {
        int tap[kTurn];
        int slices[kTurn];
        States states[kTurn];
#pragma unroll
        for (int n = 0; n < kTurn; ++n) {
          tap[n] = lesser(taps[n].begin + k, taps[n].end - 1);
          slices[n] = starts[n] + tap[n] * march_.dilation;
        }
        reduce_slices(reducer, slices, states);
#pragma unroll
        for (int n = 0; n < kTurn; ++n) {
          states[n] = moved(states[n], tap[n] * codes_per_slice_);
          if (!Reducer::kSums && k == 0) totals[n] = states[n];
          merge(totals[n], states[n], taps[n].begin + k < taps[n].end);
        }
      }
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        if (n == 0 || window + n < windows.end) sink(window + n, totals[n]);
      }
    }
  }

  SmallAxis march_;
  int first_slice_;
  const char* source_;  // the first tap on the input, in the slice `first_slice_`
  uint32_t slice_bytes_;
  uint32_t row_bytes_;
  uint32_t tap_bytes_;
  int rows_;  // on the input
  int taps_;  // of a row, on the input
  int codes_per_row_;
  int codes_per_slice_;
  int first_code_;
};

}  // namespace pyops::cuda
