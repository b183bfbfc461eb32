#pragma once

#include <utility>

#include "common/pool_problem.h"

namespace pyops {

// Axes that no window spans or skips, as time in many video networks, join the planes or the
// channels. An index into the plane must still count them.
inline PoolProblem without_idle_axes(PoolProblem problem) {
  constexpr int64_t kLongestJoined = 1 << 28;
  if (problem.index_bytes > 0 && !problem.compact()) return problem;
  const auto can_join = [](const Axis& axis, int64_t length) {
    return axis.kernel == 1 && axis.stride == 1 && axis.output == axis.input &&
           axis.input <= kLongestJoined / length;
  };
  auto& [depth, height, width] = problem.axis;
  for (Axis* axis : {&depth, &height}) {
    if (!can_join(*axis, problem.outer)) break;
    problem.outer *= std::exchange(*axis, Axis{}).input;
  }
  while (problem.tap_count() > 1 && can_join(width, problem.inner)) {
    problem.inner *= width.input;
    width = std::exchange(height, std::exchange(depth, Axis{}));
  }
  return problem;
}

}  // namespace pyops
