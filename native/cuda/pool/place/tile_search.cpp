#include "cuda/pool/place/tile_search.h"

#include <algorithm>
#include <cmath>

namespace pyops::cuda {
namespace {

class TileSearch {
 public:
  TileSearch(const Extent& array, const Extent& granule,
             const std::function<double(const Extent&)>& time_of)
      : array_(array), granule_(granule), time_of_(time_of) {
    for (int a = 0; a < kBoxAxes; ++a) best_[a] = lesser(granule[a], array[a]);
    least_ = time_of(best_);
  }

  Extent run() {
    if (std::isinf(least_)) return best_;
    const Extent least = best_;
    repeat([&](const Extent& tile, int a) { offer(scaled(tile, a, 2)); });
    offer_single_runs(least);
    for (const double factor : {2.0, 1.25})
      repeat([&](const Extent& tile, int a) { reshape(tile, a, factor); });
    return best_;
  }

 private:
  // Steps from the best so far may never lead to these.
  void offer_single_runs(Extent tile) {
    for (int a = kInnerAxis; a >= 0; --a) {
      while (tile[a] < array_[a]) {
        tile = scaled(tile, a, 2);
        if (!offer(tile)) return;
      }
    }
  }

  // Takes the best of the moves along each axis, until none helps.
  template <class Move>
  void repeat(const Move& move) {
    for (Extent tile{}; tile != best_;) {
      tile = best_;
      for (int a = kInnerAxis; a >= 0; --a) move(tile, a);
    }
  }

  // Changes one axis alone, or lets it grow at the expense of another.
  void reshape(const Extent& tile, int a, double factor) {
    if (tile[a] > granule_[a]) offer(scaled(tile, a, 1 / factor));
    if (tile[a] == array_[a]) return;
    const auto grow = [&](const Extent& grown) {
      offer(grown);
      for (int other = 0; other < kBoxAxes; ++other) {
        if (other != a && tile[other] > granule_[other])
          offer(scaled(grown, other, 1.0 * tile[a] / grown[a]));
      }
    };
    const Extent grown = scaled(tile, a, factor);
    grow(grown);
    // A whole axis has no halo and makes runs longer, which the sizes on the way don't show.
    constexpr int kLongestLeap = 16;
    if (factor >= 2 && grown[a] < array_[a] && array_[a] / kLongestLeap < tile[a])
      grow(scaled(tile, a, kLongestLeap));
  }

  // To the nearest even cut that is at least one granule from the size so far.
  [[nodiscard]] Extent scaled(Extent tile, int a, double factor) const {
    const int64_t granules = ceil_div(array_[a], granule_[a]);
    const int64_t own = ceil_div(tile[a], granule_[a]);
    int64_t cuts =
        std::llround(static_cast<double>(granules) / (static_cast<double>(own) * factor));
    cuts = factor > 1 ? lesser(cuts, (granules - 1) / own)
                      : greater(cuts, ceil_div(granules, greater<int64_t>(own - 1, 1)));
    const int64_t size = ceil_div(granules, greater<int64_t>(cuts, 1)) * granule_[a];
    tile[a] = static_cast<int>(lesser<int64_t>(size, array_[a]));
    return tile;
  }

  // Tells whether it fits.
  bool offer(const Extent& tile) {
    constexpr double kLeastGain = 1.001;
    if (tile == best_) return true;
    // Cutting the outer axis repeats no work, so it goes first.
    if (tile[kOuterAxis] > 1 && !std::equal(tile.begin() + 1, tile.end(), array_.begin() + 1))
      return false;
    const double time = time_of_(tile);
    if (time * kLeastGain < least_) {
      least_ = time;
      best_ = tile;
    }
    return std::isfinite(time);
  }

  const Extent& array_;
  const Extent& granule_;
  const std::function<double(const Extent&)>& time_of_;
  Extent best_{};
  double least_;
};

}  // namespace

Extent search_tile(const Extent& array, const Extent& granule,
                   const std::function<double(const Extent&)>& time_of) {
  return TileSearch(array, granule, time_of).run();
}

}  // namespace pyops::cuda
