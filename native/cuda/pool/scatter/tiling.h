// How the max gradient is shared among blocks and threads.
//
// A block sums a tile of dx in shared memory. The windows over the tile are dealt to its threads,
// which take one each per step. Windows of one step are far enough apart not to overlap, so adding
// needs no atomics and has one order.
#pragma once

#include "cuda/runtime.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

inline constexpr int kScatterThreads = 320;

// Above every packed coordinate, and a guard itself: a point that has it fails every test.
inline constexpr uint32_t kNever = 1U << 31;

// Several small coordinates in one word, each under a guard bit, so that one addition compares
// them all with their bounds.
template <int N>
struct PackedAxes {
  std::array<uint32_t, N> unit;   // one step along the axis
  std::array<uint32_t, N> range;  // a power of two; coordinates are below it
  uint32_t guards;

  // Adding this to a packed point sets the guard of each coordinate that is at least its bound.
  [[nodiscard]] PYOPS_HD uint32_t bias(const std::array<int, N>& bounds) const {
    uint32_t word = 0;
    for (int a = 0; a < N; ++a) {
      word += (range[a] - lesser<uint32_t>(greater(bounds[a], 0), range[a])) * unit[a];
    }
    return word;
  }

  [[nodiscard]] PYOPS_HD uint32_t pack(const std::array<int, N>& point) const {
    uint32_t word = 0;
    for (int a = 0; a < N; ++a) word += point[a] * unit[a];
    return word;
  }
};

// Along an axis, a thread's window in a step is (round * seats + seat) * phases + phase.
struct Deal {
  FastDivisor phases;  // windows this far apart don't overlap
  FastDivisor seats;
  FastDivisor rounds;
};

struct ScatterTiling {
  std::array<SmallAxis, kSpatialAxes> axis;
  std::array<FastDivisor, kSpatialAxes> stride;
  TileGrid grid;  // over dx
  BoxLayout sums;
  BoxLayout windows;  // dy and the index, in place
  std::array<Deal, kBoxAxes> deal;
  PackedAxes<kBoxAxes> slot;      // a window's place among those over the tile
  PackedAxes<kSpatialAxes> cell;  // a tap's place from the first window's first tap
  // An index is a number with these as its last two bases: the plane's sizes, or the window's.
  std::array<FastDivisor, 2> radix;
  std::array<uint32_t, kSpatialAxes> window_extent;
  int steps;
  int batch;
  int padded_steps;  // a whole number of batches
  bool overlaps;     // whether windows of different steps may
  int taps;
  uint32_t plane_last;  // the largest plane index
  int seats;
  int threads;
  // A block takes several tiles, a grid apart, so that it sets up once.
  int blocks;
  int fewest_jobs;
  int blocks_with_more;
  // In shared memory, in bytes, after the sums.
  int spares_offset;  // a sum per thread, for what belongs to no cell of the tile
  int steps_offset;
  int taps_offset;
  int jobs_offset;
  int shared_bytes;
};

// The steps whose loads are in flight together: the phases of most windows divide one of these.
inline constexpr int kShortBatch = 8;
inline constexpr int kLongBatch = 9;

// The sizes of the kernel's table entries.
inline constexpr int kStepBytes = 32;
inline constexpr int kTapBytes = 8;
inline constexpr int kJobBytes = 80;

// Nothing if no tile fits.
std::optional<ScatterTiling> tile_scatter(const PoolProblem& problem, const SmallProblem& small,
                                          const DeviceLimits& limits);

}  // namespace pyops::cuda
