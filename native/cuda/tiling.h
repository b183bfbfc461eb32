// Cuts a five-axis array into tiles, one per block.
#pragma once

#include <functional>
#include <optional>

#include "common/pool_problem.h"
#include "cuda/box.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

using SmallAxis = BasicAxis<int>;

// The problem in 32-bit numbers.
struct SmallProblem {
  int outer;
  std::array<SmallAxis, kSpatialAxes> axis;
  int inner;

  [[nodiscard]] Extent input() const {
    return {outer, axis[0].input, axis[1].input, axis[2].input, inner};
  }

  [[nodiscard]] Extent output() const {
    return {outer, axis[0].output, axis[1].output, axis[2].output, inner};
  }
};

// Nothing if a size or a coordinate would overflow.
std::optional<SmallProblem> narrowed(const PoolProblem& problem);

struct Tile {
  Extent origin;
  Extent extent;
};

// Consecutive blocks take neighbouring tiles, so that what they share is found in the L2 cache.
class TileGrid {
 public:
  TileGrid() = default;
  TileGrid(const Extent& array, const Extent& tile);

  [[nodiscard]] int64_t count() const { return count_; }

  [[nodiscard]] PYOPS_HD Tile tile_of(uint32_t block) const {
    Tile tile{};
    for (int a = kInnerAxis; a >= 0; --a) {
      tile.origin[a] = static_cast<int>(a > 0 ? tiles_[a].take_digit(block) : block) * tile_[a];
      tile.extent[a] = lesser(tile_[a], array_[a] - tile.origin[a]);
    }
    return tile;
  }

 private:
  Extent array_{};
  Extent tile_{};
  std::array<FastDivisor, kBoxAxes> tiles_{};
  int64_t count_ = 0;
};

struct TilePrice {
  double footprint;  // of whatever limits a block
  double cost;       // of processing one such tile
};

// Shrinks a tile from the whole array until its footprint is within the budget or it can shrink no
// more, always along the axis that adds least to the cost of all tiles. An axis that is cut is cut
// evenly, into multiples of its granule.
Extent fit_tile(const Extent& array, const Extent& granule, double budget,
                const std::function<TilePrice(const Extent&)>& price);

// The shared memory for one tile: `usual`, or less if the job would not fill the GPU.
double tile_budget(int64_t job_bytes, int usual, const DeviceLimits& limits);

// The fewest threads, in whole warps and at most `most`, that take the fewest turns over the items.
int threads_for(int64_t items, int most);

}  // namespace pyops::cuda
