// The one traversal that sends each window's value to all of its cells.
#pragma once

#include "cpu/pool/spreader.h"

namespace pyops::cpu::pool {

// The operands are those of SpreadOperands, in order. `between_stages` is the spreader of float64
// averages.
Prepared prepare_spread(const PoolProblem& problem, const std::vector<Spreader>& spreaders,
                        const Spreader& between_stages);

}  // namespace pyops::cpu::pool
