// The one forward traversal, for any reducer.
#pragma once

#include "cpu/pool/reducer.h"

namespace pyops::cpu::pool {

// With the first of the reducers that can do it.
Prepared prepare_forward(const PoolProblem& problem, const std::vector<Reducer>& reducers);

// `between_stages` is the reducer of float64 averages.
Prepared prepare_float_average(const PoolProblem& problem, const std::vector<Reducer>& reducers,
                               const Reducer& between_stages);

}  // namespace pyops::cpu::pool
