// Moves values between windows and the cells that they choose, for any window.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"
#include "cuda/pool/index_order.h"

namespace pyops::cuda {

enum class PlaceJob : uint8_t { kAdd, kAddFromInput, kUnpool, kUnpoolGradient, kTake };

// In how many turns windows must go if those of one turn are to share no cell.
double count_phases(const PoolProblem& problem);

// For the jobs that follow an index.
Prepared prepare_place(const PoolProblem& problem, PlaceJob job, pyops_device device,
                       IndexOrder order = IndexOrder::kRowMajor);
// The max gradient from x, in one launch.
Prepared prepare_searched_gradient(const PoolProblem& problem, pyops_device device);

}  // namespace pyops::cuda
