// The "tiled" pooling kernel: which of its traversals takes which problem, and what it leaves.
#include "common/pool_kernels.h"

#include "cuda/kernels.h"
#include "cuda/pool/lanes/lanes.h"
#include "cuda/pool/pieces/band_plan.h"
#include "cuda/pool/place/place.h"
#include "cuda/pool/retrace/slices.h"
#include "cuda/pool/ring/ring.h"
#include "cuda/pool/stacks/stacks.h"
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

// Pieces read every tap of every window, in few instructions: that suits large windows that overlap
// little, as adaptive ones do.
bool suits_pieces(const PoolProblem& problem, pyops_device device) {
  constexpr double kLittleOverlap = 1.5;
  constexpr double kLittleOverlapOfVectors = 2.5;
  constexpr double kLittleAdaptiveOverlap = 6;
  constexpr int64_t kLongChannelBytes = 256;
  // Below this, too few tiles follow one another for loads and folds to overlap.
  constexpr int64_t kLargeBytes = 64 << 20;
  if (problem.reduction == Reduction::kLp || !suits_long_forward(problem)) return false;
  if (suits_bands(problem, limits_of(device))) return true;
  const double overlap = overlap_of(problem);
  const bool overlaps_little = overlap <= kLittleOverlap;
  const int64_t taps = problem.tap_count();
  const int bytes = bytes_of(problem.dtype);
  if (has_channel_vectors(problem) && problem.inner * bytes >= kSectorBytes) {
    if (problem.adaptive()) return taps >= 6 || bytes <= 2;
    return overlap < kLittleOverlapOfVectors && taps >= (overlaps_little ? 9 : 16);
  }
  if (overlap > (problem.adaptive() ? kLittleAdaptiveOverlap : kLittleOverlap)) return false;
  if (!is_unpadded(problem) ||
      (problem.inner * bytes > kLongChannelBytes && problem.output_plane() > 1))
    return false;
  if (taps >= (overlaps_little ? 16 : 28)) return true;
  return problem.adaptive() && taps >= 9 && problem.inner == 1 && bytes >= 4 &&
         problem.input_count() * bytes >= kLargeBytes;
}

Prepared prepare_tiled_forward(const PoolProblem& problem, pyops_device device) {
  if (suits_pieces(problem, device))
    return Refusal{"the wide kernel is faster on windows this large"};
  if (suits_lanes(problem)) {
    if (std::optional<Launch> launch = prepare_lanes(problem, device)) return *std::move(launch);
  }
  if (problem.adaptive()) return Refusal{kUnevenWindows};
  if (suits_small_norms(problem)) return Refusal{"the wide kernel is faster on these norms"};
  if (is_too_wide_for_columns(problem) && suits_long_forward(problem)) {
    return Refusal{"the wide kernel is faster on windows this large"};
  }
  return prepare_forward(problem, device);
}

// With fewer cells, an average's gradient goes to the kernel that starts soonest.
constexpr int64_t kManyCells = 1 << 18;

// Whether the wide kernel is faster than lanes on this average's gradient.
bool suits_spread(const PoolProblem& problem) {
  const auto hardly_overlaps = [](const Axis& axis) {
    return axis.adaptive ? axis.output <= axis.input
                         : axis.kernel <= (axis.stride > 1 ? 2 * axis.stride : 1);
  };
  if (is_dilated(problem) || !std::ranges::all_of(problem.axis, hardly_overlaps)) return false;
  if (problem.input_count() < kManyCells) return true;
  return problem.axis[1].input > 1 && problem.output_plane() > 1 &&
         problem.input_count() <= INT32_MAX / 2;
}

// A large average's gradient has faster kernels, unless a column's lanes are vectors.
bool suits_gather(const PoolProblem& problem) {
  if (problem.adaptive()) return false;
  if (problem.index_bytes > 0 || problem.input_count() < kManyCells || has_channel_vectors(problem))
    return true;
  const int64_t row_bytes = problem.axis[2].input * bytes_of(problem.dtype);
  return problem.inner == 1 && (row_bytes % kChunkBytes == 0 || !suits_spread(problem));
}

