// The loops that follow an index: vectors find each window's cell, and scalar code moves its value
// there or back, in the order of the windows.
#include <bit>
#include <limits>

#include "cpu/pool/adder.h"
#include "cpu/pool/collect.h"
#include "cpu/pool/take.h"
#include "cpu/pool/tuning.h"
#include "cpu/simd/pool_loops.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

using pool::Aim;
using pool::Batch;
using pool::Overlap;
using pool::Target;
using Words = Vector<uint32_t>;
using Targets = Vector<Target>;
constexpr int kCount = kLanes<uint32_t>;
constexpr uint32_t kNowhere = UINT32_MAX;

template <class V>
struct Division {
  V quotient;
  V remainder;
};

// Words must be below 2^31, with quotients below 2^19.
template <class Index, class V>
Division<V> divide(V dividend, pool::Divisor divisor) {
  const auto value = static_cast<LaneOf<V>>(divisor.value);
  V quotient;
  if constexpr (sizeof(Index) == sizeof(uint8_t)) {
    quotient = high_products(dividend + 1, divisor.multiplier);
    return {quotient, dividend - quotient * value};
  } else if constexpr (sizeof(Index) == sizeof(uint16_t)) {
    quotient = high_products(dividend, divisor.multiplier);
  } else {
    const auto estimate = convert<float>(as_lanes<int32_t>(dividend)) * divisor.inverse;
    quotient = as_lanes<uint32_t>(convert<int32_t>(estimate));
  }
  const V remainder = dividend - quotient * value;
  const V least = lane_min(remainder, remainder - value);
  return {quotient + 1 + bit_cast<V>(least == remainder), least};
}

// An index's digits, from the highest.
template <class Index, class V>
std::array<V, kSpatialAxes> digits_of(const Aim& aim, V index) {
  const auto high = aim.splits_slices ? divide<Index>(index, aim.slice) : Division<V>{{}, index};
  const auto low = divide<Index>(high.remainder, aim.row);
  return {high.quotient, low.quotient, low.remainder};
}

// Two registers as one of narrower lanes, each the greatest where it is too narrow.
template <class V>
auto saturated(V low, V high) {
  using Narrow = Unsigned<sizeof(LaneOf<V>) / 2>;
  const V most = splat<V>(std::numeric_limits<Narrow>::max());
  return alternate_lanes<0>(as_lanes<Narrow>(lane_min(low, most)),
                            as_lanes<Narrow>(lane_min(high, most)));
}

// Zero up to `last`.
Targets excess_over(Targets lanes, uint32_t last) {
  const auto lasts = splat<Targets>(static_cast<Target>(last));
  return lane_max(lanes, lasts) - lasts;
}

// Pixels among the sums, where the excess is zero.
struct Pixels {
  Targets pixels;
  Targets excess;
};

// Indices less `first`, or kNowhere if that takes more than 32 bits.
template <class Index>
Words load_relative(const Index* index, int64_t first, auto lanes, int first_lane = 0) {
  if constexpr (sizeof(Index) == sizeof(uint64_t)) {
    const auto part = [&](int lane) {
      return as_lanes<uint32_t>(lanes.template load<Vector<uint64_t>>(index, lane) -
                                static_cast<uint64_t>(first));
    };
    const Words low = part(first_lane);
    const Words high = part(first_lane + kCount / 2);
    return alternate_lanes<1>(low, high) == 0 ? alternate_lanes<0>(low, high) : kNowhere;
  } else {
    return lanes.template load<Words>(index, first_lane) - static_cast<uint32_t>(first);
  }
}

// From row-major indices in the plane.
template <class Index>
Pixels pixels_of_cells(const Aim& aim, const Index* index, auto lanes) {
  const uint32_t slice_span = (aim.open[1] - 1) * aim.row.value + aim.open[2];
  const auto half = [&](int first_lane) {
    const Words cells = load_relative(index, aim.first_cell, lanes, first_lane);
    if (!aim.splits_slices && !aim.splits_rows) return cells;
    auto is_open = cells < (aim.open[0] - 1) * aim.slice.value + slice_span;
    Words pixels = cells;
    Words in_slice = cells;
    if (aim.splits_slices) {
      const auto [slice, rest] = divide<Index>(cells, aim.slice);
      is_open &= rest < slice_span;
      pixels = slice * aim.slice_pixels + rest;
      in_slice = rest;
    }
    if (aim.splits_rows) {
      const auto [row, column] = divide<Index>(in_slice, aim.row);
      is_open &= column < aim.open[2];
      pixels -= row * (aim.row.value - aim.row_pixels);
    }
    return is_open ? pixels : kNowhere;
  };
  const Targets pixels = saturated(half(0), half(kCount));
  return {pixels, excess_over(pixels, (aim.open[0] - 1) * aim.slice_pixels +
                                          (aim.open[1] - 1) * aim.row_pixels + aim.open[2] - 1)};
}

