#include "common/pool_gradient_plain.h"
#include "cuda/dependent_launch.cuh"
#include "cuda/pool/plain/unpool.h"
#include "cuda/pool/stray_flags.cuh"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 256;

// For each element of x: one more than the position in y of its last writer, or 0.
using Writer = unsigned long long;  // NOLINT(google-runtime-int): the type of CUDA's atomics

__global__ void clear_writers(Writer* writers, int64_t count) {
  for (int64_t i = global_thread(); i < count; i += global_threads()) writers[i] = 0;
}

__global__ void find_writers(const PoolProblem problem, const void* index, Writer* writers,
                             FaultSink fault) {
  for (int64_t i = global_thread(); i < problem.output_count(); i += global_threads()) {
    const int64_t target = target_of(problem, index, i, fault);
    if (target != kBadIndex) atomicMax(writers + target, static_cast<Writer>(i + 1));
  }
}

template <class T>
__global__ void read_writers(const Writer* writers, int64_t count, const T* y, T* x) {
  for (int64_t i = global_thread(); i < count; i += global_threads()) {
    x[i] = writers[i] == 0 ? T{} : y[writers[i] - 1];
  }
}

// With `writers`, only the last writer of an element reads it.
template <class T>
__global__ void take_plainly(const PoolProblem problem, const T* x, const void* index, T* y,
                             const Writer* writers, FaultSink fault) {
  for (int64_t i = global_thread(); i < problem.output_count(); i += global_threads()) {
    const int64_t target = target_of(problem, index, i, fault);
    const bool reads = target != kBadIndex &&
                       (writers == nullptr || writers[target] == static_cast<Writer>(i + 1));
    y[i] = reads ? x[target] : T{};
  }
}

// With no workspace for all writers, a block finds those of a span of one plane at a time.
template <class T>
__global__ void __launch_bounds__(kThreads)
    repair_unpooling(const PoolProblem problem, bool is_gradient, const T* source,
                     const void* index, T* destination, const uint8_t* flags, int64_t flag_count,
                     const Renumbering renumbering) {
  constexpr int kSpan = 4096;
  __shared__ Writer writers[kSpan];
  wait_for_previous_kernel();
  if (!any_flag(flags, flag_count)) return;
  const int64_t spans = ceil_div<int64_t>(problem.input_plane(), kSpan);
  for (int64_t job = blockIdx.x; job < problem.outer * problem.inner * spans; job += gridDim.x) {
    const int64_t outer = job / spans / problem.inner;
    const int64_t channel = job / spans % problem.inner;
    const int64_t first = job % spans * kSpan;
    const int64_t count = lesser<int64_t>(kSpan, problem.input_plane() - first);
    const auto in_x = [&](int64_t cell) {
      return (outer * problem.input_plane() + first + cell) * problem.inner + channel;
    };
    // A window's rank is its number in the index's order.
    const auto in_y = [&](int64_t rank) {
      const auto& [depth, height, width] = problem.axis;
      int64_t pixel = rank;
      if (renumbering.is_needed()) {
        const int64_t column = rank / depth.output;
        pixel = (rank % depth.output * height.output + column % height.output) * width.output +
                column / height.output;
      }
      return (outer * problem.output_plane() + pixel) * problem.inner + channel;
    };
    const auto for_each_writer = [&](const auto& visit) {
      for (int64_t rank = threadIdx.x; rank < problem.output_plane(); rank += kThreads) {
        int64_t cell = load_index(index, problem.index_bytes, in_y(rank));
        if (renumbering.is_needed()) cell = renumbering(cell);
        if (cell >= first && cell < first + count) visit(rank, cell - first);
      }
    };
    for (int64_t cell = threadIdx.x; cell < count; cell += kThreads) writers[cell] = 0;
    __syncthreads();
    for_each_writer([&](int64_t rank, int64_t cell) {
      atomicMax(writers + cell, static_cast<Writer>(rank + 1));
    });
    __syncthreads();
    if (is_gradient) {
      for_each_writer([&](int64_t rank, int64_t cell) {
        destination[in_y(rank)] =
            writers[cell] == static_cast<Writer>(rank + 1) ? source[in_x(cell)] : T{};
      });
    } else {
      for (int64_t cell = threadIdx.x; cell < count; cell += kThreads) {
        destination[in_x(cell)] = writers[cell] == 0 ? T{} : source[in_y(writers[cell] - 1)];
      }
    }
    __syncthreads();
  }
}

const Writer* queue_writers(const PoolProblem& problem, const Call& call) {
  auto* writers = static_cast<Writer*>(call.workspace);
  launch(clear_writers, strided_grid(problem.input_count(), kThreads), call.stream, writers,
         problem.input_count());
  launch(find_writers, strided_grid(problem.output_count(), kThreads), call.stream, problem,
         call.data[1], writers, call.fault);
  return writers;
}

void queue_take(const PoolProblem& problem, const Call& call, const Writer* writers) {
  visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) {
    launch(take_plainly<T>, strided_grid(problem.output_count(), kThreads), call.stream, problem,
           static_cast<const T*>(call.data[0]), call.data[1], static_cast<T*>(call.data[2]),
           writers, call.fault);
  });
}

int64_t writer_bytes(const PoolProblem& problem) {
  return problem.input_count() * int64_t{sizeof(Writer)};
}

}  // namespace

Prepared prepare_plain_unpool(const PoolProblem& problem, pyops_device /*device*/) {
  return visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) {
    const auto run = [problem](const Call& call) {
      launch(read_writers<T>, strided_grid(problem.input_count(), kThreads), call.stream,
             queue_writers(problem, call), problem.input_count(),
             static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[2]));
    };
    return Launch{run, writer_bytes(problem)};
  });
}

Prepared prepare_plain_unpool_gradient(const PoolProblem& problem, pyops_device /*device*/) {
  return Launch{
      [problem](const Call& call) { queue_take(problem, call, queue_writers(problem, call)); },
      writer_bytes(problem)};
}

void queue_repair_of_unpooling(const PoolProblem& problem, bool is_gradient, int64_t flag_count,
                               const Call& call, const DeviceLimits& limits,
                               const Renumbering& renumbering) {
  visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) {
    launch(repair_unpooling<T>, {limits.multiprocessors, kThreads, 0, limits.can_start_early},
           call.stream, problem, is_gradient, static_cast<const T*>(call.data[0]), call.data[1],
           static_cast<T*>(call.data[2]), static_cast<const uint8_t*>(call.workspace), flag_count,
           renumbering);
  });
}

Prepared prepare_plain_take(const PoolProblem& problem, pyops_device /*device*/) {
  return Launch{[problem](const Call& call) { queue_take(problem, call, nullptr); }};
}

}  // namespace pyops::cuda
