// The one traversal that sends each window's value to all of its cells.
#pragma once

#include "cpu/pool/spreader.h"

namespace pyops::cpu::pool {

// The operands are those of SpreadOperands, in order.
Prepared prepare_spread(const PoolProblem& problem, const std::vector<Spreader>& spreaders,
                        const PlainSpreaders& plain);

}  // namespace pyops::cpu::pool
