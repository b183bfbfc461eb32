// Scatters straight into dx. For a result that stays in the caches, that saves a pass over scratch.
#pragma once

#include "cpu/pool/adder.h"

namespace pyops::cpu::pool {

bool gains_by_scattering_directly(const PoolProblem& problem, Overlap overlap);

// False if two windows met in a cell too narrow to hold their sum. Then dx is wrong.
bool scatter_directly(const PoolProblem& problem, const Call& call, Overlap overlap);

}  // namespace pyops::cpu::pool
