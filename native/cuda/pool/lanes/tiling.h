// Pooling with any window, one axis at a time, so that its cost follows the sum of the window's
// sizes and not their product.
//
// A tile of results needs a box of the source. Each pass replaces one axis of the box with the
// tile's: the first reads the array along the slowest axis, the others read shared memory, and the
// last writes the results. The average's gradient is the same with windows and cells exchanged.
//
// A block takes a tile in each lane (see plan.h). A place in shared memory holds all lanes, so
// they move in whole chunks. Every tile and box is whole: the last along an axis overlaps the one
// before.
#pragma once

#include "cuda/pool/lanes/places.h"
#include "cuda/pool/lanes/plan.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

inline constexpr int kMostTileThreads = 1024;

// Its source differs from its results only in the length of one axis.
struct AxisPass {
  Places places;  // no places if the axis needs no pass
  int source_length;
  int item_pitch;  // of the source, in bytes
  int tap_pitch;
  int codes_per_tap;
  // In shared memory: where the first chunks of the places are, and how far on the second ones.
  int source;
  int source_chunk_pitch;
  int target;
  int target_chunk_pitch;
};

// How blocks share out the axis along which lanes lie. Near its ends a block takes a lone tile, and
// its lanes all do the same.
struct LaneGroups {
  int axis;
  int size;  // of a tile
  int span;  // of a group
  int lone_before;
  int count;
  Range<int> results;  // that go in groups
  LanePitch pitch;
};

// The tile of a block's first lane. One thread finds it, since that takes as long as several
// places, and leaves it at the start of shared memory.
struct LaneTile {
  // From the box's origin. If it spreads: the tile's first cell from the box's first window, and
  // the windows left from there.
  std::array<Spans, kSpatialAxes> taps;
  // The counts are what the axis contributes to divisors: of the tile, or of the box if it spreads.
  std::array<Spans, kSpatialAxes> terms;
  int64_t source;  // positions in the arrays
  int64_t target;
  Extent origin;
  Extent box;
  // 0 in a lone tile; else 1, to multiply the distances between lanes by.
  uint32_t spacing;
};

struct AxiswiseTiling : LanePlan {
  std::array<FastDivisor, kBoxAxes> tiles;
  Extent tile;
  Extent last_tile;  // its origin
  Extent last_box;
  LaneGroups groups;
  Extent boxes;          // of all lanes together
  BoxLayout prefetched;  // those, in cache lines; no runs where that doesn't pay
  std::array<AxisPass, kSpatialAxes> passes;
};

// Nothing if no tile fits.
std::optional<AxiswiseTiling> tile_axiswise(const PoolProblem& problem, const LaneJob& job,
                                            const DeviceLimits& limits);

}  // namespace pyops::cuda
