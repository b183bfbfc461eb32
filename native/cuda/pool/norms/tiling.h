// The tiles in which the Lp gradient is computed one axis at a time.
//
// A block loads a box of x, sums its powers along each axis, and spreads the windows' slopes back
// along each. The tile's slowest axis is cut into kLines slabs, and a thread takes the same place
// in each, so it finds its taps once for that many sums.
#pragma once

#include "cuda/pool/norms/cut.h"

namespace pyops::cuda {

inline constexpr int kLines = 8;
inline constexpr int kLineThreads = 256;
inline constexpr int kLineBlocksPerMultiprocessor = 4;
inline constexpr int kTableWarps = kLineThreads / 32;
inline constexpr int kTapCountBits = 12;

// The bytes from the first slab to each.
using LineOffsets = std::array<int, kLines>;

// A number that is linear in an item's coordinates, as weights of its quotients.
using ItemWeights = std::array<int, kBoxAxes>;

// Offsets count elements. An item is one place in the first slab.
struct LinePass {
  int items;
  int digits;
  std::array<uint32_t, kBoxAxes> reciprocals;  // that give an item's quotients
  ItemWeights source;
  ItemWeights target;
  ItemWeights position;  // along the axis
  LineOffsets source_lines;
  LineOffsets target_lines;
  int tap_step;
  int source_room;  // in bytes of shared memory, unless it is the chain's first or last
  int target_room;

  // For the table of each position's taps.
  int table;  // in bytes of shared memory
  int positions;
  int table_threads;
  int source_pitch;
  int axis;
  int extent;
  int lead;  // the first window's start, counted from the box of cells
  FastDivisor stride;
  FastDivisor dilation;
  FastDivisor window_step;  // from one window over a cell to the next
};

// The passes in one direction. With two, the middle one is left out, and with one also the first.
struct LineChain {
  int count;
  std::array<LinePass, kSpatialAxes> passes;
};

// A warp's part in making the tables.
struct TableJob {
  uint8_t pass;  // those that spread follow those that sum
  uint8_t first_position;
};

struct NormTiling {
  SmallProblem problem;
  std::array<FastDivisor, kBoxAxes> tiles;
  int line_axis;  // along which what lies outside an array is set to zero, and isn't skipped
  MovingBox cells;
  MovingBox windows;
  MovingBox owned;   // the cells whose gradient the tile writes
  int owned_offset;  // in the box of cells
  int slopes_room;   // laid out like the windows
  LineOffsets slope_lines;
  LineChain summing;
  LineChain spreading;
  std::array<TableJob, kTableWarps> table_job;
  int table_jobs;
  int64_t blocks;
  int shared_bytes;
  double cost;  // in instructions for each cell
};

// Nothing if no tile fits in shared memory.
std::optional<NormTiling> tile_norms(const PoolProblem& problem, NormJob job,
                                     const DeviceLimits& limits);

}  // namespace pyops::cuda