// From compact or column-major indices, which are split into all their coordinates.
template <class Index>
Pixels pixels_of_digits(const Aim& aim, const Index* index, int64_t entry, auto lanes) {
  const std::array<Targets, kSpatialAxes> first_taps{
      splat<Targets>(aim.first_tap[0]), load<Targets>(aim.rows + entry) + aim.first_tap[1],
      load<Targets>(aim.columns + entry) + aim.first_tap[2]};
  std::array<Targets, kSpatialAxes> at;
  Targets excess{};
  if constexpr (sizeof(Index) < sizeof(int32_t)) {
    const auto taps = convert<Target>(lanes.template load<Vector<Index, kLanes<Target>>>(index));
    at = digits_of<Index>(aim, taps);
    if (aim.order == IndexOrder::kColumnMajor) std::swap(at[0], at[2]);
    for (int a = 0; a < kSpatialAxes; ++a) at[a] = at[a] * aim.dilation[a] + first_taps[a];
    excess = excess_over(taps, aim.last_index);
  } else {
    // Beyond the last, the highest digit is outside the plane.
    const auto half = [&](int first_lane) {
      const Words cells = load_relative(index, 0, lanes, first_lane);
      return digits_of<Index>(aim, lane_min(cells, splat<Words>(aim.last_index + 1)));
    };
    const auto low = half(0);
    const auto high = half(kCount);
    for (int a = 0; a < kSpatialAxes; ++a) {
      at[a] = saturated(low[2 - a] - aim.corner[a], high[2 - a] - aim.corner[a]);
      excess |= excess_over(at[a] - first_taps[a], aim.reach[a]);
    }
  }
  for (int a = 0; a < kSpatialAxes; ++a) excess |= excess_over(at[a], aim.open[a] - 1);
  return {at[0] * aim.slice_pixels + at[1] * aim.row_pixels + at[2], excess};
}

// Calls `body(position, entry, lanes)` once for each vector of the batch.
template <int kStep, class Body>
void for_each_batch_vector(const Batch batch, const Body& body) {
  for (int64_t run = 0; run < batch.runs; ++run) {
    const int64_t position = batch.position + run * batch.pitch;
    const int64_t entry = run * batch.table_pitch;
    for_each_vector_once<kStep>(
        batch.run, [&](int64_t done, auto lanes) { body(position + done, entry + done, lanes); });
  }
}

// Indices in the plane take long enough for a second beat.
template <class Index>
constexpr int kAimBeats = sizeof(Index) < sizeof(int32_t) ? 1 : 2;

template <class Index>
[[gnu::flatten]] int64_t aim_loop(const Aim& shared_aim, const Batch& batch, const void* indices,
                                  Target* targets) {
  const Aim aim = shared_aim;
  const Targets spare = iota<Targets>() + aim.spare_cell;
  const auto ring_end = splat<Targets>(static_cast<Target>(aim.ring_cells - aim.ring_start));
  Targets hits{};
  pool::Lookahead ahead = batch.ahead;
  for_each_batch_vector<kLanes<Target>>(batch, [&](int64_t position, int64_t entry, auto lanes) {
    const Index* index = static_cast<const Index*>(indices) + position;
    for (int beat = 0; beat < kAimBeats<Index>; ++beat) ahead.beat();
    const auto [pixels, excess] = [&] {
      if constexpr (sizeof(Index) >= sizeof(int32_t)) {
        if (aim.order == IndexOrder::kRowMajor) return pixels_of_cells(aim, index, lanes);
      }
      return pixels_of_digits(aim, index, entry, lanes);
    }();
    const Targets unwrapped = pixels * aim.channels;
    const Targets cells =
        unwrapped + (unwrapped >= ring_end ? -ring_end : splat<Targets>(aim.ring_start));
    store(targets + entry, excess == 0 ? cells + load<Targets>(aim.bases + entry) : spare);
    hits -= lanes.clear_rest(as_lanes<Target>(excess == 0));
  });
  Target total = 0;
  for (int lane = 0; lane < kLanes<Target>; ++lane) total += hits[lane];
  return total;
}

template <Overlap kOverlap, class Sum>
void add_run(const Sum* values, const Target* targets, int64_t count, Sum* sums,
             pool::Lookahead& ahead) {
  const auto put = [sums](uint64_t target, Sum value) {
    sums[target] = kOverlap == Overlap::kAdds ? static_cast<Sum>(sums[target] + value) : value;
  };
  int64_t done = 0;
  for (; done + pool::kWindowsPerBeat <= count; done += pool::kWindowsPerBeat) {
    ahead.beat();
    // Loads bound this loop, so targets come two at a time.
    for (int i = 0; i < pool::kWindowsPerBeat; i += 2) {
      const auto pair = load<uint32_t>(targets + done + i);
      static_assert(std::endian::native == std::endian::little);
      put(static_cast<Target>(pair), values[done + i]);
      put(pair >> 16, values[done + i + 1]);
    }
  }
  for (; done < count; ++done) put(targets[done], values[done]);
}

