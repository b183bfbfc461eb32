#include "cuda/copy/tiling.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace pyops::cuda {
namespace {

// Ten such blocks share a multiprocessor, so that some are always loading.
constexpr int kMostSharedBytes = 21'000;
constexpr int kLeastSharedBytes = 4 << 10;
constexpr int kLeastThreads = 128;
constexpr int kCostPerThread = 4;
constexpr int kLanes = 32;
constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

using Extents = std::array<int, CopyProblem::kMaxRank>;

struct SideLayout {
  TileSide side;
  Extents shared_strides;
};

// The source or the destination of a copy.
class Side {
 public:
  Side(const CopyProblem& problem, bool is_source) : problem_(problem), is_source_(is_source) {
    for (int a = 0; a < problem.rank; ++a) {
      const auto slower = [&](int other) { return std::abs(stride(other)) > std::abs(stride(a)); };
      order_.insert(std::ranges::find_if(order_, slower), a);
    }
  }

  // Fastest first.
  [[nodiscard]] const std::vector<int>& order() const { return order_; }

  [[nodiscard]] int64_t stride(int a) const {
    return is_source_ ? problem_.axes[a].source_stride : problem_.axes[a].destination_stride;
  }

  struct Frontier {
    int axis;       // the fastest that the tile doesn't cover, or -1
    int64_t reach;  // the elements up to there
  };

  [[nodiscard]] Frontier frontier(const Extents& extents) const {
    int64_t reach = 1;
    for (const bool broadcast : {false, true}) {
      for (const int a : order_) {
        if ((stride(a) == 0) != broadcast) continue;
        reach *= extents[a];
        if (extents[a] < problem_.axes[a].size) return {a, broadcast ? INT32_MAX : reach};
      }
    }
    return {-1, reach};
  }

  // Takes its room at the end of the `shared_bytes` that are in use.
  SideLayout lay_out(const Extents& extents, int64_t& shared_bytes) const {
    SideLayout layout{};
    TileSide& side = layout.side;
    side.run_bytes = problem_.element_bytes;
    side.bounded = problem_.pads == is_source_ && problem_.has_bounds();
    side.run_bound = kUnbounded;
    side.offset = is_source_ ? problem_.source_offset : problem_.destination_offset;
    std::array<bool, CopyProblem::kMaxRank> in_run{};
    for (const int a : order_) in_run[a] = extents[a] == 1 || extend_run(layout, a, extents[a]);
    // An even number, so that warps meet at the edges of sectors.
    const int chunks =
        round_up(ceil_div(side.run_bytes + kChunkBytes - problem_.element_bytes, kChunkBytes), 2);
    side.chunks = FastDivisor(chunks);
    int64_t runs = 1;
    // An odd number of chunks spreads neighbouring runs over the banks.
    int64_t bytes = int64_t{chunks + 1} * kChunkBytes;
    for (const int a : order_) {
      if (in_run[a]) continue;
      const int64_t pitch = bytes + ((stride(a) - bytes) & (kChunkBytes - 1));
      layout.shared_strides[a] = static_cast<int>(pitch);
      side.run_axes.add({FastDivisor(extents[a]), layout.shared_strides[a], stride(a),
                         Weights(problem_.axes[a])});
      bytes = pitch * extents[a];
      runs *= extents[a];
    }
    side.runs = static_cast<int>(runs);
    side.table = static_cast<int>(shared_bytes);
    side.buffer = static_cast<int>(shared_bytes + runs * sizeof(Run));
    shared_bytes += runs * int64_t{sizeof(Run)} + round_up<int64_t>(bytes, kChunkBytes);
    return layout;
  }

 private:
  // A source run may have small gaps, flips and repeats. Whatever is missing from a run must be at
  // its ends, so bounded axes are its slowest, and go forwards.
  bool extend_run(SideLayout& layout, int a, int extent) const {
    TileSide& side = layout.side;
    const CopyAxis& axis = problem_.axes[a];
    const int64_t step = stride(a);
    const int bound = side.bounded ? axis.bound : kUnbounded;
    if (step == 0) return bound == kUnbounded;
    // A gap within a sector is read anyway.
    const int64_t gap = std::abs(step) - side.run_bytes;
    if (gap < 0 || gap > (is_source_ ? kSectorBytes : 0)) return false;
    if (side.run_bound != kUnbounded && bound != side.run_bound) return false;
    if (bound != kUnbounded) {
      if (axis.weight < 0) return false;
      if (side.run_bound == kUnbounded ? step / axis.weight < side.run_bytes : step < 0)
        return false;
      side.run_bound = bound;
      side.run_bound_stride = static_cast<int>(step / axis.weight);
    }
    layout.shared_strides[a] = static_cast<int>(step);
    side.run_bytes += static_cast<int>(std::abs(step)) * (extent - 1);
    side.run_start += static_cast<int>(lesser<int64_t>(step, 0)) * (extent - 1);
    return true;
  }

