// The max gradient from x in one launch, for overlapping windows in any dtype and layout.
//
// A block takes a stack: several tiles of the same shape, interleaved in shared memory so that a
// vector holds one cell of each. Whatever a thread works out about a window then serves all of the
// vector's lanes. The tiles are neighbouring channels, planes, or parts of one plane.
#pragma once

#include "common/index_order.h"
#include "common/kernel.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

// Nothing if no stack fits, or if it would take longer than its rival does on an H100.
std::optional<Launch> prepare_stacks(const PoolProblem& problem, IndexOrder order,
                                     double rival_microseconds, pyops_device device);

// A rough guess at the usual rival. With `searches` that is one launch that searches whole windows,
// and otherwise argmax and a gradient from its index.
double microseconds_without_stacks(const PoolProblem& problem, bool searches, pyops_device device);

}  // namespace pyops::cuda
