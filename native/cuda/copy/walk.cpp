#include "cuda/copy/walk.h"

#include <algorithm>
#include <span>

namespace pyops::cuda {
namespace {

constexpr int kLeastThreads = 128;
constexpr int kCostPerThread = 4;
constexpr int kLanes = 32;
constexpr int kBanks = 32;
constexpr int kBankBytes = 4;
// Keeps offsets positive along flipped axes.
constexpr int kAnyMiddle = 1 << 16;
constexpr int kNoAxis = -1;

// The passes that shared memory needs for the first warp's access to one side.
int bank_passes(const TileWalk& walk, int TileWalk::Axis::* stride, int element_bytes) {
  std::array<int, kLanes> words{};
  std::array<int, kBanks> passes{};
  int distinct = 0;
  for (int lane = 0; lane < lesser(kLanes, walk.points); ++lane) {
    uint32_t point = lane;
    int offset = kAnyMiddle;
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

uint32_t folded_weights(const SideLayouts& layouts, int a) {
  return layouts[0].folded_weights[a] | layouts[1].folded_weights[a];
}

// `order` lists the axes along which the tile extends.
TileWalk make_walk(const Extents& extents, const SideLayouts& layouts, std::span<const int> order,
                   int walked, int step, int repeated) {
  const Extents& from = layouts[0].shared_strides;
  const Extents& to = layouts[1].shared_strides;
  TileWalk walk{0, 1, extents[walked], step, step * from[walked], step * to[walked], 1, 0, 0, {}};
  if (repeated != kNoAxis) {
    walk.repeats = extents[repeated];
    walk.source_repeat = from[repeated];
    walk.destination_repeat = to[repeated];
  }
  for (const int a : order) {
    const int extent = a == walked ? step : extents[a];
    if (extent == 1 || a == repeated) continue;
    walk.pattern.add(
        {FastDivisor(extent), from[a], to[a], a == walked ? 1 : 0, folded_weights(layouts, a)});
    walk.points *= extent;
  }
  const int turns = ceil_div(walk.points, kMostCopyThreads);
  walk.threads = greater(round_up(ceil_div(walk.points, turns), kLanes), kLeastThreads);
  return walk;
}

}  // namespace

// Tries the order of either side, each axis and each step.
TileWalk choose_walk(const Extents& extents, const Sides& sides, const SideLayouts& layouts,
                     int element_bytes) {
  TileWalk best = make_walk(extents, layouts, {}, 0, 1, kNoAxis);
  int least_cost = INT32_MAX;
  for (const Side& side : sides) {
    std::vector<int> order = side.order();
    std::erase_if(order, [&](int a) { return extents[a] == 1; });
    std::vector<int> free = order;
    std::erase_if(free, [&](int a) { return folded_weights(layouts, a) != 0; });
    for (const int walked : free) {
      int slowest_other = kNoAxis;
      for (const int a : free) slowest_other = a == walked ? slowest_other : a;
      for (int step = 1; step < extents[walked] && step <= 2 * kMostCopyThreads; step *= 2) {
        for (const int repeated : {kNoAxis, slowest_other}) {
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

}  // namespace pyops::cuda
