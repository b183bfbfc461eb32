// A block's passes over its tile: see tiling.h.
#pragma once

#include "cuda/box.cuh"
#include "cuda/pool/axiswise/axiswise.h"
#include "cuda/pool/axiswise/tiling.h"

namespace pyops::cuda {

// Indexing would move the array out of registers.
__device__ __forceinline__ int entry_of(const Extent& extent, int axis) {
  int entry = 0;
#pragma unroll
  for (int b = 0; b < kBoxAxes; ++b) entry = b == axis ? extent[b] : entry;
  return entry;
}

// A block's tile, with its box loaded.
template <bool kSpreads>
struct LoadedTile {
  template <class T>
  __device__ __forceinline__ LoadedTile(const AxiswiseTiling& tiling, const T* source) {
    uint32_t block = blockIdx.x;
#pragma unroll
    for (int b = kInnerAxis; b >= 0; --b) {
      const auto number = static_cast<int>(b > 0 ? tiling.tiles[b].take_digit(block) : block);
      box[b] = origin[b] = lesser(number * tiling.tile[b], tiling.last_tile[b]);
      if (b == kOuterAxis || b == kInnerAxis) continue;
      const AxisRule& rule = tiling.rules[b - 1];
      const int first = kSpreads             ? rule.windows_around(origin[b]).begin
                        : rule.axis.adaptive ? rule.cells_of(origin[b]).first
                                             : rule.axis.start(origin[b]);
      box[b] = lesser(greater(first, 0), tiling.last_box[b]);
    }
    position = dot(origin, tiling.target_stride);
    T* room = shared_at<T>(0);
    skew =
        (start_box_load(tiling.source, tiling.box, source, dot(box, tiling.source.stride), room) -
         room) *
        sizeof(T);
    wait_for_boxes();
  }

  Extent origin;
  Extent box;        // its origin
  int64_t position;  // of its first result
  int skew;          // of the box in shared memory
};

// Apart, since few windows need it.
__device__ __noinline__ inline int terms_of_edge(const AxiswiseTiling& tiling, int a, int window) {
  return tiling.rules[a].terms_of(window, tiling.count_include_pad);
}

// What `divisor_of(terms)` gives for each window along a column.
template <class DivisorOf>
class ColumnDivisors {
 public:
  __device__ __forceinline__ ColumnDivisors(const AxiswiseTiling& tiling, int walked,
                                            const Extent& origin, const Extent& place,
                                            DivisorOf divisor_of)
      : tiling_(tiling),
        divisor_of_(divisor_of),
        walked_(walked - 1),
        first_(entry_of(origin, walked)) {
    int usual_terms = 1;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      const AxisRule& rule = tiling.rules[a];
      if (rule.axis.kernel == 1) continue;
      if (a == walked_) {
        usual_terms = rule.axis.kernel;
        unpadded_ = {rule.unpadded.begin - first_, rule.unpadded.end - first_};
      } else {
        across_ *= rule.terms_of(origin[a + 1] + place[a + 1], tiling.count_include_pad);
      }
    }
    unpadded_ = {settled(unpadded_.begin), settled(unpadded_.end)};
    usual_ = divisor_of(settled(across_ * usual_terms));
  }

  [[nodiscard]] __device__ __forceinline__ auto at(int place) const {
    if (unpadded_.holds(place)) return usual_;
    return divisor_of_(across_ * terms_of_edge(tiling_, walked_, first_ + place));
  }

 private:
  const AxiswiseTiling& tiling_;
  DivisorOf divisor_of_;
  int walked_;  // among the spatial axes
  int first_;
  int across_ = 1;
  Range<int> unpadded_{0, INT32_MAX};
  std::invoke_result_t<DivisorOf, int> usual_;
};

