// The loops that all pooling reducers share.
#pragma once

#include "cpu/pool/reducer.h"
#include "cpu/simd/pool_loops.h"

namespace pyops::cpu::PYOPS_LEVEL {

// Passes the commonest counts of taps as constants, so that loops over them unroll.
template <int kLeast, int kMost, class Body>
void with_tap_count(int64_t taps, const Body& body) {
  if constexpr (kLeast > kMost || kLevel != SimdLevel::kAvx512) {
    body(taps);
  } else if (taps == kLeast) {
    body(std::integral_constant<int64_t, kLeast>{});
  } else {
    with_tap_count<kLeast + 1, kMost>(taps, body);
  }
}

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

template <class Merge>
void adaptive_pass_loop(const pool::Pass& pass, const Block& block, const char* from, char* to) {
  using Lanes = typename Merge::Lanes;
  const Merge merge(pass);
  const pool::Span* const spans = pass.spans;
  const int64_t tap_pitch = pass.tap_pitch;
  const int64_t last_tap = (pass.taps - 1) * tap_pitch;
  const int64_t run = block.run;
  pool::Lookahead ahead = block.ahead;
  for_each_row(block, [&](Place at) {
    const pool::Span span = spans[at.cell];
    const auto kept = splat<Vector<uint8_t>>(span.lacks_last_tap ? 0 : 0xff);
    for (int64_t done = 0; done < run; done += kVectorBytes) {
      ahead.beat();
      const char* first = from + at.operand + span.offset + done;
      auto result = load<Lanes>(first);
      for (int64_t tap = tap_pitch; tap < last_tap; tap += tap_pitch) {
        result = merge(result, load<Lanes>(first + tap));
      }
      const auto last = bit_cast<Lanes>(load<Vector<uint8_t>>(first + last_tap) & kept);
      store(to + at.scratch + done, merge(result, last));
    }
  });
}

// A `Merge` is made from a Pass, and maps (earlier, later) vectors of type `Merge::Lanes` to one.
template <class Merge>
[[gnu::flatten]] void pass_loop(const pool::Pass& pass, const Block& block, const char* from,
                                char* to) {
  if (pass.spans != nullptr) return adaptive_pass_loop<Merge>(pass, block, from, to);
  using Lanes = typename Merge::Lanes;
  const Merge merge(pass);
  const int64_t tap_pitch = pass.tap_pitch;
  const int64_t run = block.run;
  pool::Lookahead ahead = block.ahead;
  with_tap_count<2, 5>(pass.taps, [&](auto taps) {
    const auto reduce = [&](const char* first) {
      ahead.beat();
      auto result = load<Lanes>(first);
      for (int64_t tap = 1; tap < taps; ++tap) {
        result = merge(result, load<Lanes>(first + tap * tap_pitch));
      }
      return result;
    };
    if constexpr (BytePicker::kIsFast) {
      if (pass.picks) {
        const BytePicker pick(pass.picked.data());
        return for_each_row(block, [&](Place at) {
          store(to + at.scratch, pick(as_lanes<uint8_t>(reduce(from + at.operand))));
        });
      }
    }
    for_each_row(block, [&](Place at) {
      int64_t done = 0;
      do {
        store(to + at.scratch + done, reduce(from + at.operand + done));
      } while ((done += kVectorBytes) < run);
    });
  });
}

// The fields of a Reducer that follow from its loops.
template <class Reduce, class Merge>
pool::Reducer reducer_of(int accumulator_bytes) {
  pool::Reducer reducer;
  reducer.vector_bytes = kVectorBytes;
  reducer.accumulator_bytes = accumulator_bytes;
  reducer.result_bytes = sizeof(typename Reduce::Source);
  reducer.gathered_lanes = Reduce::kCount;
  reducer.can_pick = BytePicker::kIsFast;
  reducer.gather = gather_loop<Reduce>;
  reducer.pass = pass_loop<Merge>;
  return reducer;
}

}  // namespace pyops::cpu::PYOPS_LEVEL
