// The gradient of a global average: each slice of dx is one pixel, over and over.
#pragma once

#include "cpu/pool/spreader.h"

namespace pyops::cpu::pool {

// None for other windows, and for more channels than its buffers hold.
std::optional<Launch> prepare_fill(const PoolProblem& problem, const Spreader& spreader);

}  // namespace pyops::cpu::pool
