#include "cuda/pool/lanes/shapes.h"

#include <algorithm>
#include <numeric>

#include "common/dtype.h"

namespace pyops::cuda {

LaneShapes::LaneShapes(const PoolProblem& problem, const SmallProblem& small, const LaneJob& job)
    : LaneJob(job),
      bytes(bytes_of(problem.dtype)),
      source(spreads ? small.output() : small.input()),
      target(spreads ? small.input() : small.output()) {
  for (int a = 0; a < kSpatialAxes; ++a) rules[a] = AxisRule(small.axis[a], spreads);
}

bool LaneShapes::put_lanes_along(int b) {
  lane_axis = b;
  grouped = is_spatial(b) ? rules[b - 1].regular(spreads) : Range<int>{0, target[b]};
  // Steps of whole strides keep a cell's windows alike.
  const int span = form.lanes * (spreads ? stride_at(b) : 1);
  if (grouped.end - grouped.begin < span) grouped = {0, 0};
  const int64_t count = grouped.end - grouped.begin;
  waste = static_cast<double>(round_up<int64_t>(count, span) + (target[b] - count) * form.lanes) /
          target[b];
  // The distance between lanes has 32 bits.
  const auto step =
      static_cast<double>(greater(dense_strides(source)[b], dense_strides(target)[b]));
  return step * stride_at(b) * sizeof(int64_t) < UINT32_MAX;
}

int LaneShapes::items_of(int b, int results) const {
  if (!is_spatial(b)) return results;
  const SmallAxis& axis = axis_at(b);
  const int64_t count = results;
  const int64_t most = axis.adaptive ? ceil_div<int64_t>(count * source[b], target[b]) + 1
                       : spreads     ? (count + axis.extent() - 2) / axis.stride + 1
                                     : (count - 1) * axis.stride + axis.extent();
  return static_cast<int>(lesser<int64_t>(most, source[b]));
}

int LaneShapes::results_within(int b, int items) const {
  if (items >= source[b]) return target[b];
  const SmallAxis& axis = axis_at(b);
  const int64_t count = items;
  const int64_t most = axis.adaptive ? (count - 1) * target[b] / source[b]
                       : spreads     ? count * axis.stride - axis.extent() + 1
                                     : (count - axis.extent() + axis.stride) / axis.stride;
  return static_cast<int>(std::clamp<int64_t>(most, 0, target[b]));
}

int LaneShapes::taps_along(int b) const {
  const SmallAxis& axis = axis_at(b);
  if (!spreads) return lesser(axis.kernel, axis.input);
  const int windows =
      axis.adaptive ? ceil_div(axis.output, axis.input) + 1
                    : ceil_div(axis.kernel * std::gcd(axis.stride, axis.dilation), axis.stride);
  return lesser(windows, axis.output);
}

}  // namespace pyops::cuda
