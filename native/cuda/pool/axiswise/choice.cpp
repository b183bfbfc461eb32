// Which problems go one axis at a time. That costs more for each element than the other
// traversals do, and less for each tap.
#include "cuda/pool/axiswise/axiswise.h"

#include "cuda/pool/tiled.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

int windowed_axes(const PoolProblem& problem) {
  return static_cast<int>(
      std::ranges::count_if(problem.axis, [](const Axis& axis) { return axis.kernel > 1; }));
}

// As float32 sums of many terms in a row would.
bool sums_drift(const PoolProblem& problem) {
  constexpr int64_t kLongestSum = 96;
  const auto& [depth, height, width] = problem.axis;
  // A gradient sums the windows over a cell, which outnumber their taps if they adapt to more.
  const auto terms = [](const Axis& axis) {
    return greater(axis.kernel, axis.output / axis.input);
  };
  return terms(depth) + terms(height) + terms(width) > kLongestSum;
}

// Small planes are staged whole by the wide kernel.
bool has_small_windows_on_large_planes(const PoolProblem& problem) {
  constexpr int64_t kMostTaps = 64;
  constexpr int64_t kLeastPlane = 2048;
  return windowed_axes(problem) <= 2 && problem.tap_count() <= kMostTaps &&
         problem.input_plane() * problem.inner >= kLeastPlane;
}

// The wide kernel takes these at a cost that doesn't grow with the window, or 32 cells at a time.
bool suits_whole_passes(const PoolProblem& problem) {
  constexpr int64_t kLongSides = 26;
  constexpr double kLeastOverlapOfMasks = 4;
  if (!is_separable(problem) || problem.reduction == Reduction::kLp) return false;
  if (problem.dtype == PYOPS_BOOL) return overlap_of(problem) >= kLeastOverlapOfMasks;
  const auto& [depth, height, width] = problem.axis;
  return depth.kernel + height.kernel + width.kernel >= kLongSides &&
         (problem.selects() || contains(kFloats, problem.dtype));
}

}  // namespace

bool suits_axiswise_forward(const PoolProblem& problem) {
  constexpr double kLeastOverlap = 1.4;
  constexpr double kLeastOverlapOfVectors = 2.4;
  constexpr double kLeastAdaptiveOverlapOfVectors = 12;
  // Larger windows that don't overlap are better shared among threads.
  constexpr int64_t kMostDisjointTaps = 256;
  if (problem.reduction == Reduction::kLp && problem.p != 2) return false;
  if (!problem.selects() && sums_drift(problem)) return false;
  if (suits_whole_passes(problem) || has_sliding_kernel(problem)) return false;
  const double overlap = overlap_of(problem);
  if (problem.adaptive()) {
    return has_channel_vectors(problem) ? overlap >= kLeastAdaptiveOverlapOfVectors
                                        : has_small_windows_on_large_planes(problem);
  }
  if (is_dilated(problem) && problem.tap_count() > kMostDisjointTaps) return true;
  if (has_channel_vectors(problem)) return overlap >= kLeastOverlapOfVectors;
  return overlap >= kLeastOverlap ||
         (problem.tap_count() <= kMostDisjointTaps && problem.output_plane() > 1);
}

std::optional<Launch> prepare_axiswise_forward(const PoolProblem& problem, pyops_device device) {
  if (problem.selects()) return prepare_axiswise_extremes(problem, device);
  return problem.reduction == Reduction::kLp ? prepare_axiswise_norms(problem, device)
                                             : prepare_axiswise_averages(problem, device);
}

bool suits_axiswise_gradient(const PoolProblem& problem) {
  constexpr double kLeastOverlap = 1.4;
  constexpr double kLeastOverlapOfVectors = 3.5;
  // Their overlap is told from the longest, which overstates it.
  constexpr double kLeastAdaptiveOverlap = 3.5;
  // The wide kernel shares a cell's set-up among several planes.
  constexpr int64_t kFewPlanes = 3;
  if (sums_drift(problem)) return false;
  const double overlap = overlap_of(problem);
  if (has_channel_vectors(problem)) return overlap >= kLeastOverlapOfVectors;
  return overlap >= (problem.adaptive() ? kLeastAdaptiveOverlap : kLeastOverlap) ||
         is_dilated(problem) || (problem.outer <= kFewPlanes && problem.output_plane() > 1);
}

}  // namespace pyops::cuda
