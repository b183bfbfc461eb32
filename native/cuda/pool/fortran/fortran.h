// Pooling that seeks a position, on arrays in Fortran order. These take reversed problems (see
// kFortranVariant), and hand what doesn't depend on the order to the other kernels.
#pragma once

#include <array>
#include <optional>

#include "common/pool_kernels.h"
#include "cuda/pool/index_order.h"

namespace pyops::cuda {

void add_fortran_pooling_kernels(KernelList& list, const KernelList& row_major);

// Both find the first extreme in column-major order, and number it by `weights`. Slices must be
// small and the problem narrow.
// A thread goes through whole windows. Nothing if they are too large.
std::optional<Launch> prepare_scan(const PoolProblem& problem, const IndexWeights& weights);
// One axis at a time, by a row-major `forward` that accepts everything.
Launch prepare_rounds(const PoolProblem& problem, const IndexWeights& weights,
                      const PreparePool& forward, pyops_device device);
// The problem of each round, slowest axis first.
std::array<std::optional<PoolProblem>, kSpatialAxes> rounds_of(const PoolProblem& problem);

}  // namespace pyops::cuda
