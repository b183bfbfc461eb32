// Turns a device's two pooling traversals into a kernel for each pooling operator.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops {

using PreparePool = std::function<Prepared(const PoolProblem&, pyops_device)>;

struct PoolTraversals {
  PreparePool forward;  // (x, y) or (x, y, index); with an index, y may be null
  PreparePool scatter;  // (dy, index, dx)
  // (x, dy, dx). By default the two above, with compact indices in the workspace.
  PreparePool gradient_from_input = nullptr;
};

void add_pool_kernels(KernelList& list, const char* variant, const PoolTraversals& traversals);

}  // namespace pyops
