// The max gradient for indices that may point anywhere, without workspace. It records bad ones.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cpu::pool {

void scatter_anywhere(const PoolProblem& problem, const Call& call);

}  // namespace pyops::cpu::pool
