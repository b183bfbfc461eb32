// The average's gradient for any short windows, in one march through dy.
//
// A block has a section across all axes but one, and steps along that one from window to window,
// and on from slice to slice. Its threads put the shares of a few steps in shared memory, side by
// side, so that one load serves them all. A thread then adds those over each of its columns of dx,
// and keeps the sums of the latest steps in a ring of registers.
#pragma once

#include <optional>

#include "cuda/box.h"
#include "cuda/pool/span_axis.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

inline constexpr int kMostRingThreads = 256;
inline constexpr int kRingColumns = 4;  // of dx, to a thread
inline constexpr int kMostRingTaps = 32;

// What a kernel is compiled for.
struct RingForm {
  int depth;    // the most steps whose windows reach a cell
  int sources;  // the most columns of dy to a thread
  int blocks;   // the largest ones that a multiprocessor has registers for, unless in float64

  [[nodiscard]] constexpr int resident_threads(int element_bytes) const {
    return kMostRingThreads * greater(blocks - (element_bytes > 4), 2);
  }
};

// The cheapest first.
inline constexpr std::array<RingForm, 3> kRingForms{{{2, 2, 4}, {4, 4, 3}, {8, 4, 2}}};

// The rows of dx from one window's start to the next one's. Offsets count elements, and may wrap.
template <class Real>
struct alignas(kChunkBytes) RingStep {
  Real share;  // 0 where there is no window
  uint32_t begin;
  uint32_t full_end;  // the rows before this are in the ring's oldest window too
  uint32_t end;
};

// The steps through one slice. A dilation splits its rows into classes that share no window, and
// these are taken in turn.
struct RingMarch {
  SpanAxis axis;
  bool takes_slices;  // the axis is the outer one, so each step is one row
  int depth;
  // With a dilation equal to the stride, one class has all the windows and takes all the rows.
  bool skips_rows;
  FastDivisor classes;
  FastDivisor window_step;
  FastDivisor gaps;   // of so many classes in a row, only the first has windows
  FastDivisor steps;  // of a class
  int first_step;
  int cell_pitch;
  uint32_t row_step;  // from one row of a class to the next
  int window_pitch;
  // A power of two that moves from the shares across to this axis's, so that the sums across don't
  // overflow where the result wouldn't.
  float headroom;
  float scale;  // its inverse
};

// A block's section of dx or of dy.
struct RingSection {
  Extent size;
  std::array<uint32_t, kInnerAxis> reciprocals;  // of the columns after each axis, times 2^31
  Extent stride;                                 // of the array
  Extent pitch;                                  // in bytes of shared memory
  int columns;
  std::array<int, kSpatialAxes> tables;  // in bytes of shared memory
};

// The windows over a cell, along one axis or all.
struct alignas(2 * sizeof(int)) RingTaps {
  int first;      // in bytes from the section's first
  uint32_t mask;  // of the plan's taps
};

// A stage's rows of dx, where they leave through shared memory. Each run lies there as far from a
// chunk boundary as in the array. Pitches count elements.
struct RingOutlet {
  int room;    // 0 if rows are written straight to the array
  int length;  // of a section's runs
  FastDivisor runs;
  int run_stride;  // in the array
  int run_pitch;
  int row_pitch;
  FastDivisor team;  // the threads that copy a run
  int teams;
  bool joins_rows;  // whether a run goes on from one row to the next
};

// The bands of steps that blocks take. The last ones are short, so that all end at about one time.
struct RingBands {
  int steps;  // through all slices
  int long_bands;
  int long_steps;
  int short_steps;
  int filling_steps;  // before a band, which only fill the ring
};

struct RingPlan {
  RingMarch march;
  std::array<SpanAxis, kSpatialAxes> across;           // with a trivial one for the march
  std::array<FastDivisor, kSpatialAxes> window_steps;  // from one over a cell to the next
  // From one window along an axis to the next, in a mask. 0 for a trivial axis.
  std::array<int, kSpatialAxes> tap_bits;
  std::array<uint32_t, kSpatialAxes> tap_masks;  // those bits for all the windows along an axis
  int outer;
  int slices;  // that a march goes through together
  int inner;
  std::array<FastDivisor, kBoxAxes> tiles;  // of sections, but for the outer axis
  RingSection cells;
  RingSection windows;
  RingOutlet outlet;
  int taps;
  std::array<int, kMostRingTaps> tap_offsets;
  RingBands bands;
  int second_room;  // these three in bytes of shared memory
  int step_table;
  int source_table;
  int form;
  int64_t blocks;
  int threads;
  int shared_bytes;
};

// Nothing unless a form suits the windows, and the arrays have under 2^31 elements. For
// `most_cost`, see ring.h.
std::optional<RingPlan> plan_ring(const PoolProblem& problem, double most_cost,
                                  const DeviceLimits& limits);

}  // namespace pyops::cuda
