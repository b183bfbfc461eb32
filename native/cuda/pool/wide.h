// The pooling traversals whose cost doesn't depend on small, even windows.
#pragma once

#include <algorithm>

#include "common/dtype.h"
#include "common/kernel.h"
#include "common/pool_problem.h"
#include "cuda/box.h"

namespace pyops::cuda {

inline constexpr double kLeastOverlapForPasses = 4;

// How many windows read a cell, on average.
double overlap_of(const PoolProblem& problem);

inline bool is_dilated(const PoolProblem& problem) {
  return std::ranges::any_of(problem.axis,
                             [](const Axis& axis) { return axis.extent() > axis.kernel; });
}

inline bool has_channel_vectors(const PoolProblem& problem) {
  return problem.inner * bytes_of(problem.dtype) % kChunkBytes == 0;
}

// Whether 32 bits number the elements of an outer slice of x, and of y.
inline bool has_small_slices(const PoolProblem& problem) {
  return greater(problem.input_plane(), problem.output_plane()) * problem.inner <= INT32_MAX;
}

// Forward, by whichever of the traversals below suits.
Prepared prepare_long_forward(const PoolProblem& problem, pyops_device device);
// Whether that will accept, told without planning. It may also accept other problems.
bool suits_long_forward(const PoolProblem& problem);
// Window by window. With `keeps_sums`, y gets the State of each window's norm instead.
Prepared prepare_wide(const PoolProblem& problem, pyops_device device, bool keeps_sums = false);

// One axis at a time, for stride 1 without an index.
bool is_separable(const PoolProblem& problem);
std::optional<Launch> prepare_separable(const PoolProblem& problem, pyops_device device);

// L1 and L2 norms of small windows, where a thread can read vectors.
bool suits_small_norms(const PoolProblem& problem);
Prepared prepare_small_norms(const PoolProblem& problem);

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
