// Scatters straight into dx, a band at a time. That saves a pass over scratch.
#pragma once

#include "cpu/pool/adder.h"

namespace pyops::cpu::pool {

struct DirectScatter {
  Launch launch;
  // With fewer, tiles are the faster, since they prefetch and stream. The bits are the same.
  int64_t least_threads;
};

// None where tiles are likely the faster.
std::optional<DirectScatter> prepare_direct_scatter(const PoolProblem& problem, const Adder& adder);

}  // namespace pyops::cpu::pool
