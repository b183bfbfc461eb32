#include "cuda/pool/columns/forward.cuh"

namespace pyops::cuda {

ForwardKernels argmax_kernels(const MarchedProblem& problem) {
  if (problem.original.index_bytes == 2 || !contains(kFloats, problem.original.dtype)) return {};
  return visit_float(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    constexpr bool kIsUsual = sizeof(T) <= sizeof(float);
    return visit_shape<kIsUsual>(problem.shape, [](auto shape) {
      using Single = std::conditional_t<kIsHalf<T>, HalfArgMax<T>, ArgMax<T>>;
      using Packed = std::conditional_t<kIsHalf<T>, HalfPairArgMax<T>, ArgMax<T>>;
      using InRows = std::conditional_t<kIsHalf<T>, HalfKeyArgMax<T>, ArgMax<T>>;
      constexpr int kWords = lesser(kPerChunk<T>, 4) / Packed::kPerWord;
      return usual_kernels<Single, Packed, kWords, decltype(shape)::value, InRows>();
    });
  });
}

}  // namespace pyops::cuda
