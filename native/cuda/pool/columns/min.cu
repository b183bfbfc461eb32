#include "cuda/pool/columns/forward.cuh"

namespace pyops::cuda {

ForwardKernels min_kernels(const MarchedProblem& problem) {
  return visit_float(problem.original.dtype, [&]<class Stored>(Stored) {
    return extreme_kernels<Native<Stored>, true>(problem.shape);
  });
}

}  // namespace pyops::cuda