template <class T, Overlap kOverlap>
[[gnu::flatten]] void add_loop(const Batch& batch, const void* gradients, const Target* targets,
                               void* sums) {
  using Sum = Wide<T>;
  const T* dy = static_cast<const T*>(gradients);
  pool::Lookahead ahead = batch.ahead;
  const auto add_runs = [&](const Sum* values, int64_t pitch) {
    for (int64_t run = 0; run < batch.runs; ++run) {
      add_run<kOverlap>(values + run * pitch, targets + run * batch.table_pitch, batch.run,
                        static_cast<Sum*>(sums), ahead);
    }
  };
  if constexpr (std::is_same_v<T, Sum>) {
    add_runs(dy + batch.position, batch.pitch);
  } else {
    alignas(kVectorBytes) std::array<Sum, pool::kScatterBatch + pool::kSpareCells> values;
    for_each_batch_vector<kCount>(batch, [&](int64_t position, int64_t entry, auto lanes) {
      store(values.data() + entry, widen<T>(lanes.template load<Stored<T>>(dy + position)));
    });
    add_runs(values.data(), batch.table_pitch);
  }
}

// A register of indices in the plane less `first`, or the greatest Key where that is too narrow.
template <class Key, class Index>
Vector<Key> load_keys(const Index* index, int64_t first, auto lanes, int first_lane = 0) {
  if constexpr (sizeof(Key) == sizeof(uint32_t)) {
    return load_relative(index, first, lanes, first_lane);
  } else {
    using Wider = Unsigned<2 * sizeof(Key)>;
    return saturated(load_keys<Wider>(index, first, lanes, first_lane),
                     load_keys<Wider>(index, first, lanes, first_lane + kLanes<Wider>));
  }
}

template <class Key>
Vector<Key> load_keys(const pool::Matching& job, Place at, auto lanes) {
  if (job.index_bytes == sizeof(uint8_t)) {
    const uint8_t* taps = static_cast<const uint8_t*>(job.index) + at.operand;
    return convert<Key>(lanes.template load<Vector<uint8_t, kLanes<Key>>>(taps));
  }
  if (job.index_bytes == sizeof(uint32_t)) {
    return load_keys<Key>(static_cast<const uint32_t*>(job.index) + at.operand, at.cell, lanes);
  }
  return load_keys<Key>(static_cast<const uint64_t*>(job.index) + at.operand, at.cell, lanes);
}

template <class T, Overlap kOverlap>
[[gnu::flatten]] int64_t match_loop(const pool::Matching& __restrict job, const Block& block) {
  using Sum = Wide<T>;
  using Key = Unsigned<sizeof(Sum)>;
  const int64_t run = block.run;
  pool::Lookahead ahead = block.ahead;
  int64_t hits = 0;
  for_each_row(block, [&](Place pixel) {
    for_each_vector_once<kLanes<Sum>>(run, [&](int64_t done, auto lanes) {
      const Place at = pixel.along_run(done);
      // Lanes past the run get a key that no tap has.
      const Vector<Key> keys = ~lanes.clear_rest(~load_keys<Key>(job, at, lanes));
      const auto values =
          widen<T>(lanes.template load<Stored<T>>(static_cast<const T*>(job.dy) + at.operand));
      Vector<Key> found{};
      for (int64_t tap = 0; tap < job.taps; ++tap) {
        ahead.beat();
        Sum* const cells = static_cast<Sum*>(job.sums) + at.scratch + job.offsets[tap];
        const auto sums = load<Vector<Sum>>(cells);
        const auto named = keys == static_cast<Key>(job.keys[tap]);
        store(cells, named ? (kOverlap == Overlap::kAdds ? sums + values : values) : sums);
        found = named ? splat<Vector<Key>>(1) : found;
      }
      hits += std::popcount(nonzero_bytes(found));
    });
  });
  return hits;
}

// With `kAddsToZero`, T is the bits of a float that stands for its sum with zero.
template <class T, bool kAddsToZero = false>
[[gnu::flatten]] void finish_loop(const Block& block, void* sums, void* dx, bool streams) {
  using Sums = Vector<Wide<T>>;
  const int64_t run = block.run;
  pool::Lookahead ahead = block.ahead;
  for_each_row(block, [&](Place row) {
    Wide<T>* from = static_cast<Wide<T>*>(sums) + row.scratch;
    write_run<T>(dx, row.operand, run, streams, [&](int64_t first, auto /*lanes*/) {
      ahead.beat();
      const auto finished = load<Sums>(from + first);
      if constexpr (kAddsToZero) return finished + finished == 0 ? Sums{} : finished;
      return finished;
    });
    // Apart, since ordinary stores between streamed ones slow those down.
    std::memset(from, 0, run * sizeof(Wide<T>));
  });
}

