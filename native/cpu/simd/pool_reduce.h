// The loop that gathers taps of x, for all pooling reducers.
#pragma once

#include "cpu/simd/pool_passes.h"

namespace pyops::cpu::PYOPS_LEVEL {

// A `Reduce` is made from a Gather and has:
//   Source, kCount       the element type of x, and how many are reduced at once
//   start(from, lanes, tag), add(partial, from, lanes, tag)   the first tap, and each later one
//   put(partial, scratch, element, lanes)                     stores accumulators
//   needs_repair()
template <class Reduce>
[[gnu::flatten]] bool gather_loop(const pool::Gather& job, const Block& block) {
  Reduce reduce(job);
  const auto* x = static_cast<const typename Reduce::Source*>(job.x);
  void* const scratch = job.scratch;
  const int64_t* __restrict offsets = job.offsets;
  const uint32_t* __restrict tags = job.tags;
  pool::Lookahead ahead = block.ahead;
  with_tap_count<1, 3>(job.taps, [&](auto taps) {
    for_each_vector<Reduce::kCount>(block, ahead, [&](Place at, auto lanes) {
      const auto* window = x + at.operand;
      auto partial = reduce.start(window + offsets[0], lanes, tags[0]);
      for (int64_t tap = 1; tap < taps; ++tap) {
        ahead.beat();
        partial = reduce.add(partial, window + offsets[tap], lanes, tags[tap]);
      }
      reduce.put(partial, scratch, at.scratch, lanes);
    });
  });
  return reduce.needs_repair();
}

// The fields of a Reducer that follow from its loops.
template <class Reduce, class Merge>
pool::Reducer reducer_of(int accumulator_bytes) {
  pool::Reducer reducer;
  reducer.vector_bytes = kVectorBytes;
  reducer.accumulator_bytes = accumulator_bytes;
  reducer.result_bytes = sizeof(typename Reduce::Source);
  reducer.gathered_lanes = Reduce::kCount;
  reducer.pick_bytes = Passes<Merge>::kPickBytes;
  reducer.gather = gather_loop<Reduce>;
  reducer.pass = Passes<Merge>::run;
  return reducer;
}

}  // namespace pyops::cpu::PYOPS_LEVEL
