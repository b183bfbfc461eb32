// Small planes have rows too short for vectors. So a thread transposes a few dozen planes into the
// channels of one, runs the usual traversal on that in its scratch, and transposes the results
// back.
#pragma once

#include <optional>

#include "common/kernel.h"
#include "common/pool_problem.h"
#include "cpu/copy/copy.h"

namespace pyops::cpu::pool {

// These have the operands that PoolTraversals lists.
enum class WovenJob : uint8_t { kForward, kAverageGradient, kLpGradient };

using PrepareTraversal = Prepared (*)(const PoolProblem&);

// Nothing where the traversal alone is likely the faster.
std::optional<Launch> prepare_woven(const PoolProblem& problem, WovenJob job,
                                    PrepareTraversal traversal, FindPanelKernel find_kernel);

}  // namespace pyops::cpu::pool
