// The one traversal that sends each window's value to the cell that its index names.
#pragma once

#include "cpu/pool/adder.h"

namespace pyops::cpu::pool {

Prepared prepare_scatter(const PoolProblem& problem, const Adder& adder);

Prepared prepare_column_major_scatter(const PoolProblem& problem, Adder adder);

}  // namespace pyops::cpu::pool