// The ring beats gather only on stride-1 planes, and most where their rows aren't vectors.
std::optional<Launch> ring_instead_of_gather(const PoolProblem& problem, pyops_device device) {
  constexpr double kCostOfVectors = 1.7;
  constexpr double kCostOfElements = 2.5;
  const auto& [depth, height, width] = problem.axis;
  if (problem.index_bytes > 0 || problem.inner > 1 || width.stride > 1 ||
      problem.input_count() < kManyCells)
    return std::nullopt;
  const bool has_vectors = width.input % 4 == 0;
  if (has_vectors && depth.kernel > 1) return std::nullopt;
  return spread_by_ring(problem, has_vectors ? kCostOfVectors : kCostOfElements, device);
}

Prepared prepare_tiled_gradient(const PoolProblem& problem, pyops_device device) {
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small) return Refusal{"an axis has 2^31 cells or more"};
  if (suits_gather(problem)) {
    if (std::optional<Launch> launch = prepare_gather(problem, *small, limits_of(device)))
      return ring_instead_of_gather(problem, device).value_or(*std::move(launch));
  }
  if (problem.index_bytes == 0 && suits_spread(problem))
    return Refusal{"the wide kernel is faster where windows hardly overlap"};
  if (problem.index_bytes == 0 && suits_axiswise_gradient(problem)) {
    const double cost_of_lanes = is_dilated(problem) ? 4 : 2.5;
    if (std::optional<Launch> launch = spread_by_ring(problem, cost_of_lanes, device))
      return *std::move(launch);
    if (std::optional<Launch> launch = prepare_axiswise_gradient(problem, device))
      return *std::move(launch);
  }
  if (problem.adaptive()) return Refusal{kUnevenWindows};
  if (problem.index_bytes == 0) {
    return Refusal{"the window is unusual, or its stride doesn't divide the input"};
  }
  constexpr int kMostPlacedPhases = 6;
  if (!contains(kFloats, problem.dtype) || count_phases(problem) <= kMostPlacedPhases)
    return prepare_placed_gradient(problem, device);
  // Scatter's second launch, which looks for strays, would be much of a small job's time.
  constexpr int64_t kMostPlacedCells = 40 << 10;
  if (!problem.compact() && problem.input_count() <= kMostPlacedCells) {
    Prepared placed = prepare_placed_gradient(problem, device);
    if (std::holds_alternative<Launch>(placed)) return placed;
  }
  return prepare_scatter(problem, *small, device);
}

// Argmax and then a gather from its taps, if that takes these windows.
std::optional<Prepared> prepare_gather_from_input(PoolProblem problem, pyops_device device) {
  problem.index_bytes = problem.compact_index_bytes();
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small || !problem.compact()) return std::nullopt;
  const std::optional<Launch> gather = prepare_gather(problem, *small, limits_of(device));
  if (!gather) return std::nullopt;
  const auto planned = [&](const PoolProblem&, pyops_device) -> Prepared { return *gather; };
  return find_maxima_then_scatter({.forward = prepare_tiled_forward, .scatter = planned}, problem,
                                  device);
}

Prepared prepare_fused_gradient(const PoolProblem& problem, pyops_device device) {
  Prepared retrace = prepare_retrace(problem, device);
  if (std::holds_alternative<Launch>(retrace)) return retrace;
  const std::optional<SliceTiling> slices = SliceTiling::of(problem, limits_of(device));
  if (!slices) {
    if (auto gathered = prepare_gather_from_input(problem, device)) return *std::move(gathered);
  }
  const bool searches = problem.tap_count() <= (count_phases(problem) > 1 ? 18 : 32);
  const double rival =
      slices ? slices->microseconds : microseconds_without_stacks(problem, searches, device);
  if (auto launch = prepare_stacks(problem, IndexOrder::kRowMajor, rival, device))
    return *std::move(launch);
  if (slices) return prepare_slice_retrace(*slices, problem.dtype, device);
  if (searches) return prepare_searched_gradient(problem, device);
  return Refusal{"argmax and a gradient from its index are faster"};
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
