#include "cuda/tiling.h"

#include <cmath>

namespace pyops::cuda {
namespace {

// Leaves room for a tile past the last coordinate.
constexpr int64_t kLargestCoordinate = (int64_t{1} << 31) - (1 << 20);

double tile_count(const Extent& array, const Extent& tile) {
  double count = 1;
  for (int a = 0; a < kBoxAxes; ++a) count *= ceil_div(array[a], tile[a]);
  return count;
}

// The size, at most `most`, that cuts the axis into the fewest and most equal tiles.
int even_cut(int64_t array, int64_t most) {
  return static_cast<int>(ceil_div(array, ceil_div(array, most)));
}

// The next smaller even cut, or `size` if there is none. Far from the budget, steps are longer.
int next_size(int array, int size, int granule, bool far) {
  const int at_most = (far ? size / 2 : size - ceil_div(size, 8)) / granule * granule;
  if (at_most == 0) return lesser(size, granule);
  return round_up(even_cut(array, at_most), granule);
}

}  // namespace

std::optional<SmallProblem> narrowed(const PoolProblem& problem) {
  if (greater(problem.outer, problem.inner) > kLargestCoordinate) return std::nullopt;
  SmallProblem small{static_cast<int>(problem.outer), {}, static_cast<int>(problem.inner)};
  for (int a = 0; a < kSpatialAxes; ++a) {
    const Axis& axis = problem.axis[a];
    const int64_t overhang = greater(axis.extent(), axis.stride);
    if (overhang > kLargestCoordinate / 32 ||
        axis.input + axis.pad_before + axis.pad_after + 16 * overhang > kLargestCoordinate) {
      return std::nullopt;
    }
    small.axis[a] = {static_cast<int>(axis.input),    static_cast<int>(axis.output),
                     static_cast<int>(axis.kernel),   static_cast<int>(axis.stride),
                     static_cast<int>(axis.dilation), static_cast<int>(axis.pad_before),
                     static_cast<int>(axis.pad_after)};
  }
  return small;
}

TileGrid::TileGrid(const Extent& array, const Extent& tile)
    : array_(array), tile_(tile), count_(1) {
  for (int a = 0; a < kBoxAxes; ++a) {
    tiles_[a] = FastDivisor(ceil_div(array[a], tile[a]));
    count_ *= tiles_[a].divisor();
  }
}

Extent fit_tile(const Extent& array, const Extent& granule, double budget,
                const std::function<TilePrice(const Extent&)>& price) {
  Extent tile = array;
  // Cutting the outer axis repeats no work, so it goes first.
  tile[kOuterAxis] = 1;
  for (int& size : tile) size = lesser(size, 1 << 19);
  TilePrice current = price(tile);
  if (current.footprint <= budget) {
    const int fitting = static_cast<int>(budget / current.footprint);
    tile[kOuterAxis] = even_cut(array[kOuterAxis], fitting);
    return tile;
  }
  while (current.footprint > budget) {
    const Extent before = tile;
    const TilePrice previous = current;
    const double total = previous.cost * tile_count(array, before);
    double least_harm = INFINITY;
    for (int a = 1; a < kBoxAxes; ++a) {
      Extent cut = before;
      cut[a] = next_size(array[a], before[a], granule[a], previous.footprint > 8 * budget);
      if (cut[a] == before[a]) continue;
      const TilePrice offer = price(cut);
      const double saving = greater(std::log(previous.footprint / offer.footprint), 1e-3);
      const double harm = std::log(offer.cost * tile_count(array, cut) / total) / saving;
      if (harm < least_harm) {
        least_harm = harm;
        tile = cut;
        current = offer;
      }
    }
    if (tile == before) break;
  }
  return tile;
}

double tile_budget(int64_t job_bytes, int usual, const DeviceLimits& limits) {
  constexpr int64_t kSmallestTileBytes = 4 << 10;
  constexpr int64_t kLeastBlocksPerMultiprocessor = 4;
  const int64_t share = job_bytes / (limits.multiprocessors * kLeastBlocksPerMultiprocessor);
  const int64_t most = lesser(usual, limits.shared_bytes_per_block * 3 / 4);
  return static_cast<double>(lesser(greater(share, kSmallestTileBytes), most));
}

int threads_for(int64_t items, int most) {
  return static_cast<int>(
      round_up<int64_t>(ceil_div(items, ceil_div<int64_t>(items, most)), kWarpSize));
}

}  // namespace pyops::cuda
