#include "cuda/pool/columns/forward.cuh"

namespace pyops::cuda {

ForwardKernels average_kernels(const MarchedProblem& problem) {
  return visit_float(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return visit_shape<sizeof(T) <= 4>(problem.shape, [](auto shape) {
      return plain_kernels<Average<T>, decltype(shape)::value>();
    });
  });
}

}  // namespace pyops::cuda
