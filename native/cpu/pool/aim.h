// What the vector loop takes that turns indices into targets in a tile of x, held in scratch.
#pragma once

#include "cpu/pool/index_order.h"
#include "cpu/pool/walk.h"

namespace pyops::cpu::pool {

// Targets and coordinates within a tile are held in 16-bit lanes, and wrap.
using Target = uint16_t;
inline constexpr int64_t kMostTargets = UINT16_MAX;
// For a tile and a window's extent, so that a tap outside the tile can't wrap into it.
inline constexpr int64_t kLongestAimedAxis = 1 << 15;

// Sums of windows that belong to another tile go to this many spare cells, so that they needn't
// wait for each other. Batches and tables have as many spare entries, for whole vectors.
inline constexpr int64_t kSpareCells = 32;

// In place of the least spare cell, where no window of a batch has one.
inline constexpr Target kAllOpen = 0;

struct Divisor {
  static constexpr int64_t kLargestQuotient = (1 << 19) - 1;

  uint32_t value = 1;
  // Both are a little low, so that a quotient is never too large.
  float inverse = 1;
  uint16_t multiplier = UINT16_MAX;  // 2^16 / value

  Divisor() = default;
  explicit Divisor(int64_t divisor)
      : value(static_cast<uint32_t>(divisor)),
        inverse(static_cast<float>((1 - 0x1p-21) / static_cast<double>(divisor))),
        multiplier(static_cast<uint16_t>(UINT16_MAX / divisor)) {}
};

// Maps the indices of a batch of windows to targets among a tile's sums. The sums are a ring of
// slices for each plane.
struct Aim {
  // Fixed by the plan:
  Target slice_pixels;  // of the sums
  Target row_pixels;
  Target channels;
  Target ring_cells;
  Target spare_cell;
  // For each window of a batch, relative to the first: where its plane and channel begin among
  // the sums, and the row and column of its first tap.
  const Target* bases;
  const Target* rows;
  const Target* columns;
  // A column-major index in the plane is split like a tap, and must be within `reach` of its
  // window's first.
  IndexOrder order;
  // A row-major one is split only where the tile is narrower than what it counts.
  bool splits_slices;
  bool splits_rows;
  Divisor slice;  // cells of x, or taps for a compact index
  Divisor row;
  uint32_t last_index;
  std::array<Target, kSpatialAxes> dilation;
  std::array<Target, kSpatialAxes> reach;

  // The cells that are open for adding:
  std::array<uint32_t, kSpatialAxes> open;     // how many
  std::array<uint32_t, kSpatialAxes> corner;   // the first of them
  int64_t first_cell;                          // in the plane
  Target ring_start;                           // where the first is among the sums
  std::array<Target, kSpatialAxes> first_tap;  // of the batch, from there; wraps if before
};

// Runs of windows. Targets and tables have one entry for each.
struct Batch {
  int64_t position;  // in dy and the index
  int64_t runs;
  int64_t run;
  int64_t pitch;  // in dy and the index
  int64_t table_pitch;
  Lookahead ahead{};
};

// A beat of the scalar loops is this many windows, and one of the others is a vector.
inline constexpr int kWindowsPerBeat = 8;

struct AimLoop {
  IndexOrder order = IndexOrder::kRowMajor;
  int lanes = 0;
  // Returns how many targets are open cells.
  int64_t (*run)(const Aim&, const Batch&, const void* index, Target* targets) = nullptr;
  // Whether windows go down one column after another, for the last writer's sake.
  bool by_columns = false;
};

}  // namespace pyops::cpu::pool
