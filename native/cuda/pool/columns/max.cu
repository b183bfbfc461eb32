#include "cuda/pool/columns/forward.cuh"

namespace pyops::cuda {

ForwardKernels max_kernels(const MarchedProblem& problem) {
  return visit_summable(problem.original.dtype, [&]<class Stored>(Stored) {
    return extreme_kernels<Native<Stored>, false>(problem.shape);
  });
}

}  // namespace pyops::cuda
