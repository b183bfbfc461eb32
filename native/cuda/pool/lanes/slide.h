// Pooling with any window, one axis at a time, so that its cost follows the sum of the window's
// sizes and not their product. The average's gradient is the same with windows and cells exchanged.
//
// A block slides a cross-section of the array along the slowest axis, in each lane (see plan.h).
// For each slice a thread loads one place, and neighbours trade theirs in shared memory to reduce
// the two faster axes. A thread then keeps its last few slices in a ring. Since its places never
// change, it finds its taps only once. Where the slowest axis has no windows, the cross-section
// may hold all the windowed axes instead, and a block takes several such tiles in rounds.
#pragma once

#include "cuda/pool/lanes/plan.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

// A tile's results along one axis, or the items of the source that they take.
struct alignas(kChunkBytes) TileStretch {
  Range<int> results;
  Range<int> items;
};

// How blocks share out one axis. A tile's results may be several apart, so that dilated windows
// share their items, and its items are then several apart too.
//
// Lanes take groups of tiles. Each group is whole: the last overlaps the one before. Outside
// `grouped` a block takes a lone tile, and its lanes all do the same.
struct AxisCut {
  FastDivisor tiles;
  FastDivisor later_tiles;  // of all faster axes together
  FastDivisor result_step;
  FastDivisor item_step;
  int length;
  int reach;  // from a tile to the next, in results
  int span;   // from a group to the next
  int lone_before;
  int groups;
  Range<int> grouped;
};

// A pass over one of the two faster axes.
struct CrossPass {
  FastDivisor items;
  FastDivisor results;
  int tap_pitch;  // in places
};

// What all of a block's threads do for one result along the slide.
struct alignas(kChunkBytes) SlideStep {
  int slices;  // that must have been loaded
  int taps;    // the last of those, which it takes
  int first_code;
  // What the axis contributes: to a divisor, or to the plane index of the window's first tap.
  union {
    int terms;
    uint32_t start;
  };
};

// At the start of shared memory. The block's SlideSteps follow.
struct SlideTile {
  std::array<TileStretch, kBoxAxes> along;
  alignas(kChunkBytes) std::array<uint32_t, kBoxAxes> is_grouped;
};

struct SlidePlan : LanePlan {
  std::array<AxisCut, kBoxAxes> cuts;
  int lane_axis;
  LanePitch lanes;
  FastDivisor channels;
  std::array<CrossPass, 2> passes;  // over the rows, and along one
  bool crosses_rows;
  int slide_axis;
  int rounds;       // the tiles of a group that a lane takes in turn, or 0 if it has a ring
  LanePitch slide;  // from slice to slice in the source, and else from step to step
  // In shared memory: two buffers of places, and each warp's ring.
  std::array<int, 2> buffers;
  int chunk_pitch;
  int gap_shift;  // a gap follows every 2^this staged places, so that even strides miss no bank
  int rings;
  int ring_bytes;
};

// Nothing if no cross-section fits.
std::optional<SlidePlan> plan_slide(const PoolProblem& problem, const LaneJob& job,
                                    const DeviceLimits& limits);

}  // namespace pyops::cuda
