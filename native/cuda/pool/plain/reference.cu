// Plain CUDA pooling kernels, which accept every valid problem.
#include "common/pool_gradient_plain.h"
#include "common/pool_kernels.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"
#include "cuda/pool/plain/scatter.h"
#include "cuda/pool/plain/unpool.h"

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

template <class T>
__global__ void spread_averages(const PoolProblem problem, const T* dy, T* dx) {
  for (int64_t i = global_thread(); i < problem.input_count(); i += global_threads()) {
    dx[i] = average_gradient_at(problem, dy, i);
  }
}

Prepared prepare_average_gradient(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_float(problem.dtype, [&]<class T>(T) {
    return Launch{[problem](const Call& call) {
      launch(spread_averages<T>, strided_grid(problem.input_count(), kThreads), call.stream,
             problem, static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1]));
    }};
  });
}

template <class T>
__global__ void find_slopes(const PoolProblem problem, const T* x, const T* dy, LpSlope* slopes) {
  for (int64_t i = global_thread(); i < problem.output_count(); i += global_threads()) {
    slopes[i] = lp_slope_at(problem, x, dy, i);
  }
}

template <class T>
__global__ void spread_slopes(const PoolProblem problem, const T* x, const LpSlope* slopes, T* dx) {
  for (int64_t i = global_thread(); i < problem.input_count(); i += global_threads()) {
    dx[i] = lp_gradient_at(problem, x, slopes, i);
  }
}

Prepared prepare_lp_gradient(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_float(problem.dtype, [&]<class T>(T) {
    const auto run = [problem](const Call& call) {
      const auto* x = static_cast<const T*>(call.data[0]);
      auto* slopes = static_cast<LpSlope*>(call.workspace);
      launch(find_slopes<T>, strided_grid(problem.output_count(), kThreads), call.stream, problem,
             x, static_cast<const T*>(call.data[1]), slopes);
      launch(spread_slopes<T>, strided_grid(problem.input_count(), kThreads), call.stream, problem,
             x, slopes, static_cast<T*>(call.data[2]));
    };
    return Launch{run, problem.output_count() * int64_t{sizeof(LpSlope)}};
  });
}

}  // namespace

const void* probe_kernel() { return reinterpret_cast<const void*>(pool_plainly<uint8_t>); }

void add_reference_kernels(KernelList& list) {
  add_pool_kernels(list, "reference",
                   {.forward = prepare_forward,
                    .scatter = prepare_plain_scatter,
                    .average_gradient = prepare_average_gradient,
                    .lp_gradient = prepare_lp_gradient,
                    .unpool = prepare_plain_unpool,
                    .unpool_gradient = prepare_plain_unpool_gradient,
                    .take = prepare_plain_take,
                    .abilities = kAllAbilities});
}

}  // namespace pyops::cuda
