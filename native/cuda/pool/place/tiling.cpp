#include "cuda/pool/place/tiling.h"

#include <algorithm>
#include <cmath>

#include "cuda/pool/place/tile_search.h"
#include "cuda/pool/place/tile_time.h"

namespace pyops::cuda {
namespace {

// Tiles follow strides up to this. Longer ones leave so few windows that their halo costs nothing.
constexpr int kLongestFollowedStride = 8;
constexpr int kMostPrefetchedBytes = 14 << 10;
constexpr int kMostWindows = 1 << 24;

// Whether offsets within this box have 31 bits.
bool is_near(const Extent& array, const Extent& box) {
  return BoxLayout::in_place(array, box, 1).has_value();
}

BoxShape shape_of_box(const PlaceProblem& problem, const Extent& box) {
  if (!problem.loads_x())
    return {problem.input, box, stored_lanes(problem.clash, problem.bytes), /*spaced=*/false};
  return {problem.input, box, kChunkBytes / problem.bytes, /*spaced=*/true};
}

// A tile of y that is one contiguous run.
Extent run_of_windows(const PlaceProblem& problem, const DeviceLimits& limits) {
  constexpr int64_t kFewest = 128;
  constexpr int64_t kMost = int64_t{256} * kPlaceBatch;
  const Extent& array = problem.output;
  Extent tile{};
  auto room =
      static_cast<int>(lesser(greater(volume(array) / limits.multiprocessors, kFewest), kMost));
  for (int a = kInnerAxis; a >= 0; --a) {
    // Offsets in x have 31 bits.
    if (a == kOuterAxis) {
      room = static_cast<int>(
          std::clamp<int64_t>(INT32_MAX / dense_strides(problem.input)[a], 1, room));
    }
    const int granule = room >= kPlaceBatch ? kPlaceBatch : 1;
    const int cuts = ceil_div(array[a], room / granule * granule);
    tile[a] = room >= array[a] ? array[a] : round_up(ceil_div(array[a], cuts), granule);
    room = tile[a] == array[a] ? room / tile[a] : 1;
  }
  return tile;
}

class Tiler {
 public:
  Tiler(const PlaceProblem& problem, const DeviceLimits& limits)
      : problem_(problem), limits_(limits) {
    if (!problem.has_tiles_of_x()) {
      array_ = problem.output;
      granule_[kInnerAxis] = kSectorBytes / greater(problem.bytes, problem.index_bytes);
      return;
    }
    array_ = problem.input;
    granule_[kInnerAxis] = kSectorBytes / problem.bytes;
    for (int a = 0; a < kSpatialAxes; ++a) {
      const SpanAxis& axis = problem.spans.axis[a];
      const int stride = axis.period().cells;
      // Only a block that patches zeros can see more windows than those over its cells.
      if (problem.sees_planes && !problem.patches()) {
        granule_[a + 1] = axis.input;
        continue;
      }
      if (axis.period().windows > 1 || (stride > kLongestFollowedStride && !problem.searches()))
        continue;
      granule_[a + 1] = stride;
      shift_[a + 1] = axis.output > 1 ? -axis.start(0) % stride : 0;
      array_[a + 1] += shift_[a + 1];
    }
  }

  [[nodiscard]] std::optional<PlaceTiling> best() const {
    if (problem_.method == Method::kDirect) return tiling_of(run_of_windows(problem_, limits_));
    const auto time_of = [&](const Extent& cut) -> double {
      const std::optional<PlaceTiling> tiling = tiling_of(cut);
      return tiling ? tiling->microseconds : INFINITY;
    };
    return tiling_of(search_tile(array_, granule_, time_of));
  }

 private:
  [[nodiscard]] std::optional<PlaceTiling> tiling_of(const Extent& cut) const {
    PlaceTiling tiling;
    tiling.windows = cut;
    if (problem_.has_tiles_of_x()) {
      cover(cut, tiling);
      if (!is_near(problem_.input, tiling.box)) return std::nullopt;
    } else {
      for (int a = 0; a < kBoxAxes; ++a) tiling.blocks *= ceil_div(array_[a], cut[a]);
    }
    if (product(tiling.windows) > kMostWindows || !is_near(problem_.output, tiling.windows))
      return std::nullopt;
    const Extent& windows = tiling.windows;
    if (packs_ranks(problem_) && windows[1] * windows[2] * windows[3] > kPackedNumbers)
      return std::nullopt;
    // A batch of floats is then all in one phase.
    const Extent granule = problem_.has_phases() ? problem_.phases : Extent{1, 1, 1, 1, 1};
    tiling.walk = Seating::walk_in_batches(tiling.windows, granule, kPlaceBatch);
    tiling.needs_repair = problem_.can_stray && !takes_strays(tiling);
    tiling.prefetches_y =
        problem_.has_tiles_of_x() &&
        BoxShape(problem_.output, tiling.windows, 1, /*spaced=*/false).runs == 1 &&
        volume(tiling.windows) * (problem_.bytes + problem_.index_bytes) <= kMostPrefetchedBytes;
    if (!share_memory(tiling) || !choose_threads(problem_, limits_, tiling)) return std::nullopt;
    return tiling;
  }

