// How an index is turned into a cell of a tile, and checked on the way.
#pragma once

#include "cuda/pool/place/tiling.h"

namespace pyops::cuda {

// For sums whose terms may overflow, though they themselves don't.
PYOPS_HD uint32_t wrapping_dot(const Extent& place, const Extent& pitch) {
  uint32_t sum = 0;
  for (int a = 0; a < kBoxAxes; ++a) sum += static_cast<uint32_t>(place[a]) * pitch[a];
  return sum;
}

// One digit of an index. It names a cell of the window if its mark, which is digit * scale +
// window * slope + bias, is in [0, limit). For a compact index the mark is that cell.
struct IndexAxis {
  FastDivisor digits;
  uint32_t scale = 0;
  int slope = 0;
  int bias = 0;
  uint32_t limit = 1;
  uint32_t pitch = 0;  // in the box
  int64_t step = 0;    // of the mark, from one window of a batch to the next
};

// A sum over the digits of a compact index, as weights for the index and for its quotients by the
// taps of a row and of a slice.
using TapWeights = std::array<uint32_t, kSpatialAxes>;

// A tap's coordinates in the tile share a word. Each field has a guard bit on top, which a negative
// coordinate borrows, so that one test covers all axes.
struct PackedTaps {
  std::array<uint32_t, 2> reciprocals{};  // of those two counts, times 2^32
  TapWeights in_word{};
  TapWeights in_box{};
  std::array<uint32_t, kSpatialAxes> unit{};  // of each field
  uint32_t guards = 0;
  // From one window to the next along each axis, and within a batch.
  Extent word_pitch{};
  Extent box_pitch{};
  uint32_t word_step = 0;
  uint32_t box_step = 0;
};

struct IndexRule {
  IndexRule() = default;
  IndexRule(const PlaceProblem& problem, const PlaceTiling& tiling, const Seating& windows);

  int bytes = 0;
  uint32_t limit = 1;
  Renumbering renumbering;
  bool compact = false;
  bool has_wide_marks = false;
  bool is_packed = false;
  int first_axis = kSpatialAxes - 1;  // the digits before it are trivial
  // So many of the last axes count as part of the one before, whose rows have `row_cells` then.
  // The digits move up to fill their place.
  int joined = 0;
  int row_cells = 1;
  std::array<IndexAxis, kSpatialAxes> axis;
  PackedTaps taps;
};

// Into how many digits such a rule splits an index.
int count_digits(const PlaceProblem& problem, const PlaceTiling& tiling);

}  // namespace pyops::cuda
