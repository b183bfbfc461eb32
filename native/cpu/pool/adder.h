// What the scatter traversal needs for a dtype and an index format: vector loops, compiled per
// SIMD level.
#pragma once

#include "common/dtype.h"
#include "cpu/pool/aim.h"
#include "cpu/simd_level.h"

namespace pyops::cpu::pool {

// What a window does to a cell that an earlier one named too.
enum class Overlap : uint8_t { kAdds, kOverwrites };

// Overwriting moves bits, whatever they mean.
template <class Visit>
auto visit_scattered(pyops_dtype dtype, Overlap overlap, const Visit& visit) {
  if (overlap == Overlap::kAdds) return visit_summable(dtype, visit);
  return visit_unsigned(bytes_of(dtype), visit);
}

// The open taps of some windows. A tap's key is its index, less the block's `cell`.
struct Matching {
  static constexpr int kMostTaps = 64;

  const void* dy;
  const void* index;
  int index_bytes;
  void* sums;
  int64_t taps;
  std::array<uint32_t, kMostTaps> keys;
  std::array<int64_t, kMostTaps> offsets;  // among the sums
};

struct Adder {
  Overlap overlap = Overlap::kAdds;
  int finished_lanes = 0;
  int sum_bytes = 0;
  AimLoop aim;
  void (*add)(const Batch&, const void* dy, const Target* targets, void* sums) = nullptr;
  // Also clears the sums.
  void (*finish)(const Block&, void* sums, void* dx, bool streams) = nullptr;
  void (*end_streams)() = nullptr;
  // Returns how many windows named one of the taps. A beat is a tap of a vector. It may be null.
  int64_t (*match)(const Matching&, const Block&) = nullptr;
};

template <SimdLevel>
Adder adder_for(const PoolProblem& problem, Overlap overlap);

}  // namespace pyops::cpu::pool
