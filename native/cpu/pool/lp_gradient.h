// The Lp gradient: the forward traversal leaves each window's slope in the workspace, and spreading
// takes it to the cells.
#pragma once

#include "cpu/pool/reducer.h"
#include "cpu/pool/spreader.h"

namespace pyops::cpu::pool {

// For each width of sums, the fastest first. Data beyond the range of one goes on to the next.
struct LpGradientLoops {
  std::vector<Reducer> slopes;
  std::vector<Spreader> spreaders;
  PlainSpreaders between_stages;
};

Prepared prepare_lp_gradient(const PoolProblem& problem, const LpGradientLoops& loops);

}  // namespace pyops::cpu::pool
