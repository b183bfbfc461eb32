// Covering the runs of a block with vectors.
#pragma once

#include "cpu/pool/outlet.h"
#include "cpu/simd/lanes.h"

namespace pyops::cpu::PYOPS_LEVEL {

using pool::Block;
using pool::Place;

inline constexpr pool::Streaming kStreaming{stream_bytes, [] { finish_streaming(); }};

// How many lanes of a vector lie within an operand's run. Where they take several registers,
// `first` is the lane at which one starts.
struct AllLanes {
  template <class V>
  static V load(const void* from, int64_t first = 0) {
    return PYOPS_LEVEL::load<V>(static_cast<const LaneOf<V>*>(from) + first);
  }

  template <class V>
  static void store(void* to, V vector, int64_t first = 0) {
    PYOPS_LEVEL::store(static_cast<LaneOf<V>*>(to) + first, vector);
  }

  template <class V>
  static V clear_rest(V vector, int64_t /*first*/ = 0) {
    return vector;
  }
};

struct FirstLanes {
  int64_t count;

  template <class V>
  V load(const void* from, int64_t first = 0) const {
    if (first > 0 && first >= count) return V{};
    return load_first<V>(static_cast<const LaneOf<V>*>(from) + first, bytes_from<V>(first));
  }

  template <class V>
  void store(void* to, V vector, int64_t first = 0) const {
    if (first > 0 && first >= count) return;
    store_first(static_cast<LaneOf<V>*>(to) + first, vector, bytes_from<V>(first));
  }

  template <class V>
  [[nodiscard]] int64_t bytes_from(int64_t first) const {
    return lesser<int64_t>(count - first, kLanesOf<V>) * sizeof(LaneOf<V>);
  }

  template <class V>
  V clear_rest(V vector, int64_t first = 0) const {
    return iota<V>() < static_cast<LaneOf<V>>(count - first) ? vector : V{};
  }

  // The same elements, in a vector that gives each `factor` lanes.
  FirstLanes operator*(int factor) const { return {count * factor}; }
};

inline AllLanes operator*(AllLanes lanes, int /*factor*/) { return lanes; }

// Passes the commonest counts of taps as constants, so that loops over them unroll.
template <int kLeast, int kMost, class Body>
void with_tap_count(int64_t taps, const Body& body) {
  if constexpr (kLeast > kMost || kLevel == SimdLevel::kBaseline) {
    body(taps);
  } else if (taps == kLeast) {
    body(std::integral_constant<int64_t, kLeast>{});
  } else {
    with_tap_count<kLeast + 1, kMost>(taps, body);
  }
}

// The block is a copy, which the loop's stores can't be suspected of changing.
template <class Body>
void for_each_row(const Block block, const Body& body) {
  Place group = block.origin;
  for (int64_t i = block.groups.count; i > 0; --i, group = group.moved(block.groups.pitch)) {
    Place row = group;
    for (int64_t j = block.rows.count; j > 0; --j, row = row.moved(block.rows.pitch)) body(row);
  }
}

// Calls `body(place, lanes)` for each vector of the block. The last in a run overlaps the one
// before it, so the body must give the same result when repeated.
template <int kCount, class Body>
void for_each_vector(const Block& block, pool::Lookahead& ahead, const Body& body) {
  const int64_t run = block.run;
  if (run < kCount) {
    return for_each_row(block, [&](Place row) {
      ahead.beat();
      body(row, FirstLanes{run});
    });
  }
  const int64_t last = run - kCount;
  for_each_row(block, [&](Place row) {
    for (int64_t done = 0; done < last; done += kCount) {
      ahead.beat();
      body(row.along_run(done), AllLanes{});
    }
    ahead.beat();
    body(row.along_run(last), AllLanes{});
  });
}

template <int kCount, class Body>
void for_each_vector(const Block& block, const Body& body) {
  pool::Lookahead ahead = block.ahead;
  for_each_vector<kCount>(block, ahead, body);
}

// Calls `body(first, lanes)` for vectors that cover a run without overlapping.
template <int kStep, class Body>
void for_each_vector_once(int64_t run, const Body& body) {
  int64_t done = 0;
  for (; done + kStep <= run; done += kStep) body(done, AllLanes{});
  if (done < run) body(done, FirstLanes{run - done});
}

// `produce(first, lanes)` gives a register of the run's elements as Wide<T>, and is called once for
// each. Only whole cache lines are streamed.
template <class T, class Produce>
void write_run(void* array, int64_t offset, int64_t count, bool streams, const Produce& produce) {
  using V = Stored<T>;
  auto* const to = static_cast<LaneOf<V>*>(array) + offset;
  constexpr int kCount = kLanesOf<V>;
  constexpr int64_t kLine = kCacheLineBytes / sizeof(LaneOf<V>);
  const auto to_line =
      static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLineBytes / sizeof(LaneOf<V>));
  int64_t done = 0;
  for (int64_t end = streams ? lesser(to_line, count) : count;; end = count) {
    for_each_vector_once<kCount>(end - done, [&](int64_t first, auto lanes) {
      lanes.store(to + done + first, narrow<T>(produce(done + first, lanes)));
    });
    if (end == count) return;
    const int64_t lines_end = end + (count - end) / kLine * kLine;
    for (done = end; done < lines_end; done += kLanes<LaneOf<V>>) {
      const auto low = produce(done, AllLanes{});
      if constexpr (sizeof(V) == kVectorBytes) {
        stream(to + done, narrow<T>(low));
      } else {
        stream(to + done, narrow_two<T>(low, produce(done + kCount, AllLanes{})));
      }
    }
  }
}

}  // namespace pyops::cpu::PYOPS_LEVEL