  const CopyProblem& problem_;
  bool is_source_;
  std::vector<int> order_;
};

// Lengthens the runs of whichever side has the shorter ones, until shared memory is full.
Extents choose_extents(const CopyProblem& problem, const std::array<Side, 2>& sides, int budget) {
  Extents extents;
  extents.fill(1);
  const auto fits = [&](int a, int extent) {
    Extents trial = extents;
    trial[a] = extent;
    int64_t bytes = 0;
    for (const Side& side : sides) side.lay_out(trial, bytes);
    return bytes <= budget;
  };
  while (true) {
    const auto [from, to] = std::pair(sides[0].frontier(extents), sides[1].frontier(extents));
    const int a = from.reach < to.reach ? from.axis : to.axis;
    if (a < 0) return extents;
    const int64_t size = problem.axes[a].size;
    int too_many = static_cast<int>(lesser<int64_t>(2 * extents[a], size));
    if (fits(a, too_many)) {
      extents[a] = too_many;
      continue;
    }
    while (too_many - extents[a] > 1) {
      const int middle = (extents[a] + too_many) / 2;
      (fits(a, middle) ? extents[a] : too_many) = middle;
    }
    // Tiles start on whole sectors of both sides, unless that makes the last one overlap much.
    const int64_t least_stride =
        greater<int64_t>(lesser(std::abs(sides[0].stride(a)), sides[1].stride(a)), 1);
    const int64_t granule =
        size > 4 * extents[a]
            ? lesser<int64_t>(ceil_div<int64_t>(kSectorBytes, least_stride), extents[a])
            : 1;
    const int64_t tiles = ceil_div(size, extents[a] / granule * granule);
    extents[a] = static_cast<int>(round_up(ceil_div(size, tiles), granule));
    return extents;
  }
}

// The passes that shared memory needs for the first warp's access to one side.
int bank_passes(const TileWalk& walk, int TileWalk::Axis::* stride, int element_bytes) {
  std::array<int, kLanes> words{};
  std::array<int, kBanks> passes{};
  int distinct = 0;
  for (int lane = 0; lane < lesser(kLanes, walk.points); ++lane) {
    uint32_t point = lane;
    int offset = kMostSharedBytes;
    walk.pattern.for_each([&](const TileWalk::Axis& axis) {
      offset += static_cast<int>(axis.extent.take_digit(point)) * axis.*stride;
    });
    const int word = offset / greater(kBankBytes, element_bytes);
    if (std::find(&words[0], &words[distinct], word) != &words[distinct]) continue;
    words[distinct++] = word;
    ++passes[offset / kBankBytes % kBanks];
  }
  return *std::ranges::max_element(passes);
}

// Roughly the instructions that a tile takes, counting a pass over the banks as two.
int cost_of(const TileWalk& walk, int element_bytes) {
  const int passes = bank_passes(walk, &TileWalk::Axis::source_stride, element_bytes) +
                     bank_passes(walk, &TileWalk::Axis::destination_stride, element_bytes);
  const int per_walk = 12 + ceil_div(walk.length, walk.step) * (1 + 2 * passes);
  const int per_point = 10 + 10 * walk.pattern.size + walk.repeats * per_walk;
  // Warps without a point idle, and other blocks fill in for them only in part.
  const int turns = ceil_div(walk.points, kLanes) + round_up(walk.points, walk.threads) / kLanes;
  return per_point * turns + kCostPerThread * walk.threads;
}

// `order` lists the axes along which the tile extends. Its last may be `repeated`.
TileWalk make_walk(const Extents& extents, const std::array<SideLayout, 2>& layouts,
                   std::span<const int> order, int walked, int step, bool repeated) {
  const Extents& from = layouts[0].shared_strides;
  const Extents& to = layouts[1].shared_strides;
  TileWalk walk{0, 1, extents[walked], step, step * from[walked], step * to[walked], 1, 0, 0, {}};
  if (repeated) {
    walk.repeats = extents[order.back()];
    walk.source_repeat = from[order.back()];
    walk.destination_repeat = to[order.back()];
    order = order.first(order.size() - 1);
  }
  for (const int a : order) {
    const int extent = a == walked ? step : extents[a];
    if (extent == 1) continue;
    walk.pattern.add({FastDivisor(extent), from[a], to[a], a == walked ? 1 : 0});
    walk.points *= extent;
  }
  const int turns = ceil_div(walk.points, kMostCopyThreads);
  walk.threads = greater(round_up(ceil_div(walk.points, turns), kLanes), kLeastThreads);
  return walk;
}

// Tries the order of either side, each axis and each step.
TileWalk choose_walk(const Extents& extents, const std::array<Side, 2>& sides,
                     const std::array<SideLayout, 2>& layouts, int element_bytes) {
  TileWalk best = make_walk(extents, layouts, {}, 0, 1, /*repeated=*/false);
  int least_cost = INT32_MAX;
  for (const Side& side : sides) {
    std::vector<int> order = side.order();
    std::erase_if(order, [&](int a) { return extents[a] == 1; });
    for (const int walked : order) {
      for (int step = 1; step < extents[walked] && step <= 2 * kMostCopyThreads; step *= 2) {
        for (const bool repeated : {false, true}) {
          if (repeated && walked == order.back()) continue;
          const TileWalk walk = make_walk(extents, layouts, order, walked, step, repeated);
          if (const int cost = cost_of(walk, element_bytes); cost < least_cost) {
            least_cost = cost;
            best = walk;
          }
        }
      }
    }
  }
  return best;
}

}  // namespace

CopyTiling tile_copy(const CopyProblem& problem, int multiprocessors) {
  const std::array<Side, 2> sides{Side(problem, /*is_source=*/true),
                                  Side(problem, /*is_source=*/false)};
  // A small copy gets small tiles, to reach every multiprocessor.
  const int64_t share = problem.count() / multiprocessors * problem.element_bytes;
  const auto budget =
      static_cast<int>(std::clamp<int64_t>(share, kLeastSharedBytes, kMostSharedBytes));
  const Extents extents = choose_extents(problem, sides, budget);

  int64_t shared_bytes = 0;
  std::array<SideLayout, 2> layouts{sides[0].lay_out(extents, shared_bytes),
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
  std::ranges::copy(problem.bounds, tiling.bounds);
  tiling.source_span = problem.source_span;
  tiling.walk = choose_walk(extents, sides, layouts, problem.element_bytes);
  tiling.source = layouts[0].side;
  tiling.destination = layouts[1].side;
  return tiling;
}

}  // namespace pyops::cuda
