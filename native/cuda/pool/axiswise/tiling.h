// Pooling with any window, one axis at a time, so that its cost follows the sum of the window's
// sizes and not their product.
//
// A tile of results needs a box of the source. Each pass replaces one axis of the box with the
// tile's: the first reads the array along the slowest axis, the others read shared memory, and the
// last writes the results. The average's gradient is the same with windows and cells exchanged.
//
// A block takes several tiles at once, one in each lane, which lie side by side where their windows
// are alike. A place in shared memory holds all lanes, so one thread finds its taps once for all of
// them and moves them in whole chunks, whatever the array's widths and address. Every tile and box
// is whole: the last along an axis overlaps the one before.
#pragma once

#include "cuda/pool/axiswise/places.h"
#include "cuda/pool/axiswise/shapes.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

inline constexpr int kMostAxiswiseThreads = 1024;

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
  // From one lane to the next: in bytes, in elements and in a plane index.
  uint32_t source_pitch;
  uint32_t target_pitch;
  uint32_t index_pitch;
};

// A code counts row-major in a window's taps.
struct IndexForm {
  int bytes;
  std::array<uint32_t, kSpatialAxes> per_cell;
  // A tap's distance from the first is the dot product of the steps and the whole slices, rows and
  // taps before it. They may wrap.
  std::array<PlaceDivisor, 2> codes_after;
  std::array<uint32_t, kSpatialAxes> step;
};

// The evenly spaced windows of a plain axis, cut to [0, end).
struct alignas(kChunkBytes) Spans {
  [[nodiscard]] PYOPS_HD Taps at(int window) const {
    const int from = start + window * stride;
    const int first = greater(from, 0);
    return {first, lesser(from + kernel, end) - first, first - from};
  }

  int start;
  int stride;
  int kernel;
  int end;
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

struct AxiswiseTiling {
  std::array<FastDivisor, kBoxAxes> tiles;
  Extent tile;
  Extent last_tile;  // its origin
  Extent last_box;
  LaneGroups groups;
  Strides source_stride;
  Strides target_stride;
  Extent boxes;          // of all lanes together
  BoxLayout prefetched;  // those, in cache lines; no runs where that doesn't pay
  std::array<AxisRule, kSpatialAxes> rules;
  std::array<AxisPass, kSpatialAxes> passes;
  bool is_plain;  // every rule
  bool count_include_pad;
  int uniform_terms;  // of every average, or 0 if they differ
  IndexForm index;
  int threads;
  int shared_bytes;
  int64_t blocks;
};

// If it `spreads`, the results are cells. Nothing if no tile fits.
std::optional<AxiswiseTiling> tile_axiswise(const PoolProblem& problem, bool spreads, LaneForm form,
                                            const DeviceLimits& limits);

}  // namespace pyops::cuda
