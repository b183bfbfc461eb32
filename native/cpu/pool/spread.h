// The one traversal that sends each window's value to all of its cells.
#pragma once

#include "cpu/pool/spreader.h"

namespace pyops::cpu::pool {

Prepared prepare_average_gradient(const PoolProblem& problem,
                                  const std::vector<Spreader>& spreaders);

// `slopes` is a forward launch that gives each window's LpResult::kSlope.
Prepared prepare_lp_gradient(const PoolProblem& problem, const Launch& slopes,
                             const std::vector<Spreader>& spreaders);

}  // namespace pyops::cpu::pool
