// The strided copies that need no shared memory, and the choice between those and tiles.
#include <cstdlib>

#include "cuda/copy.h"
#include "cuda/copy_tiling.h"
#include "cuda/fast_divide.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;
// Adjacent bytes that are worth reading without a tile.
constexpr int kLongRunBytes = 64;

template <class T>
__global__ void copy_plainly(const CopyProblem problem, const char* source, char* destination) {
  for (int64_t i = global_thread(); i < problem.count(); i += global_threads()) {
    problem.copy_one<T>(source, destination, i);
  }
}

struct DirectCopy {
  CopyProblem problem;
  FastDivisor sizes[CopyProblem::kMaxRank];
  uint32_t count;
};

// Neighbouring threads write neighbouring elements.
template <class T>
__global__ void __launch_bounds__(kThreads)
    copy_directly(const __grid_constant__ DirectCopy copy, const char* source, char* destination) {
  const CopyProblem& problem = copy.problem;
  const uint32_t first = blockIdx.x * (kThreads * kPerThread) + threadIdx.x;
  T values[kPerThread];
  int64_t targets[kPerThread];
  bool wanted[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    uint32_t digits = first + i * kThreads;
    const bool exists = digits < copy.count;
    int64_t from = problem.source_offset;
    targets[i] = problem.destination_offset;
    int coordinates[CopyProblem::kBounds] = {};
#pragma unroll 1
    for (int a = 0; a < problem.rank; ++a) {
      const CopyAxis& axis = problem.axes[a];
      const uint32_t index = copy.sizes[a].take_digit(digits);
      from += index * axis.source_stride;
      targets[i] += index * axis.destination_stride;
#pragma unroll
      for (int b = 0; b < CopyProblem::kBounds; ++b) {
        coordinates[b] += axis.bound == b ? static_cast<int>(index * axis.weight) : 0;
      }
    }
    bool inside = exists;
#pragma unroll
    for (int b = 0; b < CopyProblem::kBounds; ++b) {
      inside &= problem.bounds[b].holds(coordinates[b]);
    }
    values[i] = T{};
    if (inside) values[i] = *reinterpret_cast<const T*>(source + from);
    wanted[i] = problem.pads ? exists : inside;
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (wanted[i]) *reinterpret_cast<T*>(destination + targets[i]) = values[i];
  }
}

Launch prepare_direct_copy(const CopyProblem& problem) {
  DirectCopy copy{problem, {}, static_cast<uint32_t>(problem.count())};
  for (int a = 0; a < problem.rank; ++a) copy.sizes[a] = FastDivisor(problem.axes[a].size);
  const auto kernel =
      visit_element(problem.element_bytes, []<class T>(T) { return &copy_directly<T>; });
  return {[copy, kernel](const Call& call) {
    launch(kernel, {ceil_div<int64_t>(copy.count, kThreads * kPerThread), kThreads}, call.stream,
           copy, static_cast<const char*>(call.data[0]), static_cast<char*>(call.data[1]));
  }};
}

// Tiles gain nothing if threads already move whole chunks of long runs, or if one side has no runs.
bool suits_direct_copy(const CopyProblem& problem) {
  if (problem.count() > INT32_MAX - kThreads * kPerThread) return false;
  if (knob("K_DIRECT", -1) >= 0) return knob("K_DIRECT", -1);
  const CopyAxis& first = problem.axes[0];
  const int bytes = problem.element_bytes;
  if (problem.rank == 0 || first.destination_stride != bytes) return true;
  if (bytes == kChunkBytes && std::abs(first.source_stride) <= bytes &&
      first.size * bytes >= kLongRunBytes) {
    return true;
  }
  for (int a = 0; a < problem.rank; ++a) {
    if (std::abs(problem.axes[a].source_stride) <= kChunkBytes) return false;
  }
  return true;
}

Launch prepare_aligned_copy(const CopyProblem& problem, pyops_device device) {
  return suits_direct_copy(problem) ? prepare_direct_copy(problem)
                                    : prepare_tiled_copy(problem, device);
}

}  // namespace

Prepared prepare_tuned_copy(const CopyProblem& problem, pyops_device device) {
  const CopyProblem wide = widened(problem);
  const Launch narrow_launch = prepare_aligned_copy(problem, device);
  if (wide.element_bytes == problem.element_bytes) return narrow_launch;
  return Launch{[narrow_launch, wide_launch = prepare_aligned_copy(wide, device),
                 alignment = wide.element_bytes](const Call& call) {
    const auto addresses =
        reinterpret_cast<uintptr_t>(call.data[0]) | reinterpret_cast<uintptr_t>(call.data[1]);
    (addresses % alignment == 0 ? wide_launch : narrow_launch).run(call);
  }};
}

Prepared prepare_plain_copy(const CopyProblem& problem, pyops_device /*device*/) {
  const auto kernel =
      visit_element(problem.element_bytes, []<class T>(T) { return &copy_plainly<T>; });
  return Launch{[problem, kernel](const Call& call) {
    launch(kernel, strided_grid(problem.count(), kThreads), call.stream, problem,
           static_cast<const char*>(call.data[0]), static_cast<char*>(call.data[1]));
  }};
}

void add_copying_kernels(KernelList& list) {
  add_copy_kernels(list, "streamed", prepare_tuned_copy);
  add_copy_kernels(list, "reference", prepare_plain_copy);
}

}  // namespace pyops::cuda
