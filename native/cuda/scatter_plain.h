// The max gradient for any geometry and any index in the plane.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cuda {

// The reference kernel.
Prepared prepare_plain_scatter(const PoolProblem& problem, pyops_device device);

// A kernel that expects each index inside its own window leaves one byte per block in the
// workspace, non-zero if it met one that isn't. This queues a kernel that normally just reads
// those bytes, and otherwise computes all of dx again.
void queue_repair_of_strays(const PoolProblem& problem, int64_t flag_count, const Call& call,
                            int multiprocessors);

}  // namespace pyops::cuda
