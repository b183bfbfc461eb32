// The "tiled" pooling kernel: which of its traversals takes which problem, and what it leaves.
#include "common/pool_kernels.h"

#include "cuda/kernels.h"
#include "cuda/pool/axiswise/axiswise.h"
#include "cuda/pool/place/place.h"
#include "cuda/pool/retrace/slices.h"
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

bool has_vectors_to_gather(const PoolProblem& problem) {
  const int64_t row_bytes = problem.axis[2].input * bytes_of(problem.dtype);
  return has_channel_vectors(problem) || (problem.inner == 1 && row_bytes % kChunkBytes == 0);
}

// Whether the wide kernel is the faster on this average's gradient.
bool suits_spread(const PoolProblem& problem) {
  constexpr int64_t kLeastCells = 1 << 18;
  const auto hardly_overlaps = [](const Axis& axis) {
    return axis.adaptive ? axis.output <= axis.input : axis.kernel <= axis.stride;
  };
  return problem.axis[1].input > 1 && problem.output_plane() > 1 && !is_dilated(problem) &&
         std::ranges::all_of(problem.axis, hardly_overlaps) &&
         problem.input_count() >= kLeastCells && problem.input_count() <= INT32_MAX / 2;
}

Prepared prepare_tiled_gradient(const PoolProblem& problem, pyops_device device) {
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small) return Refusal{"an axis has 2^31 cells or more"};
  const bool spreads = problem.index_bytes == 0 && suits_spread(problem);
  if (!problem.adaptive() && (!spreads || has_vectors_to_gather(problem))) {
    if (std::optional<Launch> launch = prepare_gather(problem, *small, limits_of(device)))
      return *std::move(launch);
  }
  if (spreads) return Refusal{"the wide kernel is faster where windows hardly overlap"};
  if (problem.index_bytes == 0 && suits_axiswise_gradient(problem)) {
    if (std::optional<Launch> launch = prepare_axiswise_gradient(problem, device))
      return *std::move(launch);
  }
  if (problem.adaptive()) return Refusal{kUnevenWindows};
  if (problem.index_bytes == 0) {
    return Refusal{"the window is unusual, or its stride doesn't divide the input"};
  }
  constexpr int kMostPlacedPhases = 6;
  if (contains(kFloats, problem.dtype) && count_phases(problem) > kMostPlacedPhases)
    return prepare_scatter(problem, *small, device);
  return prepare_placed_gradient(problem, device);
}

bool can_gather_from_taps(PoolProblem problem, pyops_device device) {
  problem.index_bytes = problem.compact_index_bytes();
  const std::optional<SmallProblem> small = narrowed(problem);
  return small && prepare_gather(problem, *small, limits_of(device));
}

Prepared prepare_fused_gradient(const PoolProblem& problem, pyops_device device) {
  const int64_t most_searched_taps = count_phases(problem) > 1 ? 18 : 32;
  Prepared retrace = prepare_retrace(problem, device);
  if (std::holds_alternative<Launch>(retrace)) return retrace;
  if (std::optional<Launch> launch = prepare_slice_retrace(problem, device))
    return *std::move(launch);
  if (problem.tap_count() > most_searched_taps || can_gather_from_taps(problem, device))
    return Refusal{"argmax and a gradient from its index are faster"};
  return prepare_searched_gradient(problem, device);
}

}  // namespace

void add_tiled_pooling_kernels(KernelList& list) {
  add_pool_kernels(list, "tiled",
                   {.forward = prepare_tiled_forward,
                    .scatter = prepare_tiled_gradient,
                    .gradient_from_input = prepare_fused_gradient,
                    .average_gradient = prepare_tiled_gradient,
                    .abilities = kAllAbilities});
}

}  // namespace pyops::cuda
