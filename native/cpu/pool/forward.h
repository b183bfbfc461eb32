// The one forward traversal, for any reducer.
#pragma once

#include "cpu/pool/reducer.h"

namespace pyops::cpu::pool {

Prepared prepare_forward(const PoolProblem& problem, const Reducer& reducer);

}  // namespace pyops::cpu::pool
