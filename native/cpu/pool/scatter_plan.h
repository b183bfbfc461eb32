// The shape work of the scatter traversal.
//
// A thread owns a tile of dx, cut on every dimension but the depth, and marches along the depth. It
// keeps sums for a ring of slices, adds every window that reaches them, and writes each slice out
// once no later window can.
#pragma once

#include "cpu/pool/adder.h"
#include "cpu/pool/aimer.h"

namespace pyops::cpu::pool {

struct ScatterPlan {
  PoolProblem problem;
  Adder adder;
  TileGrid grid;      // of dx, one slice deep
  Dims sums_shape{};  // the tile, with the ring's slices for its depth
  AimingPlan aiming;
  int64_t moved_bytes = 0;
  bool streams = false;
  bool matches = false;  // instead of aiming
};

// None if a window is deeper than a tile, or spans 2^30 cells.
std::optional<ScatterPlan> plan_scatter(const PoolProblem& problem, const Adder& adder);

}  // namespace pyops::cpu::pool
