#include <algorithm>
#include <memory>

#include "cuda/pool/columns/forward.cuh"
#include "cuda/pool/lanes/deferred.h"
#include "cuda/pool/lanes/lanes.h"
#include "cuda/pool/tiled.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

constexpr int64_t kMostTaps = 1 << 16;
// A float32 sum that takes more additions in a row than this may drift.
constexpr int64_t kLongestSum = 96;

ForwardKernels kernels_of(const MarchedProblem& problem) {
  const PoolProblem& original = problem.original;
  const bool is_float = contains(kFloats, original.dtype);
  if (original.reduction == Reduction::kLp) return lp_kernels(problem);
  if (original.reduction == Reduction::kAverage) {
    return is_float ? average_kernels(problem) : integer_average_kernels(problem);
  }
  if (original.reduction == Reduction::kMin && is_float)
    return original.index_bytes > 0 ? ForwardKernels{} : min_kernels(problem);
  return original.index_bytes > 0 ? argmax_kernels(problem) : max_kernels(problem);
}

// Whether a tile in shared memory is faster than lanes, which take longer to start.
bool stages_well(const PoolProblem& problem) {
  constexpr double kLeastOverlap = 4;
  constexpr int64_t kMostChannels = 4;
  constexpr int64_t kSmallBytes = 4 << 20;
  constexpr int64_t kLongRow = 24;
  const int bytes = bytes_of(problem.dtype);
  const auto& [depth, height, width] = problem.axis;
  const bool is_image = depth.input == 1 && height.input > 1 && width.input >= kLongRow;
  return problem.selects() && bytes > 1 && problem.inner <= kMostChannels &&
         overlap_of(problem) >= kLeastOverlap &&
         (is_image || problem.input_count() * bytes <= kSmallBytes);
}

}  // namespace

bool suits_columns(const PoolProblem& original) {
  constexpr int64_t kMostUsualTaps = 49;
  const std::optional<SmallProblem> small = narrowed(original);
  if (!small || original.adaptive() || original.tap_count() > kMostUsualTaps) return false;
  const MarchedProblem problem(original, *small, /*gathers=*/false);
  if (problem.shape == kAnyWindow) return false;
  // Lanes take sixteen channels of bytes at a time, and columns four.
  if (bytes_of(original.dtype) == 1 && has_channel_vectors(original) &&
      kWindowShapes[problem.shape].stride == 1)
    return false;
  const ForwardKernels kernels = kernels_of(problem);
  const auto is_in_rows = [](const ForwardKernel& kernel) {
    return kernel.form.lane_axis == LaneAxis::kRow;
  };
  const auto reads_vectors = [&](const ForwardKernel& kernel) {
    return kernel.form.lanes > 1 && suits(kernel.form, problem);
  };
  return std::ranges::any_of(kernels, is_in_rows) &&
         (stages_well(original) || std::ranges::any_of(kernels, reads_vectors));
}

Prepared prepare_forward(const PoolProblem& original, pyops_device device) {
  const std::optional<SmallProblem> small = narrowed(original);
  if (!small) return Refusal{"an axis has 2^31 cells or more"};
  if (original.tap_count() > kMostTaps) return Refusal{"the window has over 65536 taps"};
  const MarchedProblem problem(original, *small, /*gathers=*/false);
  const auto& [march, rows, taps] = problem.marched.axis;
  if (!original.selects() && original.dtype == PYOPS_FLOAT32 &&
      march.kernel + rows.kernel * taps.kernel > kLongestSum) {
    return Refusal{"the window is too large to sum in float32"};
  }
  const ForwardKernels kernels = kernels_of(problem);
  if (kernels.empty()) return Refusal{"no tiling suits this window, dtype and p"};
  const ColumnChoice choice(kernels, problem, limits_of(device));
  if (!choice.takes_any_address()) return Refusal{"no tile of these windows fits in shared memory"};
  allow_shared_bytes(choice.last().kernel.function, choice.last().tiling.shared_bytes, device);

  const ReducerArguments arguments{.order = order_of(original), .p = original.p};
  const bool has_index = original.index_bytes > 0;
  // Lanes add in another order.
  const bool is_exact = original.selects() || !contains(kFloats, original.dtype);
  const auto lanes =
      is_exact && choice.has_lanes() && !stages_well(original)
          ? std::make_shared<DeferredLaunch>(std::bind_front(prepare_lanes, original, device))
          : nullptr;
  return Launch{[choice, arguments, has_index, lanes](const Call& call) {
    const ForwardOperands data{call.data[0], call.data[1], has_index ? call.data[2] : nullptr};
    const auto& [kernel, tiling] = choice.for_addresses(data.x, data.y, data.index);
    if (lanes && kernel.form.lanes == 1 && lanes->run(call)) return;
    launch(kernel.function, {tiling.grid.count(), tiling.threads, tiling.shared_bytes}, call.stream,
           tiling, arguments, data);
  }};
}

}  // namespace pyops::cuda
