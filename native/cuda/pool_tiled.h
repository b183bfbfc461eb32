// The tuned pooling traversals.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cuda {

Prepared prepare_tiled_forward(const PoolProblem& problem, pyops_device device);
Prepared prepare_tiled_scatter(const PoolProblem& problem, pyops_device device);

}  // namespace pyops::cuda
