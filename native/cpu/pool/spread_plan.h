// The shape work of the spreading traversal.
//
// A thread owns a tile of dx. It loads the windows over the tile into scratch, expands them into
// cells along W, H and D in turn, and writes the tile out once.
#pragma once

#include "cpu/pool/spreader.h"

namespace pyops::cpu::pool {

// Tiles that lie alike under their windows share a recipe. An axis that needs no pass has none.
struct AxisRecipes {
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
};

std::variant<SpreadPlan, Refusal> plan_spread(const PoolProblem& problem,
                                              const std::vector<Spreader>& spreaders);

}  // namespace pyops::cpu::pool
