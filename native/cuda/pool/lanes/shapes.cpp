#include "cuda/pool/lanes/shapes.h"

#include <cmath>
#include <utility>

#include "common/dtype.h"

namespace pyops::cuda {

LaneShapes::LaneShapes(const PoolProblem& problem, SmallProblem small, const LaneJob& job,
                       double channel_handicap)
    : LaneJob(job), bytes(bytes_of(problem.dtype)) {
  for (int a = 0; a < kSpatialAxes; ++a) small.axis[a].adaptive = problem.axis[a].adaptive;
  // A plane's slower axis goes to the first pass, which would otherwise only copy.
  if (const SmallAxis& first = small.axis[0];
      first.input == 1 && first.output == 1 && first.kernel == 1)
    std::swap(small.axis[0], small.axis[1]);
  source = spreads ? small.output() : small.input();
  target = spreads ? small.input() : small.output();
  for (int a = 0; a < kSpatialAxes; ++a) rules[a] = AxisRule(small.axis[a], spreads);
  choose_lane_axis(channel_handicap);
}

// The one on which the fewest lanes repeat the work of others.
void LaneShapes::choose_lane_axis(double channel_handicap) {
  const std::array<double, kBoxAxes> handicaps{1, 1.05, 1.05, 1.05, channel_handicap};
  const Strides source_strides = dense_strides(source);
  const Strides target_strides = dense_strides(target);
  double least = INFINITY;
  for (int b = 0; b < kBoxAxes; ++b) {
    Range<int> alike = is_spatial(b) ? rules[b - 1].regular(spreads) : Range<int>{0, target[b]};
    // Steps of whole strides keep a cell's windows alike.
    const int span = form.lanes * (spreads ? stride_at(b) : 1);
    if (alike.end - alike.begin < span) alike = {0, 0};
    const int64_t count = alike.end - alike.begin;
    const auto lanes =
        static_cast<double>(round_up<int64_t>(count, span) + (target[b] - count) * form.lanes);
    // A lane's runs must be long enough for a warp.
    const double run = static_cast<double>(target_strides[b]) * target[b] * bytes / form.lanes;
    const double cost = lanes / target[b] * (1 + kSectorBytes / run) * handicaps[b];
    // The distance between lanes has 32 bits.
    const auto step =
        static_cast<double>(greater(source_strides[b], target_strides[b])) * stride_at(b);
    if (step * sizeof(int64_t) < UINT32_MAX && cost < least) {
      least = cost;
      waste = cost / handicaps[b];
      lane_axis = b;
      grouped = alike;
    }
  }
}

Extent LaneShapes::box_of(Extent tile) const {
  for (int b = 1; b <= kSpatialAxes; ++b) {
    const SmallAxis& axis = axis_at(b);
    const int64_t size = tile[b];
    const int64_t most = axis.adaptive ? ceil_div<int64_t>(size * source[b], target[b]) + 1
                         : spreads     ? (size + axis.extent() - 2) / axis.stride + 1
                                       : (size - 1) * axis.stride + axis.extent();
    tile[b] = size == target[b] ? source[b] : static_cast<int>(lesser<int64_t>(most, source[b]));
  }
  return tile;
}

Extent LaneShapes::boxes_of(Extent tile) const {
  tile[lane_axis] =
      static_cast<int>(lesser<int64_t>(int64_t{tile[lane_axis]} * form.lanes, target[lane_axis]));
  return box_of(tile);
}

std::array<Extent, kSpatialAxes> LaneShapes::results_of(const Extent& tile) const {
  std::array<Extent, kSpatialAxes> results{box_of(tile), tile, tile};
  results[0][1] = tile[1];
  results[1][3] = results[0][3];
  const SmallAxis& middle = axis_at(2);
  if (!middle.adaptive && middle.kernel == 1 && middle.stride == 1 && middle.input == middle.output)
    results[1] = {};
  return results;
}

}  // namespace pyops::cuda
