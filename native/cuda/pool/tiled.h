// The tuned pooling traversals.
#pragma once

#include "common/kernel.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

Prepared prepare_forward(const PoolProblem& problem, pyops_device device);
// Whether that has a kernel for just this window's size and stride, which lanes don't beat.
bool suits_columns(const PoolProblem& problem);

// The max gradient from x in one pass, for the usual stride-1 windows.
Prepared prepare_retrace(const PoolProblem& problem, pyops_device device);

// The max gradient or, with no index, the average's: for the usual windows over sizes that their
// strides divide.
std::optional<Launch> prepare_gather(const PoolProblem& problem, const SmallProblem& small,
                                     const DeviceLimits& limits);
// The max gradient of floats, for any window that a tile has room for.
Prepared prepare_scatter(const PoolProblem& problem, const SmallProblem& small,
                         pyops_device device);

}  // namespace pyops::cuda