// Calls `visit(place, source, target)` at the start of each of this thread's columns.
template <class Visit>
__device__ __forceinline__ void for_each_column(const AxisPass& pass, const Visit& visit) {
#pragma unroll 1
  for (int column = threadIdx.x; column < pass.column_count; column += blockDim.x) {
    Extent place;
    uint32_t rest = column;
#pragma unroll
    for (int b = kInnerAxis; b >= 0; --b)
      place[b] = b > 0 ? pass.columns[b].take_digit(rest) : rest;
    visit(place, settled(pass.source + dot(place, pass.source_pitch)),
          settled(pass.target + dot(place, pass.target_pitch)));
  }
}

// `read(offset, code)` gives the state of an item in shared memory. `open(place)` gives a column's
// `write(place on the walked axis, target, state)`.
template <class Reducer, bool kSpreads, class Read, class Open>
__device__ __forceinline__ void run_pass(const AxisPass& pass, const LoadedTile<kSpreads>& tile,
                                         int skew, const Read& read, const Open& open) {
  const AxisRule& rule = pass.rule;
  const int step = settled(pass.step);
  const int source_step = settled(pass.source_step);
  const int target_step = settled(pass.target_step);
  const int tap_pitch = settled(rule.tap_step * pass.item_pitch);
  const int codes_per_tap = Reducer::kHasCodes ? settled(pass.codes_per_tap) : 0;
  const int origin = entry_of(tile.origin, pass.axis);
  const int box = entry_of(tile.box, pass.axis);
  const bool walks_along = pass.walked == pass.axis;
  for_each_column(pass, [&](const Extent& place, int source, int target) {
    const auto write = open(place);
    // Each round takes the results whose taps are alike.
#pragma unroll 1
    for (int at = entry_of(place, pass.walked); at < pass.length;) {
      const int result = origin + (walks_along ? at : entry_of(place, pass.axis));
      const Taps taps = kSpreads ? rule.windows_of(result) : rule.cells_of(result);
      int end = pass.length;
      if (walks_along)
        end = rule.regular.holds(result) ? lesser(end, rule.regular.end - origin) : at + 1;
      end = settled(end);
      int item = settled(source + skew + (taps.first - box) * pass.item_pitch);
      const int first_code = (rule.axis.adaptive ? taps.first - box : taps.skipped) * codes_per_tap;
      const auto take = [&]<int N>() {
        typename Reducer::State states[N] = {};
        int code = first_code;
        if (!kSpreads || taps.count > 0) {
#pragma unroll
          for (int n = 0; n < N; ++n) states[n] = read(item + n * source_step, code);
        }
#pragma unroll 1
        for (int left = taps.count - 1, next = item; left > 0; --left) {
          next += tap_pitch;
          code += codes_per_tap;
#pragma unroll
          for (int n = 0; n < N; ++n)
            states[n] = Reducer::merge(states[n], read(next + n * source_step, code));
        }
#pragma unroll
        for (int n = 0; n < N; ++n) write(at + n * step, target + n * target_step, states[n]);
        at += N * step;
        item += N * source_step;
        target += N * target_step;
      };
#pragma unroll 1
      while (at + (kLines - 1) * step < end) take.template operator()<kLines>();
#pragma unroll 1
      while (at < end) take.template operator()<1>();
    }
  });
}

template <class State>
__device__ __forceinline__ auto open_buffer() {
  return [](const Extent& /*place*/) {
    return [](int /*at*/, int target, State state) { *shared_at<State>(target) = state; };
  };
}

// The passes after the first.
template <class Reducer, bool kSpreads, class Open>
__device__ __forceinline__ void run_later_passes(const AxiswiseTiling& tiling,
                                                 const LoadedTile<kSpreads>& tile,
                                                 const Open& open_results) {
  using State = typename Reducer::State;
  const auto read = [](int offset, int code) {
    const State state = *shared_at<State>(offset);
    if constexpr (Reducer::kHasCodes) return Reducer::moved(state, code);
    return state;
  };
#pragma unroll 1
  for (int p = 1; p < tiling.pass_count - 1; ++p) {
    __syncthreads();
    run_pass<Reducer>(tiling.passes[p], tile, 0, read, open_buffer<State>());
  }
  __syncthreads();
  run_pass<Reducer>(tiling.passes[tiling.pass_count - 1], tile, 0, read, open_results);
}

}  // namespace pyops::cuda
