#include "cuda/pool/columns/forward.cuh"

namespace pyops::cuda {

ForwardKernels argmax_kernels(const MarchedProblem& problem) {
  return visit_summable(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    // Sliding kernels leave out the two-byte index.
    const int wanted = problem.original.index_bytes == 2 ? kAnyWindow : problem.shape;
    return visit_shape < kIsHalf<T> || std::is_same_v < T,
           float >> (wanted, [](auto shape) {
             constexpr int kShape = decltype(shape)::value;
             using Single = std::conditional_t<kIsHalf<T>, HalfArgMax<T>, ArgMax<T>>;
             using Packed = std::conditional_t<kIsHalf<T>, HalfPairArgMax<T>, ArgMax<T>>;
             using InRows = std::conditional_t<kIsHalf<T>, HalfKeyArgMax<T>, ArgMax<T>>;
             constexpr int kWords = lesser(kPerChunk<T>, 4) / Packed::kPerWord;
             return usual_kernels<Single, Packed, kWords, kShape, InRows>();
           });
  });
}

}  // namespace pyops::cuda
