// One thread's walk along the march axis of forward pooling.
#pragma once

#include "cuda/pool/columns/lanes.cuh"

namespace pyops::cuda {

// Reads a column of input and hands each window's States to a sink. Slices on padding are treated
// as lanes.cuh treats taps.
template <class Lanes>
class Column {
 public:
  using Reducer = typename Lanes::Reducer;
  using States = typename Lanes::States;

  // `window` is the column's first output. `address_of` gives an input element's bytes.
  template <class AddressOf>
  __device__ __forceinline__ Column(const ColumnTiling& tiling, const Extent& window, int length,
                                    const AddressOf& address_of)
      : march_(known_axis<Lanes::kShape>(tiling, 0)),
        windows_{settled(window[1]), settled(window[1] + length)},
        lanes_(tiling, window[3]),
        first_slice_(settled(greater(march_.start(window[1]), 0))),
        prefetches_(tiling.prefetches) {
    constexpr uint32_t kElementBytes = sizeof(typename Lanes::Element);
    const SmallAxis rows = known_axis<Lanes::kShape>(tiling, 1);
    const Range<int> taps = rows.taps(window[2]);
    const int first_row = rows.start(window[2]) + taps.begin * rows.dilation;
    source_ = address_of(Extent{window[0], first_slice_, first_row, lanes_.first_cell, window[4]});
    slice_bytes_ = tiling.input.pitch[1] * kElementBytes;
    row_bytes_ = tiling.input.pitch[2] * kElementBytes * rows.dilation;
    rows_ = settled(taps.end - taps.begin);
    last_slice_ =
        settled(lesser(march_.start(windows_.end - 1) + march_.extent(), march_.input) - 1);
    codes_per_row_ = known_axis<Lanes::kShape>(tiling, 2).kernel;
    codes_per_slice_ = rows.kernel * codes_per_row_;
    first_code_ = taps.begin * codes_per_row_ + lanes_.first_code;
    if (Reducer::kHasCodes) first_code_ = settled(first_code_);
  }

  // Calls `sink(window, states)` for each window in order. Codes count within that window.
  template <class Sink>
  __device__ __forceinline__ void walk(const Reducer& reducer, Sink& sink) const {
    if constexpr (kKnown.slides()) {
      slide(reducer, sink);
    } else {
      step(reducer, sink);
    }
  }

  // Reads a tap of one of the windows of RowLanes again.
  __device__ __forceinline__ auto cell_at(const ColumnTiling& tiling, int window, int lane,
                                          uint32_t code) const {
    const int tap = tiling.taps[1].take_digit(code);
    const int row = tiling.taps[0].take_digit(code) - first_code_ / kKnown.kernel;
    const int slice = march_.start(window) + static_cast<int>(code) - first_slice_;
    const auto* cells = reinterpret_cast<const typename Lanes::Element*>(
        source_ + (slice * slice_bytes_ + row * row_bytes_));
    return cells[lane * Lanes::kLaneStride + tap - kKnown.usual_padding()];
  }

 private:
  static constexpr WindowShape kKnown = Lanes::kKnown;
  static constexpr int kPrefetchSlices = 4;  // about a turn ahead
  static constexpr int kTurn = Lanes::kForm.turn;

  static __device__ __forceinline__ States merged(States states, const States& later) {
#pragma unroll
    for (int w = 0; w < Lanes::kWords; ++w) states[w] = Reducer::merge(states[w], later[w]);
    return states;
  }

  static __device__ __forceinline__ States moved(States states, int codes) {
    if constexpr (Reducer::kHasCodes) {
#pragma unroll
      for (auto& state : states) state = Reducer::moved(state, codes);
    }
    return states;
  }

  [[nodiscard]] __device__ __forceinline__ const char* slice_at(int slice) const {
    return source_ + uint64_t{static_cast<uint32_t>(slice - first_slice_)} * slice_bytes_;
  }

