// Pooling with any window, several results to a thread: see plan.h.
#pragma once

#include <optional>

#include "common/index_order.h"
#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cuda {

// Whether the other traversals are slower, told without planning.
bool suits_lanes(const PoolProblem& problem);
bool suits_axiswise_gradient(const PoolProblem& problem);

// Nothing if no walk suits.
std::optional<Launch> prepare_lanes(const PoolProblem& problem, pyops_device device);
std::optional<Launch> prepare_axiswise_gradient(const PoolProblem& problem, pyops_device device);

// The forward kernels, each in a file of its own, so that they compile side by side.
std::optional<Launch> prepare_lane_extremes(const PoolProblem& problem, pyops_device device,
                                            IndexOrder order = IndexOrder::kRowMajor);
std::optional<Launch> prepare_lane_averages(const PoolProblem& problem, pyops_device device);
std::optional<Launch> prepare_lane_norms(const PoolProblem& problem, pyops_device device);

}  // namespace pyops::cuda
