// Corrects the rare outputs that the vector loops get wrong, one at a time.
#pragma once

#include "common/kernel.h"
#include "cpu/pool/reducer.h"

namespace pyops::cpu::pool {

// Keys that tie have lost a zero's sign and a NaN's payload: reads those again at their index.
void restore_tied_bits(const PoolProblem& problem, const Reducer& reducer, const Call& call,
                       const Box& windows);

// Computes averages again if their sums may have overflowed.
void redo_overflowed_averages(const PoolProblem& problem, const Reducer& reducer, const Call& call,
                              const Box& windows);

// Computes Lp norms again if their powers may have left the range of the sums.
void redo_norms_out_of_range(const PoolProblem& problem, const Reducer& reducer, const Call& call,
                             const Box& windows);

// Sets the `std::atomic<bool>` that is the third operand.
void report_out_of_range(const PoolProblem& problem, const Reducer& reducer, const Call& call,
                         const Box& windows);

}  // namespace pyops::cpu::pool
