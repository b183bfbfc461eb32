#pragma once

#include <variant>

#include "cuda/pool/lanes/direct.h"
#include "cuda/pool/lanes/slide.h"

namespace pyops::cuda {

// Neither if other traversals are faster, or none fits.
using WalkPlan = std::variant<std::monostate, DirectWalkPlan, SlidePlan>;

WalkPlan plan_walk(const PoolProblem& problem, const LaneJob& job, const DeviceLimits& limits);

}  // namespace pyops::cuda
