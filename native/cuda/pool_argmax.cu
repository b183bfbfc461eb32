#include "cuda/pool_forward.cuh"
#include "cuda/knob.h"

namespace pyops::cuda {

ForwardKernels argmax_kernels(const ForwardProblem& problem) {
  return visit_summable(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    // Sliding kernels leave out the two-byte index.
    const int wanted = problem.original.index_bytes == 2 ? kAnyWindow : problem.shape;
    return visit_shape<kIsHalf<T> || std::is_same_v<T, float>>(wanted, [](auto shape) {
      constexpr int kShape = decltype(shape)::value;
      using Single = std::conditional_t<kIsHalf<T>, HalfArgMax<T>, ArgMax<T>>;
      using Packed = std::conditional_t<kIsHalf<T>, HalfPairArgMax<T>, ArgMax<T>>;
      if constexpr (kShape < 4) {
        if (knob("NARROW", 0)) return ForwardKernels{kernel_with<ChannelLanes<Packed, 2 / Packed::kPerWord, kShape>>(), kernel_with<RowLanes<Single, 2, kShape>>(), kernel_with<ChannelLanes<Single, 1, kShape>>()};
      }
      return usual_kernels<Single, Packed, lesser(kPerChunk<T>, 4) / Packed::kPerWord, kShape>();
    });
  });
}

}  // namespace pyops::cuda
