// The "tiled" pooling kernel: which of its traversals takes which problem, and what it leaves.
#include "common/pool_kernels.h"

#include "cuda/kernels.h"
#include "cuda/pool/axiswise/axiswise.h"
#include "cuda/pool/columns/tiling.h"
#include "cuda/pool/tiled.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

constexpr const char* kUnevenWindows = "the windows differ in size or spacing";

// A column reduces all of a window's taps by itself, unless the window is one of the usual ones.
bool is_too_wide_for_columns(const PoolProblem& problem) {
  constexpr int64_t kManyTaps = 49;
  constexpr double kMuchOverlap = 32;
  const double overlap = overlap_of(problem);
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small || MarchedProblem(problem, *small, /*gathers=*/false).shape == kAnyWindow) {
    // The wide kernel takes a mask 32 cells at a time.
    if (problem.dtype == PYOPS_BOOL && problem.index_bytes == 0 && overlap >= 4) return true;
  }
  if (overlap >= kMuchOverlap) return problem.index_bytes == 0 && problem.tap_count() > kManyTaps;
  const bool has_vectors = has_channel_vectors(problem);
  return overlap < 1.5 ? problem.tap_count() >= (has_vectors ? 9 : kManyTaps)
                       : has_vectors && overlap < 4 && problem.tap_count() >= kManyTaps;
}

Prepared prepare_tiled_forward(const PoolProblem& problem, pyops_device device) {
  if (suits_axiswise_forward(problem)) {
    if (std::optional<Launch> launch = prepare_axiswise_forward(problem, device))
      return *std::move(launch);
  }
  if (problem.adaptive()) return Refusal{kUnevenWindows};
  if (suits_small_norms(problem)) return Refusal{"the wide kernel is faster on these norms"};
  if (is_too_wide_for_columns(problem) && suits_long_forward(problem)) {
    return Refusal{"the wide kernel is faster on windows this large"};
  }
  return prepare_forward(problem, device);
}

Prepared prepare_tiled_gradient(const PoolProblem& problem, pyops_device device) {
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small) return Refusal{"an axis has 2^31 cells or more"};
  if (!problem.adaptive()) {
    if (std::optional<Launch> launch = prepare_gather(problem, *small, limits_of(device)))
      return *std::move(launch);
  }
  if (problem.index_bytes == 0 && suits_axiswise_gradient(problem)) {
    if (std::optional<Launch> launch = prepare_axiswise_gradient(problem, device))
      return *std::move(launch);
  }
  if (problem.adaptive()) return Refusal{kUnevenWindows};
  if (problem.index_bytes == 0) {
    return Refusal{"the window is unusual, or its stride doesn't divide the input"};
  }
  if (problem.tap_count() >= 9 && overlap_of(problem) <= 1 && !is_dilated(problem) &&
      has_small_slices(problem)) {
    return Refusal{"the wide kernel is faster where large windows don't overlap"};
  }
  return prepare_scatter(problem, *small, device);
}

}  // namespace

void add_tiled_pooling_kernels(KernelList& list) {
  add_pool_kernels(list, "tiled",
                   {.forward = prepare_tiled_forward,
                    .scatter = prepare_tiled_gradient,
                    .gradient_from_input = prepare_retrace,
                    .average_gradient = prepare_tiled_gradient,
                    .abilities = kAllAbilities});
}

}  // namespace pyops::cuda
