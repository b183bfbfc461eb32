#include "cuda/pool/columns/forward.cuh"
#include "cuda/pool/sum_reducers.cuh"

namespace pyops::cuda {

ForwardKernels integer_average_kernels(const MarchedProblem& problem) {
  return visit_unsigned(bytes_of(problem.original.dtype), [&]<class T>(T) -> ForwardKernels {
    if constexpr (sizeof(T) <= 2) {
      if (problem.original.tap_count() <= most_terms_of_short_average(sizeof(T))) {
        // Image pyramids halve and smooth; larger windows are rare.
        return visit_shape<true>(problem.shape, [](auto known) {
          constexpr int kShape = decltype(known)::value;
          return plain_kernels<ShortIntegerAverage<T>,
                               kWindowShapes[kShape].kernel <= 3 ? kShape : kAnyWindow>();
        });
      }
    }
    return {};
  });
}

}  // namespace pyops::cuda
