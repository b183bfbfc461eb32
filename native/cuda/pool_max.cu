#include "cuda/pool_forward.cuh"

namespace pyops::cuda {

ForwardKernels max_kernels(const MarchedProblem& problem) {
  return visit_summable(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return visit_shape<sizeof(T) <= 2 || std::is_same_v<T, float>>(problem.shape, [](auto shape) {
      constexpr int kShape = decltype(shape)::value;
      if constexpr (kIsHalf<T>) {
        return usual_kernels<HalfMax<T, T>, HalfMax<T, typename HalfPairs<T>::Pair>, 4, kShape>();
      } else {
        return usual_kernels<Max<T>, Max<T>, lesser(kPerChunk<T>, 4), kShape>();
      }
    });
  });
}

}  // namespace pyops::cuda
