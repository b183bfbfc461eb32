// Which problems go in lanes, and by which walk.
#include "cuda/pool/lanes/choice.h"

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

// The wide kernel takes these at a cost that doesn't grow with the window, or 32 cells at a time.
bool suits_whole_passes(const PoolProblem& problem) {
  constexpr int64_t kLongSides = 26;
  constexpr double kLeastOverlapOfMasks = 4;
  if (!is_separable(problem) || problem.reduction == Reduction::kLp) return false;
  if (problem.dtype == PYOPS_BOOL) return overlap_of(problem) >= kLeastOverlapOfMasks;
  return sum_of_sides(problem) >= kLongSides &&
         (problem.selects() || contains(kFloats, problem.dtype));
}

double moved_bytes(const PoolProblem& problem) {
  const int bytes = bytes_of(problem.dtype);
  return static_cast<double>(problem.input_count()) * bytes +
         static_cast<double>(problem.output_count()) * (bytes + problem.index_bytes);
}

// The cache lines that one tap of a warp's windows lies in.
double lines_per_load(const LaneShapes& shapes) {
  constexpr double kWarp = 32;
  const Strides strides = dense_strides(shapes.source);
  double lines = kWarp;
  double together = 1;
  for (int b = kInnerAxis; b >= 0; --b) {
    const double windows = lesser<double>(shapes.target[b], kWarp / together);
    const double span = windows * shapes.source[b] / shapes.target[b] *
                        static_cast<double>(strides[b]) * shapes.bytes;
    together *= windows;
    lines = lesser(lines, kWarp / together * (1 + span / kLineBytes));
  }
  return lines;
}

}  // namespace

// Times are counted in the bytes that could be moved meanwhile.
bool suits_direct_walk(const PoolProblem& problem, const LaneShapes& shapes) {
  constexpr double kPerLine = 0.68;
  constexpr double kPerTap = 0.7;
  constexpr double kPerThread = 20;
  // However few the threads, each waits this long for a tap.
  constexpr double kWait = 0.15e6;
  // What a tile's passes add to the time of its bytes.
  constexpr double kTileDelay = 2e6;
  constexpr double kMostTileDelay = 14e6;
  // The lines of more taps leave the cache before their neighbours are read.
  constexpr int64_t kMostTaps = 48;
  if (problem.tap_count() > kMostTaps) return false;
  const double moved = moved_bytes(problem);
  const auto taps = static_cast<double>(problem.tap_count());
  const double windows = static_cast<double>(problem.output_count()) * shapes.waste;
  const double per_window = greater(taps * kPerLine * lines_per_load(shapes),
                                    taps * kPerTap + kPerThread / shapes.form.lanes);
  const double slowdown =
      0.95 + 0.8 / shapes.bytes + 0.04 * static_cast<double>(sum_of_sides(problem));
  const double in_tiles = moved * slowdown + lesser(kTileDelay + moved, kMostTileDelay);
  return greater(windows * per_window, moved) + taps * kWait < in_tiles;
}

bool suits_tile_walk(const PoolProblem& problem, const LaneShapes& shapes) {
  constexpr double kLeastOverlap = 1.4;
  constexpr double kMostWaste = 2;
  // The wide kernel shares larger windows among threads, where they are disjoint or adapt.
  constexpr int64_t kMostTaps = 256;
  const bool has_small_windows = problem.output_plane() > 1 && problem.tap_count() <= kMostTaps;
  if (problem.adaptive()) return has_small_windows && shapes.waste < kMostWaste;
  return has_small_windows || is_dilated(problem) || overlap_of(problem) >= kLeastOverlap;
}

bool suits_lanes(const PoolProblem& problem) {
  if (problem.reduction == Reduction::kLp && problem.p != 1 && problem.p != 2) return false;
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
