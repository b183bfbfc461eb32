// The tuned pooling kernels: each traversal with each level's loops.
#include "cpu/kernels.h"

#include "common/pool_kernels.h"
#include "cpu/pool/forward.h"
#include "cpu/pool/retrace.h"
#include "cpu/pool/scatter.h"

namespace pyops::cpu {
namespace {

template <SimdLevel kLevel>
Prepared forward(const PoolProblem& problem) {
  return pool::prepare_forward(problem, problem.reduction == Reduction::kAverage
                                            ? pool::average_reducer<kLevel>(problem)
                                            : pool::extreme_reducer<kLevel>(problem));
}

template <SimdLevel kLevel>
Prepared scatter(const PoolProblem& problem) {
  return pool::prepare_scatter(problem, pool::gradient_adder<kLevel>(problem));
}

template <SimdLevel kLevel>
Prepared retrace(const PoolProblem& problem) {
  return pool::prepare_retrace(problem, pool::retracer_for<kLevel>(problem.dtype));
}

}  // namespace

void add_tiled_pool_kernels(KernelList& list) {
  for_each_simd_level([&]<SimdLevel kLevel>() {
    add_pool_kernels(
        list, name_of(kLevel),
        {.forward = if_supported(kLevel, forward<kLevel>),
 .scatter = if_supported(kLevel, scatter<kLevel>),
 .gradient_from_input = if_supported(kLevel, retrace<kLevel>),
 .abilities = kMaxima | kMinima | kPositions | kAverages});
  });
}

}  // namespace pyops::cpu
