// Scattering for indices that may point anywhere, without workspace. It records bad ones.
#pragma once

#include "cpu/pool/adder.h"

namespace pyops::cpu::pool {

void scatter_anywhere(const PoolProblem& problem, const Call& call, const Adder& adder);

}  // namespace pyops::cpu::pool
