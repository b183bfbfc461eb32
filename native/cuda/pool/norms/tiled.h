// The Lp gradients that sum one axis at a time. Each gives nothing unless it suits the problem.
#pragma once

#include <optional>

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cuda {

std::optional<Launch> l2_gradient_in_strips(const PoolProblem& problem, pyops_device device);
std::optional<Launch> lp_gradient_in_tiles(const PoolProblem& problem, pyops_device device);

}  // namespace pyops::cuda
