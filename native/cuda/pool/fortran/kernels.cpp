// The "fortran" pooling kernel: which of its traversals takes which problem.
#include <algorithm>

#include "cuda/pool/fortran/fortran.h"
#include "cuda/pool/lanes/lanes.h"
#include "cuda/pool/pieces/band_plan.h"
#include "cuda/pool/place/place.h"
#include "cuda/pool/stacks/stacks.h"
#include "cuda/pool/wide.h"
#include "cuda/tiling.h"

namespace pyops::cuda {
namespace {

// What a call on a row-major problem would run.
PreparePool first_to_accept(const KernelList& list, std::string_view operator_name) {
  std::vector<Kernel> kernels;
  std::ranges::copy_if(list.kernels(), std::back_inserter(kernels),
                       [&](const Kernel& kernel) { return kernel.operator_name == operator_name; });
  return [kernels](const PoolProblem& problem, pyops_device device) {
    Prepared prepared = Refusal{};
    for (const Kernel& kernel : kernels) {
      prepared = kernel.prepare(problem, device);
      if (std::holds_alternative<Launch>(prepared)) break;
    }
    return prepared;
  };
}

// The first round then streams long rows and leaves little, while a warp's windows lie far apart.
bool is_faster_in_rounds(const PoolProblem& problem) {
  constexpr int64_t kManyTaps = 49;
  constexpr int64_t kLeastBytes = 16 << 20;
  const int bytes = bytes_of(problem.dtype);
  return problem.tap_count() >= kManyTaps && overlap_of(problem) < 2 &&
         problem.inner * bytes < kSectorBytes && problem.input_count() * bytes >= kLeastBytes;
}

Prepared prepare_finding(const PreparePool& row_major, const PoolProblem& problem,
                         pyops_device device) {
  if (auto launch = prepare_bands(problem, device, IndexOrder::kColumnMajor))
    return *std::move(launch);
  if (!is_faster_in_rounds(problem)) {
    if (auto launch = prepare_lane_extremes(problem, device, IndexOrder::kColumnMajor))
      return *std::move(launch);
  }
  if (!narrowed(problem) || greater(problem.input_count(), problem.output_count()) > INT32_MAX)
    return Refusal{"an array has 2^31 elements or more"};
  return prepare_rounds(problem, row_major, device);
}

// A tile that spans enough channels has few cells, and far more windows over them.
bool has_deep_halos(const PoolProblem& problem) {
  constexpr double kMuchOverlap = 24;
  constexpr int64_t kManyChannels = 16;
  constexpr int64_t kLargePlane = 8192;
  const auto overlaps = [](const Axis& axis) { return axis.kernel > axis.stride; };
  return std::ranges::all_of(problem.axis, overlaps) && overlap_of(problem) >= kMuchOverlap &&
         problem.inner >= kManyChannels && problem.input_plane() >= kLargePlane;
}

PreparePool placing(PlaceJob job) {
  return [job](const PoolProblem& problem, pyops_device device) -> Prepared {
    if (job == PlaceJob::kAdd && has_deep_halos(problem))
      return Refusal{"these windows overlap so much that a copy in C order pays"};
    return prepare_place(problem, job, device, IndexOrder::kColumnMajor);
  };
}

Prepared prepare_fused_gradient(const PoolProblem& problem, pyops_device device) {
  const double rival = microseconds_without_stacks(problem, /*searches=*/false, device);
  if (auto launch = prepare_stacks(problem, IndexOrder::kColumnMajor, rival, device))
    return *std::move(launch);
  return Refusal{"argmax and a gradient from its index are faster"};
}

}  // namespace

void add_fortran_pooling_kernels(KernelList& list, const KernelList& row_major) {
  const PreparePool argmax = first_to_accept(row_major, "max_pool_with_argmax");
  add_pool_kernels(list, kFortranVariant,
                   {.forward = std::bind_front(prepare_finding, argmax),
                    .scatter = placing(PlaceJob::kAdd),
                    .gradient_from_input = prepare_fused_gradient,
                    .unpool = placing(PlaceJob::kUnpool),
                    .unpool_gradient = placing(PlaceJob::kUnpoolGradient),
                    .take = placing(PlaceJob::kTake),
                    .abilities = kMaxima | kMinima | kPositions | kAdaptiveWindows});
}

}  // namespace pyops::cuda
