// The shape work of the forward traversal.
//
// A tile of windows is computed in three steps. Gathering reads x into scratch, and on the way
// reduces the first few axes, whose taps it reads straight from x. Passes then reduce the other
// axes within scratch, one at a time. Finishing writes the results out.
#pragma once

#include <vector>

#include "cpu/pool/reducer.h"

namespace pyops::cpu::pool {

// Passes work in place. Each writes this far below where it reads, which leaves room for the
// vectors that overrun a row.
inline constexpr int64_t kPassSlideBytes = 64;
// Loops read up to this far past the last accumulator.
inline constexpr int64_t kOverrunBytes = 256;

struct PlannedPass {
  Pass pass;
  Walk walk;
  std::vector<Span> spans;  // of adaptive windows
};

struct ForwardPlan {
  PoolProblem problem;
  Reducer reducer;
  TileGrid grid;  // of windows
  Dims tile{};
  int gathered_axes = 0;
  Dims gathered_shape{};  // of scratch before the passes; edge tiles use part of it
  Dims reduced_pitch{};   // of scratch after them
  std::vector<PlannedPass> passes;
  int64_t moved_bytes = 0;

  // If not 0, a tile is one window, which is folded in this many pieces instead. Several meet in
  // the workspace, in an order that doesn't depend on the threads.
  int64_t pieces = 0;
  int64_t piece_bytes = 0;

  // One of these tables goes with the outputs of a tile.
  Dims table_pitch{};
  // The divisor of the last axes, where a tile has all their windows. On the first `divisor_axes`
  // it is found for each part of a tile.
  std::vector<float> divisors;
  int divisor_axes = 0;
  std::vector<int32_t> column_cells;  // from the row's first window to each

  Locate locate{};            // without its pointers
  Dims cell_pitch{};          // of the index from cell to cell; zero for a compact one
  int64_t last_tap_cell = 0;  // from a window's first tap to its last
  int located_axes = 0;       // on these, indices are found for each part of a tile
};

std::variant<ForwardPlan, Refusal> plan_forward(const PoolProblem& problem, const Reducer& reducer);

}  // namespace pyops::cpu::pool
