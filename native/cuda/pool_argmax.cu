#include "cuda/pool_forward.cuh"

namespace pyops::cuda {

// Two lanes: their int64 indices fill one store, so a warp writes whole sectors.
ForwardKernels argmax_kernels(pyops_dtype dtype, const WindowShape& shape) {
  return visit_summable(dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    if constexpr (kIsHalf<T>) {
      return kernels_for<HalfArgMax<T>, HalfPairArgMax<T>, 1>(shape);
    } else {
      return kernels_for<ArgMax<T>, ArgMax<T>, 2>(shape);
    }
  });
}

}  // namespace pyops::cuda
