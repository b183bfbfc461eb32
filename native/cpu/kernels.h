#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cpu {

// Every CPU kernel, in the order tried.
KernelList kernels();

// One per file of kernels.
void add_tiled_pool_kernels(KernelList& list);
void add_reference_kernels(KernelList& list);
void add_copying_kernels(KernelList& list);
void add_sampling_kernels(KernelList& list);
void add_narrowing_kernel(KernelList& list);

// The reference kernel's, which scales each window and so takes any data.
Launch plain_lp_gradient(const PoolProblem& problem);

}  // namespace pyops::cpu
