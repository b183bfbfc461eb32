// What the vector loop takes that turns indices into targets in a tile of x, held in scratch.
#pragma once

#include "cpu/pool/index_order.h"
#include "cpu/pool/walk.h"

namespace pyops::cpu::pool {

// Sums of windows that belong to another tile go to this many spare cells, so that they needn't
// wait for each other. Batches and tables have as many spare entries, for whole vectors.
inline constexpr int64_t kSpareCells = 16;

struct Divisor {
  static constexpr int64_t kLargestQuotient = (1 << 19) - 1;

  uint32_t value = 1;
  float inverse = 1;                   // a little low, so that a quotient is never too large
  uint32_t byte_multiplier = 1 << 16;  // 2^16 / value, rounded up

  Divisor() = default;
  explicit Divisor(int64_t divisor)
      : value(static_cast<uint32_t>(divisor)),
        inverse(static_cast<float>((1 - 0x1p-21) / static_cast<double>(divisor))),
        byte_multiplier(static_cast<uint32_t>(ceil_div<int64_t>(1 << 16, divisor))) {}
};

// Maps the indices of a batch of windows to targets among a tile's sums. The sums are a ring of
// slices for each plane.
struct Aim {
  // Fixed by the plan:
  uint32_t slice_pixels;  // of the sums
  uint32_t row_pixels;
  uint32_t channels;
  uint32_t ring_cells;
  uint32_t spare_cell;
  // For each window of a batch, relative to the first: where its plane and channel begin among
  // the sums, and the row and column of its first tap.
  const uint32_t* bases;
  const uint32_t* rows;
  const uint32_t* columns;
  // A column-major index in the plane is split like a tap, and must be within `reach` of its
  // window's first.
  IndexOrder order;
  // A row-major one is split only where the tile is narrower than what it counts.
  bool splits_slices;
  bool splits_rows;
  Divisor slice;  // cells of x, or taps for a compact index
  Divisor row;
  uint32_t taps;
  std::array<uint32_t, kSpatialAxes> dilation;
  std::array<uint32_t, kSpatialAxes> reach;

  // The cells that are open for adding:
  std::array<uint32_t, kSpatialAxes> open;       // how many
  std::array<uint32_t, kSpatialAxes> corner;     // the first of them
  int64_t first_cell;                            // in the plane
  uint32_t ring_start;                           // where the first is among the sums
  std::array<uint32_t, kSpatialAxes> first_tap;  // of the batch, from there; wraps if before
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
  int64_t (*run)(const Aim&, const Batch&, const void* index, uint32_t* targets) = nullptr;
  // Whether windows go down one column after another, for the last writer's sake.
  bool by_columns = false;
};

}  // namespace pyops::cpu::pool