  // Sets the tiling's cells, and what follows from them.
  void cover(const Extent& cells, PlaceTiling& tiling) const {
    tiling.cells = tiling.box = cells;
    tiling.has_whole_planes = true;
    for (int a = 1; a <= kSpatialAxes; ++a) {
      const SpanAxis& axis = problem_.spans.axis[a - 1];
      const int stride = axis.period().cells;
      int64_t halo = 0;
      if (cells[a] >= axis.input) {
        tiling.cells[a] = axis.input;
        tiling.windows[a] = axis.output;
      } else if (granule_[a] == stride && cells[a] % stride == 0) {
        const int reaching_in = (axis.extent - 1) / stride;
        tiling.shift[a] = shift_[a];
        tiling.windows[a] = lesser(cells[a] / stride + reaching_in, axis.output);
        halo = int64_t{reaching_in} * stride + greater(axis.extent - stride, 0);
      } else {
        tiling.windows[a] = axis.most_windows_anywhere_over(cells[a]);
        halo = 2 * int64_t{axis.extent};
      }
      if (problem_.sees_planes) tiling.windows[a] = axis.output;
      tiling.box[a] = static_cast<int>(
          lesser<int64_t>(cells[a] + (problem_.searches() ? halo : 0), axis.input));
      if (cells[a] < axis.input) tiling.has_whole_planes = false;
    }
    tiling.has_whole_slices = tiling.has_whole_planes && cells[kInnerAxis] == array_[kInnerAxis];
    for (int a = 0; a < kBoxAxes; ++a)
      tiling.blocks *= ceil_div(problem_.input[a] + tiling.shift[a], tiling.cells[a]);
  }

  [[nodiscard]] bool takes_strays(const PlaceTiling& tiling) const {
    if (problem_.method == Method::kMarks || problem_.sees_planes) return true;
    return tiling.has_whole_planes &&
           (problem_.method == Method::kRivals || problem_.clash != Clash::kImpossible);
  }

  // Whether the parts fit.
  bool share_memory(PlaceTiling& tiling) const {
    int64_t cleared = 0;
    int64_t loaded = 0;
    int64_t notes = 0;
    Strides pitch = dense_strides(problem_.input);
    int64_t longest_pitch = INT32_MAX;
    if (problem_.method == Method::kBox) {
      const BoxShape shape = shape_of_box(problem_, tiling.box);
      pitch = shape.pitch;
      longest_pitch = shape.elements;
      cleared = shape.elements * held_bytes(problem_.clash, problem_.bytes);
      if (problem_.loads_x()) loaded = shape.elements * problem_.bytes;
      if (stages_values(problem_)) loaded = (volume(tiling.windows) + 1) * problem_.bytes;
      if (!problem_.writes_x()) notes = int64_t{tiling.walk.seats} * kNoteBytes;
    } else if (problem_.method == Method::kRivals) {
      cleared =
          (volume(tiling.windows) + farthest_rival(tiling.windows) + 1) * int64_t{sizeof(uint32_t)};
      if (problem_.patches()) loaded = volume(tiling.windows) * problem_.bytes;
    } else if (problem_.method == Method::kMarks) {
      cleared = sizeof(uint32_t) << kSlotBits;
      loaded = sizeof(uint32_t);
    }
    if (cleared + loaded + notes > limits_.shared_bytes_per_block) return false;
    // Along an axis with one cell, the pitch is that of the array and may be too long.
    for (int a = 0; a < kBoxAxes; ++a)
      tiling.pitch[a] = static_cast<int>(lesser(pitch[a], longest_pitch));
    SharedParts& parts = tiling.parts;
    if (problem_.method == Method::kDirect) return true;
    parts.loaded = round_up(static_cast<int>(cleared), kClearedTogether);
    parts.notes = parts.loaded + round_up(static_cast<int>(loaded), kChunkBytes);
    parts.tile = parts.notes + round_up(static_cast<int>(notes), kChunkBytes);
    parts.bounds = parts.tile + int{sizeof(BlockTile)};
    parts.spares = parts.bounds + kIndexBoundsBytes;
    return true;
  }

  // In rank.
  [[nodiscard]] int farthest_rival(const Extent& windows) const {
    const Extent pitch = rank_pitch_of(problem_, windows);
    int farthest = 0;
    for (int a = 1; a <= kSpatialAxes; ++a) {
      const auto [apart, most] = problem_.rivalry[a - 1];
      farthest += lesser(apart * most, windows[a] - 1) * pitch[a];
    }
    return farthest;
  }

  const PlaceProblem& problem_;
  const DeviceLimits& limits_;
  Extent array_{};  // shifted
  Extent granule_{1, 1, 1, 1, 1};
  Extent shift_{};
};

}  // namespace

std::optional<PlaceTiling> best_tiling(const PlaceProblem& problem, const DeviceLimits& limits) {
  return Tiler(problem, limits).best();
}

}  // namespace pyops::cuda
