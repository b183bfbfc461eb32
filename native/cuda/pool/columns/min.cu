#include "cuda/pool/columns/forward.cuh"

namespace pyops::cuda {

ForwardKernels min_kernels(const MarchedProblem& problem) {
  return visit_float(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    if (problem.original.index_bytes == 0) return extreme_kernels<T, true>(problem.shape);
    if constexpr (kIsHalf<T>) {
      return usual_kernels<HalfArgMax<T, true>, HalfPairArgMax<T, true>, 2, kAnyWindow>();
    } else {
      return plain_kernels<ArgMax<T, true>>();
    }
  });
}

}  // namespace pyops::cuda
