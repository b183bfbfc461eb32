// The shape work of the spreading traversal.
//
// A thread owns a tile of dx. It loads the windows over the tile into scratch, expands them into
// cells along W, H and D in turn, and writes the tile out once.
#pragma once

#include "cpu/pool/spreader.h"

namespace pyops::cpu::pool {

// Loops write up to this far past a buffer's sums.
inline constexpr int64_t kSpreadOverrunBytes = 128;

// Tiles that lie alike under their windows share a recipe. An axis whose recipes would be too long
// has none, and is expanded one window at a time.
struct AxisRecipes {
  bool needs_pass = false;
  std::vector<Recipe> recipes;
  std::vector<int32_t> of_tile;
};

struct SpreadPlan {
  PoolProblem problem;
  Spreader spreader;
  Dims tile{};
  TileGrid grid;  // of dx
  std::array<AxisRecipes, kSpatialAxes> axes;
  int64_t buffer_bytes = 0;  // of each of the two that passes go between
  double divisor = 1;        // of a whole window; recipes make up for the shorter ones
  int64_t moved_bytes = 0;
  bool streams = false;
  double cycles = 0;  // as estimated
};

// What an axis contributes to the divisor of a whole window.
inline int64_t whole_divisor(const PoolProblem& problem, const Axis& axis) {
  return problem.count_include_pad ? axis.kernel : lesser(axis.kernel, axis.input);
}

// Makes up for a window whose divisor along the axis is smaller.
inline double weight_of(const PoolProblem& problem, const Axis& axis, int64_t divisor) {
  if (problem.reduction != Reduction::kAverage) return 1;
  return static_cast<double>(whole_divisor(problem, axis)) / static_cast<double>(divisor);
}

// The first whose sums are wide enough, if any.
const Spreader* accurate_spreader(const PoolProblem& problem,
                                  const std::vector<Spreader>& spreaders, int64_t other_roundings);

std::variant<SpreadPlan, Refusal> plan_spread(const PoolProblem& problem,
                                              const std::vector<Spreader>& spreaders);

}  // namespace pyops::cpu::pool
