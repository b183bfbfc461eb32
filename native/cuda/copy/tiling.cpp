#include "cuda/copy/tiling.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "cuda/copy/walk.h"

namespace pyops::cuda {
namespace {

// Ten such blocks share a multiprocessor, so that some are always loading.
constexpr int kMostSharedBytes = 21'000;
constexpr int kLeastSharedBytes = 4 << 10;
// An axis is cut well if its tiles exceed it by at most this part.
constexpr int kTolerableOverlap = 16;
// In bytes moved.
constexpr double kTileCost = 4000;
constexpr double kRunCost = 48;

// Finds a tile's extents.
class Fitting {
 public:
  Fitting(const CopyProblem& problem, const Sides& sides, int budget)
      : problem_(problem), sides_(sides), budget_(budget) {}

  // Where a short axis is cut, the last tile repeats much of the one before. Such an axis is tried
  // whole and cut finer, with the others grown round it.
  [[nodiscard]] Extents best() const {
    Trial best = grown({});
    for (bool improved = true; std::exchange(improved, false);) {
      const Trial last = best;
      for (int a = 0; a < problem_.rank; ++a) {
        const int64_t size = problem_.axes[a].size;
        const int64_t tiles = ceil_div<int64_t>(size, last.extents[a]);
        if (last.fixed[a] > 0 || tiles * last.extents[a] <= size + size / kTolerableOverlap)
          continue;
        for (const int64_t count : {tiles - 1, tiles, tiles + 1, 2 * tiles}) {
          Extents fixed = last.fixed;
          fixed[a] = static_cast<int>(ceil_div(size, count));
          if (fixed[a] == last.extents[a]) continue;
          if (const Trial trial = grown(fixed); trial.cost < best.cost) {
            best = trial;
            improved = true;
          }
        }
      }
    }
    return best.extents;
  }

 private:
  struct Trial {
    Extents fixed;  // 0 where an axis may grow
    Extents extents;
    double cost;
  };

  [[nodiscard]] bool fits(Extents extents, int a, int extent) const {
    extents[a] = extent;
    int64_t bytes = 0;
    for (const Side& side : sides_) side.lay_out(extents, bytes);
    return bytes <= budget_;
  }

  [[nodiscard]] double cost_of(const Extents& extents) const {
    int64_t bytes = 0;
    double cost = kTileCost;
    for (const Side& side : sides_) cost += side.lay_out(extents, bytes).side.runs * kRunCost;
    if (bytes > budget_) return INFINITY;
    cost += static_cast<double>(bytes);
    for (int a = 0; a < problem_.rank; ++a)
      cost *= static_cast<double>(ceil_div<int64_t>(problem_.axes[a].size, extents[a]));
    return cost;
  }

  // Lengthens the runs of whichever side has the shorter ones, until shared memory is full.
  [[nodiscard]] Trial grown(const Extents& fixed) const {
    Extents extents;
    std::ranges::transform(fixed, extents.begin(), [](int extent) { return greater(extent, 1); });
    const auto is_free = [&](int a) { return a >= 0 && fixed[a] == 0; };
    while (true) {
      auto [shorter, longer] = std::pair(sides_[0].frontier(extents), sides_[1].frontier(extents));
      if (shorter.reach >= longer.reach) std::swap(shorter, longer);
      const int a = is_free(shorter.axis) ? shorter.axis : longer.axis;
      if (!is_free(a)) break;
      const auto doubled = static_cast<int>(lesser<int64_t>(2 * extents[a], problem_.axes[a].size));
      if (!fits(extents, a, doubled)) {
        extents[a] = last_extent(extents, a, doubled);
        break;
      }
      extents[a] = doubled;
    }
    return {fixed, extents, cost_of(extents)};
  }

  [[nodiscard]] int last_extent(const Extents& extents, int a, int too_many) const {
    int most = extents[a];
    while (too_many - most > 1) {
      const int middle = (most + too_many) / 2;
      (fits(extents, a, middle) ? most : too_many) = middle;
    }
    // Tiles start on whole sectors of both sides, unless that makes the last one overlap much.
    const int64_t size = problem_.axes[a].size;
    const int64_t least_stride =
        greater<int64_t>(lesser(std::abs(sides_[0].stride(a)), sides_[1].stride(a)), 1);
    const int64_t granule =
        size > 4 * most ? lesser<int64_t>(ceil_div<int64_t>(kSectorBytes, least_stride), most) : 1;
    const int64_t tiles = ceil_div(size, most / granule * granule);
    const auto even = static_cast<int>(round_up(ceil_div(size, tiles), granule));
    // A smaller tile can take more room, if it is too small to fold.
    return fits(extents, a, even) ? even : most;
  }

  const CopyProblem& problem_;
  const Sides& sides_;
  int budget_;
};

// Between the walk and the runs.
void share_bounds(CopyProblem problem, SideLayout& layout, CopyTiling& tiling) {
  for (int b = 0; b < CopyProblem::kBounds; ++b) {
    if (layout.folds[b]) {
      const int shift = b * kFoldedBits;
      tiling.folded.margin_before |= (kFoldedLimit - problem.bounds[b].begin) << shift;
      tiling.folded.margin_after |= (kFoldedLimit - problem.bounds[b].end) << shift;
      tiling.folded.top_bits |= kFoldedLimit << shift;
      problem.bounds[b] = {0, 1};
    }
    tiling.bounds[b] = problem.bounds[b];
  }
  for (int a = 0; a < problem.rank; ++a) {
    if (layout.folded_weights[a] != 0) problem.axes[a].bound = kUnbounded;
  }
  layout.side.bounded = problem.has_bounds();
}

}  // namespace

CopyTiling tile_copy(const CopyProblem& problem, int multiprocessors) {
  const Sides sides{Side(problem, /*is_source=*/true), Side(problem, /*is_source=*/false)};
  // A small copy gets small tiles, to reach every multiprocessor.
  const int64_t share = problem.count() / multiprocessors * problem.element_bytes;
  const auto budget =
      static_cast<int>(std::clamp<int64_t>(share, kLeastSharedBytes, kMostSharedBytes));
  const Extents extents = Fitting(problem, sides, budget).best();
  int64_t shared_bytes = 0;
  SideLayouts layouts{sides[0].lay_out(extents, shared_bytes),
                      sides[1].lay_out(extents, shared_bytes)};

  CopyTiling tiling{};
  tiling.shared_bytes = static_cast<int>(shared_bytes);
  tiling.tiles = 1;
  for (int a = 0; a < problem.rank; ++a) {
    const CopyAxis& axis = problem.axes[a];
    const auto tiles = ceil_div<int64_t>(axis.size, extents[a]);
    tiling.tiles *= tiles;
    for (int side = 0; side < 2 && tiles > 1; ++side) {
      layouts[side].side.tile_axes.add({FastDivisor(lesser<int64_t>(tiles, INT32_MAX)), extents[a],
                                        axis.size - extents[a], sides[side].stride(a),
                                        Weights(axis)});
    }
  }
  share_bounds(problem, layouts[problem.pads ? 0 : 1], tiling);
  tiling.pads = problem.pads;
  tiling.source_span = problem.source_span;
  tiling.walk = choose_walk(extents, sides, layouts, problem.element_bytes);
  tiling.source = layouts[0].side;
  tiling.destination = layouts[1].side;
  return tiling;
}

}  // namespace pyops::cuda
