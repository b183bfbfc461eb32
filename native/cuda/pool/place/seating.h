// Shares a tile's places among threads, in batches that are evenly spaced along one axis. A thread
// finds its first place by division, and the others by addition.
#pragma once

#include "cuda/box.h"

namespace pyops::cuda {

struct Seating {
  struct Walk {
    int axis = 0;
    int spacing = 1;
    int seats = 0;
  };

  Seating() = default;
  Seating(const Extent& tile, int axis, int spacing);

  // In both, a batch is spaced by a multiple of its axis's granule.
  // The fewest seats with at most `batch` places each.
  static Walk walk_in_batches(const Extent& tile, const Extent& granule, int batch);
  // For batches of any length: the seats that get these threads through the tile soonest.
  static Seating for_threads(const Extent& tile, const Extent& granule, int threads);

  // Sets the first place of a seat, and gives how many of its places are within the extent.
  PYOPS_HD int take(uint32_t seat, const Extent& extent, Extent& first) const {
    bool inside = seat < static_cast<uint32_t>(count);
    int left = 0;
    for (int a = kInnerAxis; a >= 0; --a) {
      first[a] = static_cast<int>(a > 0 ? seats[a].take_digit(seat) : seat);
      inside = inside & (first[a] < extent[a]);
      left += (extent[a] - first[a]) * walks[a];
    }
    return inside ? (left - 1) / spacing + 1 : 0;
  }

  std::array<FastDivisor, kBoxAxes> seats;
  int count = 0;
  int axis = 0;
  Extent walks{};  // 1 along that axis
  Extent step{};   // from one place of a batch to the next
  FastDivisor spacing;
};

}  // namespace pyops::cuda
