// What the gradients that gather from the windows over a cell share.
#pragma once

#include "common/kernel.h"
#include "cuda/box.cuh"
#include "cuda/span_axis.h"

namespace pyops::cuda {

inline constexpr int kSpreadThreads = 256;
// A thread's set-up serves the same place in this many outer slices.
inline constexpr int kSlicesPerThread = 4;

struct SpreadPlan {
  static constexpr const char* kRefusal = "an outer slice has 2^28 elements, or the array 2^32";

  // Whether the offsets within a thread's slices, and the number of threads, stay below 2^31.
  static bool fits(const PoolProblem& problem) {
    const int64_t slice = greater(problem.input_plane(), problem.output_plane()) * problem.inner;
    return slice < 1 << 28 && slice * problem.outer < int64_t{1} << 32;
  }

  // Threads are seated over x or y, by `size`, with `lanes` channels each.
  SpreadPlan(const PoolProblem& whole, const SpanProblem& spans, int SpanAxis::* size,
             int lanes = 1)
      : problem(spans),
        input_slice(static_cast<int>(whole.input_plane() * whole.inner)),
        output_slice(static_cast<int>(whole.output_plane() * whole.inner)) {
    for (int a = 0; a < kSpatialAxes; ++a) seats[a] = FastDivisor(spans.axis[a].*size);
    seats[3] = FastDivisor(spans.inner / lanes);
  }

  [[nodiscard]] Grid grid() const {
    int64_t threads = ceil_div(problem.outer, kSlicesPerThread);
    for (const FastDivisor& size : seats) threads *= size.divisor();
    return {ceil_div<int64_t>(threads, kSpreadThreads), kSpreadThreads};
  }

  SpanProblem problem;
  std::array<FastDivisor, kBoxAxes - 1> seats;  // the sizes after the outer axis
  int input_slice;
  int output_slice;
};

// Nothing unless the slices are many, and few windows share a cell.
std::optional<Launch> spread_in_periods(const PoolProblem& problem, const SpanProblem& spans,
                                        const DeviceLimits& limits);

template <class Number>
__device__ __forceinline__ Number share_of(const SpanAxis& axis, int window) {
  const auto terms = static_cast<Number>(axis.divisor(window));
  if constexpr (std::is_same_v<Number, float>) return __fdividef(1.0F, terms);
  return 1 / terms;
}

// Splits `seat` into a channel, and the windows over a cell. What is left counts outer slices.
__device__ __forceinline__ int take_cell(const SpreadPlan& plan, uint32_t& seat,
                                         Range<int> (&windows)[kSpatialAxes]) {
  const int channel = plan.seats[3].take_digit(seat);
#pragma unroll
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SpanAxis& axis = plan.problem.axis[a];
    windows[a] = {0, axis.output};
    if (axis.input > 1) windows[a] = axis.windows_over(plan.seats[a].take_digit(seat));
  }
  return channel;
}

template <class Visit>
__device__ __forceinline__ void for_each_in_box(const Range<int> (&box)[kSpatialAxes],
                                                const Visit& visit) {
#pragma unroll 1
  for (int d = box[0].begin; d < box[0].end; ++d) {
#pragma unroll 1
    for (int h = box[1].begin; h < box[1].end; ++h) {
#pragma unroll 1
      for (int w = box[2].begin; w < box[2].end; ++w) visit(d, h, w);
    }
  }
}

}  // namespace pyops::cuda
