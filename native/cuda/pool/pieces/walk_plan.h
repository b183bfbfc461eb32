// How a block shares out a tile of windows that lie inside the input.
#pragma once

#include "cuda/pool/pieces/plan.h"

namespace pyops::cuda {

inline constexpr int kMostWalkThreads = 256;
// The windows that share a thread's loops. They have the same slices and rows.
inline constexpr int kBundle = 4;
// A row's code is its slice above this many bits of its place in the slice.
inline constexpr int kRowCodeBits = 8;
// The outer axis and the spatial ones.
inline constexpr int kWalkAxes = kSpatialAxes + 1;

// Window j starts at cell j * numerator / denominator. It is a cell short of the longest if the
// remainder of that division is below the threshold.
struct WalkAxis {
  struct Window {
    int start;
    uint32_t remainder;
  };

  [[nodiscard]] PYOPS_HD Window window(int j) const {
    const int cell = start(j);
    return {cell, j * numerator - cell * denominator};
  }

  Staircase start;
  uint32_t numerator;
  uint32_t denominator;
  uint32_t threshold;
  int longest;
  bool is_trivial;  // one cell and one window
  bool is_walked;
  FastDivisor seats;
  int pitch;  // in shared memory, in bytes
  int output_stride;
  int index_per_start;
  int index_per_tap;
};

// What a step along the walk adds, with one cell more if the remainder carries.
struct WalkStep {
  int windows;
  int cells;
  uint32_t remainder;
  uint32_t denominator;
  int pitch;
  int index_per_cell;
  int output;
};

// The share of each member of a team along the rows or the slices of a window.
struct WalkTurns {
  int bits;  // there are 2^bits members
  int pitch;
  int codes;
  int code_end;
};

// A team of threads walks along one axis of the tile, and folds a bundle of windows at each step.
struct WalkPlan {
  // The bits of `shape` tell whether a window is a slice, a row and a tap short.
  [[nodiscard]] int terms(int shape) const;

  TileGrid grid;
  BoxLayout input;
  Strides output_stride;
  std::array<WalkAxis, kWalkAxes> axis;
  FastDivisor channels;
  WalkStep step;
  int step_count;
  int seat_count;
  WalkTurns slices;
  WalkTurns rows;
  int team_bits;
  // From a window of a bundle to the next. One of the first two is 0.
  int bundle_planes;
  int bundle_columns;
  int bundle_output;
  int last_tap;  // in bytes from the first; a short row lacks it
  int threads;
  int shared_bytes;
};

std::optional<WalkPlan> plan_walk(const WideJob& job);

}  // namespace pyops::cuda
