// Which problems go in lanes, and by which walk.
#include "cuda/pool/lanes/choice.h"

#include <cmath>

#include "cuda/pool/lanes/costs.h"
#include "cuda/pool/lanes/lanes.h"
#include "cuda/pool/tiled.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

int64_t sum_of_sides(const PoolProblem& problem) {
  return problem.axis[0].kernel + problem.axis[1].kernel + problem.axis[2].kernel;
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

// Passes take a launch for each axis, and waste most of a line that is hardly longer than a window.
bool is_too_small_for_passes(const PoolProblem& problem) {
  constexpr int64_t kFewCells = 64 << 10;
  constexpr int64_t kLongestSides = 64;
  const auto is_cramped = [](const Axis& axis) { return 2 * axis.input <= 3 * axis.kernel; };
  return is_separable(problem) && overlap_of(problem) >= kLeastOverlapForPasses &&
         sum_of_sides(problem) <= kLongestSides &&
         (problem.input_count() <= kFewCells || std::ranges::all_of(problem.axis, is_cramped));
}

// The wide kernel takes these at a cost that doesn't grow with the window, or 32 cells at a time.
bool suits_whole_passes(const PoolProblem& problem) {
  constexpr int64_t kLongSides = 26;
  constexpr double kLeastOverlapOfMasks = 4;
  if (!is_separable(problem) || problem.reduction == Reduction::kLp ||
      is_too_small_for_passes(problem))
    return false;
  if (problem.dtype == PYOPS_BOOL) return overlap_of(problem) >= kLeastOverlapOfMasks;
  return sum_of_sides(problem) >= kLongSides &&
         (problem.selects() || contains(kFloats, problem.dtype));
}

// The wide kernel shares larger windows among threads, where they are disjoint or adapt.
bool suits_slide(const PoolProblem& problem) {
  constexpr double kLeastOverlap = 1.4;
  constexpr int64_t kMostTaps = 256;
  if (problem.output_plane() > 1 && problem.tap_count() <= kMostTaps) return true;
  return !problem.adaptive() && (is_dilated(problem) || overlap_of(problem) >= kLeastOverlap);
}

// Lanes have no room on adaptive axes, so there they may all do the same.
bool may_go_in_pieces(const PoolProblem& problem, const LaneJob& job) {
  constexpr int64_t kManyTaps = 49;
  constexpr int64_t kLongRow = 12;
  constexpr double kLittleOverlap = 1.5;
  if (problem.adaptive()) return true;
  if (is_too_small_for_passes(problem)) return false;
  // Columns would take these norms first.
  if (problem.reduction == Reduction::kLp &&
      (problem.tap_count() < kManyTaps || overlap_of(problem) >= kLittleOverlap))
    return false;
  return job.order == IndexOrder::kRowMajor && suits_long_forward(problem) &&
         (problem.tap_count() >= kManyTaps || problem.axis[2].kernel >= kLongRow);
}

}  // namespace

WalkPlan plan_walk(const PoolProblem& problem, const LaneJob& job, const DeviceLimits& limits) {
  // As a multiple of the memory's time, after a wait.
  constexpr double kUnbeaten = 1.15;
  constexpr double kWaitForDirect = 1000;
  const double memory = memory_cycles(problem, limits);
  double least = may_go_in_pieces(problem, job) ? pieces_cycles(problem, job, limits) : INFINITY;
  WalkPlan best;
  const auto consider = [&](const auto& plan) {
    if (!plan || plan->cycles >= least) return;
    least = plan->cycles;
    best = *plan;
  };
  if (job.walk != WalkKind::kSlide) consider(plan_direct(problem, job, limits));
  if (job.walk != WalkKind::kDirect && least > kUnbeaten * memory + kWaitForDirect &&
      suits_slide(problem))
    consider(plan_slide(problem, job, limits));
  return best;
}

bool suits_lanes(const PoolProblem& problem) {
  // Other powers would often leave their range.
  constexpr double kGreatestPower = 8;
  if (problem.reduction == Reduction::kLp && (problem.p < 1 || problem.p > kGreatestPower))
    return false;
  // Only a float32 result would show the drift, and no other traversal takes a dilation.
  const bool may_drift =
      is_dilated(problem) ? problem.dtype == PYOPS_FLOAT32 : contains(kFloats, problem.dtype);
  if (!problem.selects() && may_drift && sums_drift(problem)) return false;
  if (suits_small_norms(problem)) return false;
  return !suits_whole_passes(problem) && !suits_columns(problem);
}

std::optional<Launch> prepare_lanes(const PoolProblem& problem, pyops_device device) {
  if (problem.selects()) return prepare_lane_extremes(problem, device);
  return problem.reduction == Reduction::kLp ? prepare_lane_norms(problem, device)
                                             : prepare_lane_averages(problem, device);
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
  // On short windows along one axis, the wide kernel keeps up only in float32.
  constexpr int64_t kShortWindow = 8;
  const Axis& row = problem.axis[2];
  if (problem.dtype != PYOPS_FLOAT32 && problem.input_plane() == row.input && row.output > 1 &&
      row.kernel <= kShortWindow)
    return true;
  return overlap >= (problem.adaptive() ? kLeastAdaptiveOverlap : kLeastOverlap) ||
         is_dilated(problem) || (problem.outer <= kFewPlanes && problem.output_plane() > 1);
}

}  // namespace pyops::cuda
