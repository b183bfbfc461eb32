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
  int64_t beats;                                  // of each vector that it writes
  std::array<uint8_t, Pass::kMostPicks> picks{};  // of fixed windows
  // Adaptive windows are listed in scratch, at this offset.
  int axis;
  int64_t listed_steps = 0;
  int64_t listed_at = 0;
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
  bool streams = false;
  double cycles = kNever;  // as estimated

  // If not 0, a tile is one window, which is folded in this many pieces instead. Several meet in
  // the workspace, in an order that doesn't depend on the threads.
  int64_t pieces = 0;
  int64_t piece_bytes = 0;

  // One of these tables goes with the outputs of a tile. It spans the last dimensions, and on the
  // first `parted_axes` a tile is finished in parts whose windows are alike.
  std::vector<float> divisors;
  std::vector<int32_t> window_cells;  // from the first window to each
  Dims table_pitch{};
  int64_t table_planes = 0;  // if it spans several
  int parted_axes = 0;
  // If not 0, the table is a row that each tile lists in scratch, at this offset.
  int64_t row_table_at = 0;

  std::array<int, kSpatialAxes> tag_shift{};
  Locate locate{};            // without its pointers
  Dims cell_pitch{};          // of the index from cell to cell; zero for a compact one
  int64_t last_tap_cell = 0;  // from a window's first tap to its last
};

// With the reducer that is likely the fastest.
std::variant<ForwardPlan, Refusal> plan_forward(const PoolProblem& problem,
                                                const std::vector<Reducer>& reducers);

}  // namespace pyops::cpu::pool
