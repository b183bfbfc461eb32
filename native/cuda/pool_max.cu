#include "cuda/pool_forward.cuh"

namespace pyops::cuda {

ForwardKernels max_kernels(pyops_dtype dtype, const WindowShape& shape) {
  return visit_summable(dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    if constexpr (kIsHalf<T>) {
      return kernels_for<HalfMax<T, uint16_t>, HalfMax<T, uint32_t>, 4>(shape);
    } else {
      return kernels_for<Max<T>, Max<T>, lesser(kPerChunk<T>, 4)>(shape);
    }
  });
}

}  // namespace pyops::cuda
