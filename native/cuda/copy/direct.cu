// The strided copies that need no shared memory, and the choice between those and tiles.
#include <cstdlib>

#include "cuda/copy/copy.h"
#include "cuda/copy/gathered.h"
#include "cuda/fast_divide.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMostPerThread = 4;
// Adjacent bytes that are worth reading without a tile.
constexpr int kLongRunBytes = 64;
// These are moved sooner than a block gets through the phases of a tile.
constexpr int kFewElements = 400'000;
// Fewer take no time to speak of, even one to a thread.
constexpr int kLeastGatheredElements = 30'000;

template <class T>
__global__ void copy_plainly(const CopyProblem problem, const char* source, char* destination) {
  for (int64_t i = global_thread(); i < problem.count(); i += global_threads()) {
    problem.copy_one<T>(source, destination, i);
  }
}

struct DirectCopy {
  struct Axis {
    FastDivisor size;
    Weights weights;
    int64_t source_stride;
    int64_t destination_stride;
  };

  uint32_t count;
  bool pads;
  Range<int> bounds[CopyProblem::kBounds];
  AxisList<Axis> axes;
};

// Neighbouring threads write neighbouring elements. The addresses are those of element 0.
template <class T, int kPerThread>
__global__ void __launch_bounds__(kThreads)
    copy_directly(const __grid_constant__ DirectCopy copy, const char* source, char* destination) {
  struct Element {
    uint32_t digits;
    const char* from;
    char* to;
    int coordinates[CopyProblem::kBounds];
  };
  const uint32_t first = blockIdx.x * (kThreads * kPerThread) + threadIdx.x;
  Element elements[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i)
    elements[i] = {first + i * kThreads, source, destination, {}};
  copy.axes.for_each([&](const DirectCopy::Axis& axis) {
#pragma unroll
    for (Element& element : elements) {
      const uint32_t index = axis.size.take_digit(element.digits);
      element.from += index * axis.source_stride;
      element.to += index * axis.destination_stride;
#pragma unroll
      for (int b = 0; b < CopyProblem::kBounds; ++b)
        element.coordinates[b] += static_cast<int>(index) * axis.weights.of[b];
    }
  });
  T values[kPerThread] = {};
  bool wanted[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const bool exists = first + i * kThreads < copy.count;
    bool inside = exists;
#pragma unroll
    for (int b = 0; b < CopyProblem::kBounds; ++b)
      inside &= copy.bounds[b].holds(elements[i].coordinates[b]);
    if (inside) values[i] = *reinterpret_cast<const T*>(elements[i].from);
    wanted[i] = copy.pads ? exists : inside;
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (wanted[i]) *reinterpret_cast<T*>(elements[i].to) = values[i];
  }
}

// Coordinates and bounds are below the count, so they fit an int too.
Launch prepare_direct_copy(const CopyProblem& problem) {
  DirectCopy copy{};
  copy.count = static_cast<uint32_t>(problem.count());
  copy.pads = problem.pads;
  for (int b = 0; b < CopyProblem::kBounds; ++b) {
    copy.bounds[b] = {static_cast<int>(problem.bounds[b].begin),
                      static_cast<int>(problem.bounds[b].end)};
  }
  for (const CopyAxis& axis : std::span(problem.axes, problem.rank)) {
    copy.axes.add(
        {FastDivisor(axis.size), Weights(axis), axis.source_stride, axis.destination_stride});
  }
  // A small copy waits mostly for its instructions to be fetched, so fewer are faster.
  const int per_thread = copy.count <= kFewElements ? 1 : kMostPerThread;
  const auto kernel = visit_element(problem.element_bytes, [&]<class T>(T) {
    return per_thread == 1 ? &copy_directly<T, 1> : &copy_directly<T, kMostPerThread>;
  });
  const Grid grid{ceil_div<int64_t>(copy.count, kThreads * per_thread), kThreads};
  return {[=, from = problem.source_offset, to = problem.destination_offset](const Call& call) {
    launch(kernel, grid, call.stream, copy, static_cast<const char*>(call.data[0]) + from,
           static_cast<char*>(call.data[1]) + to);
  }};
}

// Tiles gain nothing if threads already move whole chunks of long runs, or if one side has no runs.
bool suits_direct_copy(const CopyProblem& problem) {
  if (problem.count() > INT32_MAX - kThreads * kMostPerThread) return false;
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

Launch prepare_streamed(const CopyProblem& problem, pyops_device device) {
  return suits_direct_copy(problem) ? prepare_direct_copy(problem)
                                    : prepare_tiled_copy(problem, device);
}

std::optional<Launch> prepare_untiled(const CopyProblem& problem) {
  if (problem.count() >= kLeastGatheredElements && !suits_direct_copy(problem)) {
    if (const std::optional<GatheredCopy> copy = plan_gathered(problem))
      return prepare_gathered_copy(problem, *copy);
  }
  if (problem.count() > kFewElements) return std::nullopt;
  return prepare_direct_copy(problem);
}

// The first is for the widened problem, and needs addresses that suit its elements.
Launch by_alignment(const Launch& wide, int wide_bytes, const Launch& narrow) {
  return {[=](const Call& call) {
    const auto addresses =
        reinterpret_cast<uintptr_t>(call.data[0]) | reinterpret_cast<uintptr_t>(call.data[1]);
    (addresses % wide_bytes == 0 ? wide : narrow).run(call);
  }};
}

Prepared prepare_streamed_copy(const CopyProblem& problem, pyops_device device) {
  const CopyProblem wide = widened(problem);
  const Launch launch = prepare_streamed(wide, device);
  if (wide.element_bytes == problem.element_bytes) return launch;
  return by_alignment(launch, wide.element_bytes, prepare_streamed(problem, device));
}

Prepared prepare_untiled_copy(const CopyProblem& problem, pyops_device device) {
  const CopyProblem wide = widened(problem);
  std::optional<Launch> launch = prepare_untiled(wide);
  if (wide.element_bytes == problem.element_bytes) {
    if (launch) return *launch;
  } else if (const std::optional<Launch> narrow = prepare_untiled(problem); launch || narrow) {
    return by_alignment(launch ? *launch : prepare_streamed(wide, device), wide.element_bytes,
                        narrow ? *narrow : prepare_streamed(problem, device));
  }
  return Refusal{"tiles are faster"};
}

}  // namespace

Prepared prepare_plain_copy(const CopyProblem& problem, pyops_device /*device*/) {
  const auto kernel =
      visit_element(problem.element_bytes, []<class T>(T) { return &copy_plainly<T>; });
  return Launch{[problem, kernel](const Call& call) {
    launch(kernel, strided_grid(problem.count(), kThreads), call.stream, problem,
           static_cast<const char*>(call.data[0]), static_cast<char*>(call.data[1]));
  }};
}

void add_copying_kernels(KernelList& list) {
  add_copy_kernels(list, "untiled", prepare_untiled_copy);
  add_copy_kernels(list, "streamed", prepare_streamed_copy);
  add_copy_kernels(list, "reference", prepare_plain_copy);
}

}  // namespace pyops::cuda