template <class Bits>
[[gnu::flatten]] void load_loop(const Block& block, const void* x, void* cells) {
  for_each_vector<kLanes<Bits>>(block, [&](Place at, auto lanes) {
    lanes.store(static_cast<Bits*>(cells) + at.scratch,
                lanes.template load<Vector<Bits>>(static_cast<const Bits*>(x) + at.operand));
  });
}

template <class Bits, pool::Reading kReading>
[[gnu::flatten]] void collect_loop(const Batch& shared_batch, const Target* targets,
                                   Target spare_cell, void* scratch, void* values) {
  Batch batch = shared_batch;
  auto* const cells = static_cast<Bits*>(scratch);
  const auto move_all = [&](const auto& place_of) {
    for (int64_t run = batch.runs - 1; run >= 0; --run) {
      Bits* const y = static_cast<Bits*>(values) + batch.position + run * batch.pitch;
      const Target* const aims = targets + run * batch.table_pitch;
      const auto move = [&](int64_t i) {
        const uint32_t target = aims[i];
        *place_of(target, y + i) = cells[target];
        if constexpr (kReading == pool::Reading::kClears) cells[target] = 0;
      };
      int64_t left = batch.run;
      for (; left >= pool::kWindowsPerBeat; left -= pool::kWindowsPerBeat) {
        batch.ahead.beat();
#pragma GCC unroll 8
        for (int i = 1; i <= pool::kWindowsPerBeat; ++i) move(left - i);
      }
      while (left > 0) move(--left);
    }
  };
  if (spare_cell == pool::kAllOpen) return move_all([](uint32_t /*target*/, Bits* y) { return y; });
  Bits unused;
  // Without a branch, which the windows at a tile's edge would defeat.
  move_all([&](uint32_t target, Bits* y) {
    return __builtin_expect_with_probability(target < spare_cell, true, 0.5) ? y : &unused;
  });
}

pool::AimLoop aim_loop_for(const PoolProblem& problem) {
  return visit_unsigned(problem.index_bytes, []<class Index>(Index) {
    return pool::AimLoop{IndexOrder::kRowMajor, kLanes<Target> / kAimBeats<Index>, aim_loop<Index>};
  });
}

template <class T, Overlap kOverlap>
pool::Adder adder_of(const PoolProblem& problem) {
  pool::Adder adder{kOverlap,
                    kLanes<Wide<T>>,
                    sizeof(Wide<T>),
                    aim_loop_for(problem),
                    add_loop<T, kOverlap>,
                    finish_loop<T>,
                    [] { finish_streaming(); }};
  // Memory bounds wider sums.
  if constexpr (sizeof(Wide<T>) <= sizeof(uint32_t)) adder.match = match_loop<T, kOverlap>;
  return adder;
}

pool::Adder make_adder(const PoolProblem& problem, Overlap overlap) {
  return pool::visit_scattered(problem.dtype, overlap, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      if (overlap == Overlap::kOverwrites) return adder_of<T, Overlap::kOverwrites>(problem);
    }
    if (!std::is_same_v<T, Wide<T>> && !pool::may_share_cells(problem)) {
      // A sum of one term needs no wider float.
      pool::Adder adder = adder_of<uint16_t, Overlap::kOverwrites>(problem);
      adder.overlap = overlap;
      adder.finish = finish_loop<uint16_t, true>;
      return adder;
    }
    return adder_of<T, Overlap::kAdds>(problem);
  });
}

pool::Collector make_collector(const PoolProblem& problem, pool::Reading reading) {
  using enum pool::Reading;
  if (!pool::may_share_cells(problem)) reading = kKeeps;
  return visit_unsigned(bytes_of(problem.dtype), [&]<class Bits>(Bits) {
    return pool::Collector{
        reading, kLanes<Bits>, aim_loop_for(problem), load_loop<Bits>,
        reading == kKeeps ? collect_loop<Bits, kKeeps> : collect_loop<Bits, kClears>};
  });
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu::pool {

template <>
Adder adder_for<PYOPS_LEVEL::kLevel>(const PoolProblem& problem, Overlap overlap) {
  return PYOPS_LEVEL::make_adder(problem, overlap);
}

template <>
Collector collector_for<PYOPS_LEVEL::kLevel>(const PoolProblem& problem, Reading reading) {
  return PYOPS_LEVEL::make_collector(problem, reading);
}

}  // namespace pyops::cpu::pool
