// Unpooling, its gradient and take_at_index, for any geometry and any index in the plane.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"
#include "cuda/pool/index_order.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

// The reference kernels.
Prepared prepare_plain_unpool(const PoolProblem& problem, pyops_device device);
Prepared prepare_plain_unpool_gradient(const PoolProblem& problem, pyops_device device);
Prepared prepare_plain_take(const PoolProblem& problem, pyops_device device);

// As queue_repair_of_strays, for unpooling or its gradient.
void queue_repair_of_unpooling(const PoolProblem& problem, bool is_gradient, int64_t flag_count,
                               const Call& call, const DeviceLimits& limits,
                               const Renumbering& renumbering = {});

}  // namespace pyops::cuda
