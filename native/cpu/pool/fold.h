// Reduces one window at a time, for windows too long for a tile: its rows are cut into chunks, the
// chunks are reduced lane by lane, and what is left is folded in halves down to one pixel.
#pragma once

#include "cpu/pool/forward_plan.h"

namespace pyops::cpu::pool {

// What folding every window is likely to cost, or kNever if the reducer's sums would drift.
double folding_cycles(const PoolProblem& problem, const Reducer& reducer);

// Leaves the accumulators of the window's channels at the start of `scratch`, for one of the
// plan's pieces of the window. Returns whether the window needs repair.
bool fold_piece(const ForwardPlan& plan, const void* x, const Box& window, int64_t piece,
                char* scratch);

// Reduces the results of all the pieces, which lie `plan.piece_bytes` apart, into `scratch`.
void merge_pieces(const ForwardPlan& plan, const char* pieces, char* scratch);

}  // namespace pyops::cpu::pool
