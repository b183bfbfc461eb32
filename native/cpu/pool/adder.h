// What the scatter traversal needs for a dtype and an index format: vector loops, compiled per
// SIMD level.
#pragma once

#include "common/dtype.h"
#include "cpu/pool/walk.h"
#include "cpu/simd_level.h"

namespace pyops::cpu::pool {

// Sums of windows that belong to another tile go to this many spare cells, so that they needn't
// wait for each other. Batches and tables have as many spare entries, for whole vectors.
inline constexpr int64_t kSpareCells = 16;

struct Divisor {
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
  // An index in the plane is split only where the tile is narrower than what it counts.
  bool splits_slices;
  bool splits_rows;
  Divisor slice;  // cells of x, or taps for a compact index
  Divisor row;
  uint32_t taps;
  std::array<uint32_t, kSpatialAxes> dilation;

  // The cells that are open for adding:
  std::array<uint32_t, kSpatialAxes> open;       // how many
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

// A beat of `add` is this many windows, and one of the other loops is a vector.
inline constexpr int kWindowsPerBeat = 8;

// What a window does to a cell that an earlier one named too.
enum class Overlap : uint8_t { kAdds, kOverwrites };

// Overwriting moves bits, whatever they mean.
template <class Visit>
auto visit_scattered(pyops_dtype dtype, Overlap overlap, const Visit& visit) {
  if (overlap == Overlap::kAdds) return visit_summable(dtype, visit);
  return visit_unsigned(bytes_of(dtype), visit);
}

struct Adder {
  Overlap overlap = Overlap::kAdds;
  int aimed_lanes = 0;
  int finished_lanes = 0;
  int sum_bytes = 0;
  // Returns how many targets are open cells.
  int64_t (*aim)(const Aim&, const Batch&, const void* index, uint32_t* targets) = nullptr;
  void (*add)(const Batch&, const void* dy, const uint32_t* targets, void* sums) = nullptr;
  // Also clears the sums.
  void (*finish)(const Block&, void* sums, void* dx, bool streams) = nullptr;
  void (*end_streams)() = nullptr;
};

template <SimdLevel>
Adder adder_for(const PoolProblem& problem, Overlap overlap);

}  // namespace pyops::cpu::pool
