// Reads each window's value from the cell that its index names, where windows lie close together.
//
// A thread copies a tile of x into scratch, and goes backwards through the windows over it. For the
// unpool gradient each clears the cell that it reads, so only the last writer finds a value.
#pragma once

#include "cpu/pool/aim.h"
#include "cpu/simd_level.h"

namespace pyops::cpu::pool {

enum class Reading : uint8_t { kKeeps, kClears };

// Vector loops, compiled per SIMD level.
struct Collector {
  Reading reading;
  int loaded_lanes;
  AimLoop aim;
  void (*load)(const Block&, const void* x, void* cells);
  // Leaves the windows whose targets are `spare_cell` or more to other tiles, unless that is
  // kAllOpen.
  void (*collect)(const Batch&, const Target* targets, Target spare_cell, void* cells, void* y);
};

template <SimdLevel>
Collector collector_for(const PoolProblem& problem, Reading reading);

Prepared prepare_collect(const PoolProblem& problem, const Collector& collector);
Prepared prepare_column_major_collect(const PoolProblem& problem, Collector collector);

}  // namespace pyops::cpu::pool
