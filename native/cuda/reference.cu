// Plain CUDA pooling kernels, which accept every valid problem.
#include "common/pool_kernels.h"
#include "common/pool_plain.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"
#include "cuda/scatter_plain.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void pool_plainly(const PoolProblem problem, const T* x, T* y, void* index) {
  for (int64_t i = global_thread(); i < problem.output_count(); i += global_threads()) {
    pool_one(problem, x, y, index, i);
  }
}

Prepared prepare_forward(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_ordered(problem.dtype, [&]<class T>(T) {
    return Launch{[problem](const Call& call) {
      launch(pool_plainly<T>, strided_grid(problem.output_count(), kThreads), call.stream, problem,
             static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1]),
             problem.index_bytes > 0 ? call.data[2] : nullptr);
    }};
  });
}

}  // namespace

const void* probe_kernel() { return reinterpret_cast<const void*>(pool_plainly<uint8_t>); }

void add_reference_kernels(KernelList& list) {
  add_pool_kernels(list, "reference", {prepare_forward, prepare_plain_scatter});
}

}  // namespace pyops::cuda
