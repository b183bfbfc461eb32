// What the gradients that gather from the windows over a cell share.
#pragma once

#include "common/kernel.h"
#include "cuda/box.cuh"
#include "cuda/pool/span_axis.h"

namespace pyops::cuda {

inline constexpr int kSpreadThreads = 256;
// A thread's set-up serves the same place in this many outer slices.
inline constexpr int kSlicesPerThread = 4;

struct SpreadPlan {
  static constexpr const char* kRefusal = "an outer slice has 2^31 elements, or the array 2^32";

  // Whether the offsets within a slice, and the number of threads, stay below 2^31.
  static bool fits(const PoolProblem& problem) {
    const int64_t slice = greater(problem.input_plane(), problem.output_plane()) * problem.inner;
    constexpr int64_t kMost = INT32_MAX - kSpreadThreads;
    return slice <= kMost && problem.outer <= 2 * kMost / slice;
  }

  // `threads` to a block, and one to each element of `all_seats`.
  SpreadPlan(const PoolProblem& whole, const SpanProblem& spans, const Extent& all_seats,
             int threads = kSpreadThreads)
      : problem(spans),
        input_slice(static_cast<int>(whole.input_plane() * whole.inner)),
        output_slice(static_cast<int>(whole.output_plane() * whole.inner)),
        grid{ceil_div<int64_t>(volume(all_seats), threads), threads} {
    for (int a = 1; a < kBoxAxes; ++a) seats[a - 1] = FastDivisor(all_seats[a]);
  }

  // Threads are seated over x or y, by `size`, with a box of `lanes` each.
  SpreadPlan(const PoolProblem& whole, const SpanProblem& spans, int SpanAxis::* size,
             const Extent& lanes)
      : SpreadPlan(whole, spans,
                   {ceil_div(spans.outer, lanes[kOuterAxis]), spans.axis[0].*size / lanes[1],
                    spans.axis[1].*size / lanes[2], spans.axis[2].*size / lanes[3],
                    spans.inner / lanes[kInnerAxis]}) {}

  SpanProblem problem;
  std::array<FastDivisor, kBoxAxes - 1> seats;  // the sizes after the outer axis
  int input_slice;
  int output_slice;
  Grid grid;
};

// Each gives nothing unless the windows are undilated and few share a cell. Regions also want whole
// vectors of channels, and lines one long axis.
std::optional<Launch> spread_in_regions(const PoolProblem& problem, const SpanProblem& spans);
std::optional<Launch> spread_in_lines(const PoolProblem& problem, const SpanProblem& spans);

template <class Number>
__device__ __forceinline__ Number reciprocal_of(int terms) {
  if constexpr (std::is_same_v<Number, float>) return __fdividef(1.0F, static_cast<float>(terms));
  return 1 / static_cast<Number>(terms);
}

// Of an undilated window.
template <class Number>
__device__ __forceinline__ Number share_of(const SpanAxis& axis, int window) {
  return reciprocal_of<Number>(axis.divisor(window));
}

// Unless `kAligned`, the address need only suit one element. Results seldom have such addresses,
// even where inputs do.
template <bool kAligned, class T, int N>
__device__ __forceinline__ void store_vector(T* address, const Pack<T, N>& vector) {
  if (kAligned || misalignment(address, N) == 0) {
    store_pack(address, vector);
  } else {
    store_pack<T, N, false>(address, vector);
  }
}

using Place = std::array<int, kSpatialAxes>;

// Splits `seat` into a channel and a place in the plane. What is left counts outer slices.
__device__ __forceinline__ int take_place(const SpreadPlan& plan, uint32_t& seat, Place& place) {
  const int channel = plan.seats[3].take_digit(seat);
#pragma unroll
  for (int a = kSpatialAxes - 1; a >= 0; --a) place[a] = plan.seats[a].take_digit(seat);
  return channel;
}

__device__ __forceinline__ Range<int> windows_over(const SpanAxis& axis, int cell) {
  return axis.input > 1 ? axis.windows_over(cell) : Range<int>{0, axis.output};
}

// Calls `visit(window)` for each that has a tap on the cell.
template <bool kMayBeDilated = true, class Visit>
__device__ __forceinline__ void for_each_window_on(const SpanAxis& axis, int cell,
                                                   Range<int> windows, const Visit& visit) {
#pragma unroll 1
  for (int window = windows.begin; window < windows.end; ++window) {
    if (!kMayBeDilated || axis.extent == axis.kernel || axis.has_tap_on(window, cell))
      visit(window);
  }
}

}  // namespace pyops::cuda
