// The average's gradient for any short windows: see plan.h.
#pragma once

#include <optional>

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cuda {

// Nothing unless it is likely to take at most `most_cost` times as long as the arrays take to move.
std::optional<Launch> spread_by_ring(const PoolProblem& problem, double most_cost,
                                     pyops_device device);

}  // namespace pyops::cuda
