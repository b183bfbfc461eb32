#include "cuda/pool_forward.cuh"

namespace pyops::cuda {

ForwardKernels average_kernels(pyops_dtype dtype, const WindowShape& shape) {
  return visit_float(dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return kernels_for<Average<T>, Average<T>, lesser(kPerChunk<T>, 4)>(shape);
  });
}

}  // namespace pyops::cuda
