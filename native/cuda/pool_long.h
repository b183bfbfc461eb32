// The pooling traversals whose cost doesn't depend on small, even windows.
#pragma once

#include <algorithm>

#include "common/kernel.h"
#include "common/pool_problem.h"
#include "cuda/box.h"

namespace pyops::cuda {

// How many windows read a cell, on average.
double overlap_of(const PoolProblem& problem);

// Forward, by whichever of the next two suits.
Prepared prepare_long_forward(const PoolProblem& problem, pyops_device device);
// Window by window.
Prepared prepare_wide(const PoolProblem& problem, pyops_device device);

// One axis at a time, for stride 1 without an index.
std::optional<Launch> prepare_separable(const PoolProblem& problem, pyops_device device);

// The gradients of the average and the Lp norm, cell by cell.
Prepared prepare_spread(const PoolProblem& problem, pyops_device device);
Prepared prepare_lp_gradient(const PoolProblem& problem, pyops_device device);

// These follow an index, window by window.
Prepared prepare_placed_gradient(const PoolProblem& problem, pyops_device device);
Prepared prepare_unpool(const PoolProblem& problem, pyops_device device);
Prepared prepare_unpool_gradient(const PoolProblem& problem, pyops_device device);
Prepared prepare_take(const PoolProblem& problem, pyops_device device);

// Null counts as aligned.
inline bool are_chunk_aligned(std::initializer_list<const void*> addresses) {
  return std::ranges::all_of(addresses, [](const void* address) {
    return reinterpret_cast<uintptr_t>(address) % kChunkBytes == 0;
  });
}

}  // namespace pyops::cuda
