// Unpooling, its gradient and take_at_index, for any geometry and any index in the plane.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cuda {

// The reference kernels.
Prepared prepare_plain_unpool(const PoolProblem& problem, pyops_device device);
Prepared prepare_plain_unpool_gradient(const PoolProblem& problem, pyops_device device);
Prepared prepare_plain_take(const PoolProblem& problem, pyops_device device);

}  // namespace pyops::cuda
