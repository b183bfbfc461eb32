// Pooling that seeks a position, on arrays in Fortran order. These take reversed problems: see
// kFortranVariant.
#pragma once

#include "common/pool_kernels.h"

namespace pyops::cuda {

void add_fortran_pooling_kernels(KernelList& list, const KernelList& row_major);

// Finds the first extreme in column-major order one axis at a time, by a row-major `forward` that
// accepts everything. Neither array has 2^31 elements.
Launch prepare_rounds(const PoolProblem& problem, const PreparePool& forward, pyops_device device);

}  // namespace pyops::cuda
