// Global pooling of contiguous planes. Each is reduced to one vector straight from x, and those are
// folded in halves.
#pragma once

#include <optional>

#include "cpu/pool/reducer.h"

namespace pyops::cpu::pool {

// With the first of the reducers that can do it. None for other windows, and for planes so small
// or so large that tiles or folding do better.
std::optional<Launch> prepare_whole_planes(const PoolProblem& problem,
                                           const std::vector<Reducer>& reducers);

}  // namespace pyops::cpu::pool
