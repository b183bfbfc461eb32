// What the forward traversal needs of a reduction: vector loops, compiled per SIMD level.
//
// Scratch holds accumulators, whose meaning only the reducer knows. All-zero bytes must be the
// accumulator that changes nothing, because padding is filled with them.
#pragma once

#include <vector>

#include "cpu/pool/index_order.h"
#include "cpu/pool/outlet.h"
#include "cpu/simd_level.h"

namespace pyops::cpu::pool {

// A reducer that finds positions carries a tag in each accumulator: a bit field per axis, the
// slowest highest, that counts taps back from the window's last. Of two equal values the greater
// tag came first.
inline int tag_bits(const Axis& axis) {
  return axis.kernel == 1 ? 0 : 64 - __builtin_clzll(axis.kernel - 1);
}

inline int tag_bits(const PoolProblem& problem) {
  return tag_bits(problem.axis[0]) + tag_bits(problem.axis[1]) + tag_bits(problem.axis[2]);
}

inline int tag_shift(const PoolProblem& problem, IndexOrder ties, int axis) {
  int shift = 0;
  for (int rank = kSpatialAxes - 1; axis_at(ties, rank) != axis; --rank) {
    shift += tag_bits(problem.axis[axis_at(ties, rank)]);
  }
  return shift;
}

// Maps a dtype's bits to unsigned keys in the order that wins, with every NaN above the rest:
// key = (bits ^ flip ^ (negative ? negative_flip : 0)) - offset.
struct KeyOrder {
  uint64_t flip = 0;
  uint64_t negative_flip = 0;
  uint64_t offset = 0;
  uint8_t largest_byte = 0xff;  // one-byte values are clamped to this first
  // For positions, keys that tie are made equal.
  uint64_t first_nan = ~uint64_t{0};
  uint64_t negative_zero = 0;
  uint64_t positive_zero = 0;
};

// For kMax or kMin.
KeyOrder key_order(pyops_dtype dtype, Reduction reduction);

struct Reducer;

// With many taps, `gather` takes so many vectors of a run at once.
inline constexpr int kSideBySide = 4;

// Reduces taps of x to an accumulator. Offsets are in elements. Of equal taps the first wins.
struct Gather {
  const void* x;
  void* scratch;
  const Reducer* reducer;
  int64_t taps;
  const int64_t* offsets;
  const uint32_t* tags;
  // If not 0, a row of sums is one vector, of which the last tap has only so many lanes.
  int64_t last_lanes = 0;
};

// An adaptive window within a line of scratch.
struct Span {
  int32_t offset;
  bool lacks_last_tap;
};

// Reduces evenly spaced accumulators to one. Offsets are in bytes, with `operand` the source. Runs
// are rounded up to whole vectors.
struct Pass {
  static constexpr uint8_t kLacksLastTap = 0x80;
  static constexpr int kMostPicks = 32;

  int64_t taps = 1;
  int64_t tap_pitch = 0;
  uint32_t tag_step = 0;
  int64_t item_bytes = 0;  // what follows the axis
  // If set, a row is one window, which is read in whole vectors that are then folded in halves.
  bool halves = false;
  // If not 0, a row is one vector, of which so many items are kept. `picks` names their lanes of
  // `pick_bytes`, from the row's `table`.
  int64_t picked_items = 0;
  int pick_bytes = 0;
  const uint8_t* picks = nullptr;
  // If not null, windows are adaptive, and a row's `cell` says which is its first.
  const Span* spans = nullptr;
};

// Turns accumulators into y. Offsets are in elements.
struct Finish {
  const void* scratch;
  void* y;
  const Reducer* reducer;
  // An average's divisor is the product of these two.
  double divisor;
  const float* divisors;  // a table
};

// Turns tags into indices: cell + window_cells[table] - sum of (tag >> shift) * weight, from
// the highest field to the lowest.
struct Locate {
  const void* scratch;
  void* index;
  int index_bytes;
  const int32_t* window_cells;  // not for a compact index
  std::array<int, kSpatialAxes> shift;
  std::array<uint32_t, kSpatialAxes> weight;
};

struct Reducer {
  int vector_bytes = 0;
  int accumulator_bytes = 0;
  int result_bytes = 0;
  int gathered_lanes = 0;
  int pick_bytes = 0;                   // 0 if passes can't pick
  double tap_cycles = 0;                // of `gather`, beyond what a plain sum takes
  bool idempotent = false;              // a tap may be counted twice
  int64_t longest_chain = INT64_MAX;    // of roundings, for the result to be accurate
  int64_t most_quick_taps = INT64_MAX;  // with more, `gather` takes twice as long
  double most_taps = std::numeric_limits<double>::infinity();
  int most_tag_bits = 0;
  KeyOrder order;
  IndexOrder ties = IndexOrder::kRowMajor;
  IndexOrder numbering = IndexOrder::kRowMajor;
  double p = 0;                    // of an Lp norm
  double safe_magnitude = kNever;  // an x beyond it or its inverse needs `repair`

  // A loop's beats are its vectors, and for `gather` each tap of those.
  // `gather` and `finish` return whether the tile needs `repair` afterwards.
  bool (*gather)(const Gather&, const Block&) = nullptr;
  void (*pass)(const Pass&, const Block&, const char* from, char* to) = nullptr;
  bool (*finish)(const Finish&, const Block&) = nullptr;
  void (*locate)(const Locate&, const Block&) = nullptr;
  void (*repair)(const PoolProblem&, const Reducer&, const Call&, const Box& windows) = nullptr;
  Streaming streaming;
};

template <SimdLevel>
Reducer extreme_reducer(const PoolProblem& problem);

// These give the fastest first. There may be none.
template <SimdLevel>
std::vector<Reducer> average_reducers(pyops_dtype dtype);

// A window gives its element x the gradient dy * slope * sign(x) * abs(x)^(p - 1). Slopes are
// as wide as the sums, and their launch takes a third operand for `report_out_of_range`.
enum class LpResult : uint8_t { kNorm, kSlope };

template <SimdLevel>
std::vector<Reducer> lp_reducers(const PoolProblem& problem, LpResult result);

}  // namespace pyops::cpu::pool
