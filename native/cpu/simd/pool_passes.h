// The loops that reduce an axis within scratch.
#pragma once

#include "cpu/pool/reducer.h"
#include "cpu/simd/picker.h"
#include "cpu/simd/pool_loops.h"

namespace pyops::cpu::PYOPS_LEVEL {

// A `Merge` is made from a tag step, and maps (earlier, later) vectors of `Merge::Lanes` to one.
template <class Merge>
class Passes {
 public:
  using Lanes = typename Merge::Lanes;
  static constexpr int kLaneBytes = sizeof(LaneOf<Lanes>);
  static constexpr int kPickBytes = kPickedBytes<kLaneBytes>;

  [[gnu::flatten]] static void run(const pool::Pass& pass, const Block& block, const char* from,
                                   char* to) {
    Passes loops(pass, block, from, to);
    if (pass.halves) return loops.halve_windows(block);
    if (pass.spans != nullptr) return loops.reduce_adaptive(block);
    with_tap_count<2, 7>(pass.taps, [&](auto taps) { loops.reduce_fixed(block, taps); });
  }

 private:
  using Bytes = Vector<uint8_t>;

  Passes(const pool::Pass& pass, const Block& block, const char* from, char* to)
      : merge_(pass.tag_step), pass_(pass), from_(from), to_(to), ahead_(block.ahead) {}

  Lanes reduce(const char* first, auto taps) {
    ahead_.beat();
    auto result = load<Lanes>(first);
    for (int64_t tap = 1; tap < taps; ++tap) {
      result = merge_(result, load<Lanes>(first + tap * pass_.tap_pitch));
    }
    return result;
  }

  static Lanes masked(Lanes lanes, Bytes kept) {
    return bit_cast<Lanes>(as_lanes<uint8_t>(lanes) & kept);
  }

  void reduce_fixed(const Block& block, auto taps) {
    if constexpr (kPickBytes > 0) {
      if (pass_.picked_items > 0) {
        const Picker<kPickBytes> pick(pass_.picks);
        return for_each_row(block, [&](Place at) {
          const Bytes picked = pick(as_lanes<uint8_t>(reduce(from_ + at.operand, taps)));
          store(to_ + at.scratch, half_of<0>(picked));
        });
      }
    }
    const int64_t run = block.run;
    for_each_row(block, [&](Place at) {
      int64_t done = 0;
      do {
        store(to_ + at.scratch + done, reduce(from_ + at.operand + done, taps));
      } while ((done += kVectorBytes) < run);
    });
  }

  void reduce_adaptive(const Block& block) {
    const int64_t sure_taps = pass_.taps - 1;
    const int64_t last_tap = sure_taps * pass_.tap_pitch;
    if constexpr (kPickBytes > 0) {
      if (pass_.picked_items > 0) {
        return for_each_row(block, [&](Place at) {
          const Picker<kPickBytes> pick(pass_.picks + at.table);
          const char* first = from_ + at.operand + pass_.spans[at.cell].offset;
          const Bytes sure = pick(as_lanes<uint8_t>(reduce(first, sure_taps)));
          const Bytes last = pick.keep_unmarked(pick(load<Bytes>(first + last_tap)));
          const Lanes picked = merge_(bit_cast<Lanes>(sure), bit_cast<Lanes>(last));
          store(to_ + at.scratch, half_of<0>(picked));
        });
      }
    }
    const int64_t run = block.run;
    for_each_row(block, [&](Place at) {
      const pool::Span span = pass_.spans[at.cell];
      const int64_t has_last = int64_t{span.lacks_last_tap} - 1;
      const auto kept = as_lanes<uint8_t>(splat<Vector<int64_t>>(has_last));
      for (int64_t done = 0; done < run; done += kVectorBytes) {
        const char* first = from_ + at.operand + span.offset + done;
        const Lanes last = masked(load<Lanes>(first + (last_tap & has_last)), kept);
        store(to_ + at.scratch + done, merge_(reduce(first, sure_taps), last));
      }
    });
  }

  // A window's vectors end at its last tap, so that tags count from there.
  void halve_windows(const Block& block) {
    const int64_t window_bytes = pass_.taps * pass_.item_bytes;
    const int64_t before = -window_bytes & (kVectorBytes - 1);
    const auto kept_of_first = as_lanes<uint8_t>(iota<Bytes>() >= static_cast<uint8_t>(before));
    const std::array kept_of_last{
        splat<Bytes>(0xff),
        as_lanes<uint8_t>(iota<Bytes>() < static_cast<uint8_t>(kVectorBytes - pass_.item_bytes))};
    const Merge merge(kVectorBytes >> __builtin_ctzll(pass_.item_bytes));
    // Even windows of one-byte items then fill a vector.
    std::array<Lanes, kVectorBytes + 1> windows;
    int64_t count = 0;
    char* results = to_ + block.origin.scratch;
    const auto flush = [&] {
      halve<kVectorBytes / 2>(pass_.item_bytes, windows.data(), count, results);
      results += std::exchange(count, 0) * pass_.item_bytes;
    };
    for_each_row(block, [&](Place at) {
      const pool::Span span = pass_.spans != nullptr ? pass_.spans[at.cell] : pool::Span{};
      const char* first = from_ + at.operand + span.offset - before;
      ahead_.beat();
      Lanes result{};
      Lanes next = masked(load<Lanes>(first), kept_of_first);
      for (int64_t done = kVectorBytes; done < window_bytes; done += kVectorBytes) {
        ahead_.beat();
        result = merge(result, std::exchange(next, load<Lanes>(first + done)));
      }
      windows[count] = merge(result, masked(next, kept_of_last[span.lacks_last_tap]));
      if (++count == kVectorBytes) flush();
    });
    if (count > 0) flush();
  }

  // Each vector holds windows of twice `kBytes`.
  template <int kBytes>
  static void halve(int64_t item_bytes, Lanes* vectors, int64_t count, char* results) {
    if constexpr (kBytes >= kLaneBytes) {
      if (kBytes >= item_bytes) {
        const Merge merge(kBytes >> __builtin_ctzll(item_bytes));
        vectors[count] = Lanes{};
        for (int64_t i = 0; i < count; i += 2) {
          vectors[i / 2] = merge(alternate_pieces<0, kBytes>(vectors[i], vectors[i + 1]),
                                 alternate_pieces<1, kBytes>(vectors[i], vectors[i + 1]));
        }
        return halve<kBytes / 2>(item_bytes, vectors, (count + 1) / 2, results);
      }
    }
    for (int64_t i = 0; i < count; ++i) store(results + i * kVectorBytes, vectors[i]);
  }

  Merge merge_;
  pool::Pass pass_;  // a copy, which stores can't be suspected of changing
  const char* from_;
  char* to_;
  pool::Lookahead ahead_;
};

}  // namespace pyops::cpu::PYOPS_LEVEL
