// Corrects the rare outputs that the vector loops get wrong, one at a time.
#pragma once

#include "common/kernel.h"
#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

// Keys that tie have lost a zero's sign and a NaN's payload: reads those again at their index.
void restore_tied_bits(const PoolProblem& problem, const Call& call, const Box& windows);

// Computes averages again if their sums may have overflowed.
void redo_overflowed_averages(const PoolProblem& problem, const Call& call, const Box& windows);

// Powers between this and its inverse can be summed without scaling.
inline constexpr double kLargestPower = 0x1p900;

// Computes Lp norms again, with scaling, if an element's power is beyond those bounds.
void redo_norms_out_of_range(const PoolProblem& problem, const Call& call, const Box& windows);

}  // namespace pyops::cpu::pool
