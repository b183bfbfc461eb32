// The loop that gathers taps of x, for all pooling reducers.
#pragma once

#include "cpu/simd/pool_passes.h"

namespace pyops::cpu::PYOPS_LEVEL {

// A `Reduce` is made from a Gather and has:
//   Source, kCount       the element type of x, and how many are reduced at once
//   start(from, lanes, tag), add(partial, from, lanes, tag)   the first tap, and each later one
//   put(partial, scratch, element, lanes)                     stores accumulators
//   needs_repair()
//   kIsSlow, optionally  whether a tap takes so long that unrolling gains nothing
template <class Reduce>
[[gnu::flatten]] bool gather_loop(const pool::Gather& job, const Block& block) {
  constexpr int kCount = Reduce::kCount;
  constexpr bool kIsSlow = requires { requires Reduce::kIsSlow; };
  constexpr int kMostUnrolledTaps = kIsSlow ? 0 : 3;
  Reduce reduce(job);
  const auto* x = static_cast<const typename Reduce::Source*>(job.x);
  void* const scratch = job.scratch;
  const int64_t* __restrict offsets = job.offsets;
  const uint32_t* __restrict tags = job.tags;
  pool::Lookahead ahead = block.ahead;
  // Reduces so many vectors that lie side by side.
  const auto gather = [&]<int kVectors>(Place at, auto lanes, auto taps) {
    const auto* window = x + at.operand;
    std::array<decltype(reduce.start(window, lanes, 0)), kVectors> partials;
    for (int i = 0; i < kVectors; ++i) {
      partials[i] = reduce.start(window + offsets[0] + i * kCount, lanes, tags[0]);
    }
    for (int64_t tap = 1; tap < taps; ++tap) {
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        ahead.beat();
        partials[i] = reduce.add(partials[i], window + offsets[tap] + i * kCount, lanes, tags[tap]);
      }
    }
    for (int i = 0; i < kVectors; ++i)
      reduce.put(partials[i], scratch, at.scratch + i * kCount, lanes);
  };
  if constexpr (requires { typename Reduce::Sums; }) {
    if (const FirstLanes last{job.last_lanes}; last.count > 0) {
      const int64_t whole = job.taps - 1;
      for_each_row(block, [&](Place at) {
        const auto* window = x + at.operand;
        ahead.beat();
        auto sums = reduce.start(window + offsets[whole], last, 0);
        for (int64_t tap = 0; tap < whole; ++tap) {
          ahead.beat();
          sums = reduce.add(sums, window + offsets[tap], AllLanes{}, 0);
        }
        reduce.put(sums, scratch, at.scratch, AllLanes{});
      });
      return reduce.needs_repair();
    }
  }
  // Many taps are far apart, so they are read in whole lines, and their chains run side by side.
  using pool::kSideBySide;
  Block rest = block;
  if (const int64_t run = block.run / (kSideBySide * kCount) * (kSideBySide * kCount);
      kLevel != SimdLevel::kBaseline && !kIsSlow && job.taps > kMostUnrolledTaps && run > 0) {
    for_each_row(block, [&](Place row) {
      for (int64_t done = 0; done < run; done += kSideBySide * kCount) {
        for (int i = 0; i < kSideBySide; ++i) ahead.beat();
        gather.template operator()<kSideBySide>(row.along_run(done), AllLanes{}, job.taps);
      }
    });
    if (run == block.run) return reduce.needs_repair();
    rest.origin = block.origin.along_run(run);
    rest.run -= run;
  }
  with_tap_count<1, kMostUnrolledTaps>(job.taps, [&](auto taps) {
    for_each_vector<kCount>(
        rest, ahead, [&](Place at, auto lanes) { gather.template operator()<1>(at, lanes, taps); });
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
  reducer.streaming = kStreaming;
  return reducer;
}

}  // namespace pyops::cpu::PYOPS_LEVEL