  // The cross-sections of N slices at once, so that their loads are in flight together.
  template <int N>
  __device__ __forceinline__ void reduce_slices(const Reducer& reducer, const int (&slices)[N],
                                                States* states) const {
    const char* rows[N];
#pragma unroll
    for (int n = 0; n < N; ++n) rows[n] = slice_at(slices[n]);
    // Memory serves alternate rows slowly, so the second is asked for along with the first.
    if (Lanes::kForm.lane_axis == LaneAxis::kRow && kKnown.stride > 1 && rows_ > 1) {
#pragma unroll
      for (const char* row : rows) prefetch(row + row_bytes_);
    }
    int code = first_code_;
    lanes_.template reduce<true>(reducer, rows, code, states);
#pragma unroll 1
    for (int row = 1; row < rows_; ++row) {
#pragma unroll
      for (const char*& address : rows) {
        address += row_bytes_;
        if (Lanes::kForm.lane_axis != LaneAxis::kNone) address = settled_global(address);
      }
      lanes_.template reduce<false>(reducer, rows, code += codes_per_row_, states);
    }
  }

  // N slices from `first` on, with codes that count from the column's first slice.
  template <int N>
  __device__ __forceinline__ void fill(const Reducer& reducer, int first, States* states) const {
    int slices[N];
#pragma unroll
    for (int n = 0; n < N; ++n) slices[n] = lesser(greater(first + n, 0), last_slice_);
    if (Lanes::kForm.lane_axis != LaneAxis::kNone && prefetches_) {
#pragma unroll
      for (int n = 0; n < N; ++n) {
        const char* ahead = slice_at(lesser(slices[n] + kPrefetchSlices, last_slice_));
        prefetch(ahead);
      }
    }
    reduce_slices(reducer, slices, states);
#pragma unroll
    for (int n = 0; n < N; ++n) {
      states[n] = moved(states[n], (slices[n] - march_.start(windows_.begin)) * codes_per_slice_);
      if (Reducer::kSums && slices[n] != first + n) states[n] = States{};
    }
  }

  // Each slice is reduced once, and serves every window that covers it.
  template <class Sink>
  __device__ __forceinline__ void slide(const Reducer& reducer, Sink& sink) const {
    constexpr int kKept = kKnown.kernel - kKnown.stride;
    constexpr int kFresh = kTurn * kKnown.stride;
    States ring[kKept + kFresh];
    if constexpr (kKept > 0) fill<kKept>(reducer, march_.start(windows_.begin), ring);
#pragma unroll 1
    for (int window = windows_.begin; window < windows_.end; window += kTurn) {
      fill<kFresh>(reducer, march_.start(window) + kKept, ring + kKept);
      const auto states = merge_runs<kKnown.kernel, kKnown.stride, kTurn>(ring, merged);
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        if (n > 0 && window + n >= windows_.end) return;
        const int passed = (window + n - windows_.begin) * kKnown.stride;
        sink(window + n, moved(states[n], -passed * codes_per_slice_));
      }
#pragma unroll
      for (int k = 0; k < kKept; ++k) ring[k] = ring[kFresh + k];
    }
  }

  // Each window is reduced on its own.
  template <class Sink>
  __device__ __forceinline__ void step(const Reducer& reducer, Sink& sink) const {
#pragma unroll 1
    for (int window = windows_.begin; window < windows_.end; window += kTurn) {
      Range<int> taps[kTurn];
      int starts[kTurn];
      int most_taps = 0;
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        const int nearest = lesser(window + n, windows_.end - 1);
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
          if (Reducer::kSums && taps[n].begin + k >= taps[n].end) continue;
          totals[n] = k == 0 ? states[n] : merged(totals[n], states[n]);
        }
      }
#pragma unroll
      for (int n = 0; n < kTurn; ++n) {
        if (n > 0 && window + n >= windows_.end) return;
        sink(window + n, totals[n]);
      }
    }
  }

  SmallAxis march_;
  Range<int> windows_;
  Lanes lanes_;
  int first_slice_;
  int last_slice_;
  bool prefetches_;
  const char* source_;  // the first tap on the input, in `first_slice_`
  uint32_t slice_bytes_;
  uint32_t row_bytes_;
  int rows_;  // on the input
  int codes_per_row_;
  int codes_per_slice_;
  int first_code_;
};

}  // namespace pyops::cuda
