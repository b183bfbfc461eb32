// The loops of the stride-1 max gradient from x.
#include "cpu/pool/retrace.h"
#include "cpu/simd/pool_keys.h"
#include "cpu/simd/pool_reduce.h"

namespace pyops::cpu::PYOPS_LEVEL {
namespace {

using Words = Vector<uint32_t>;
using Sums = Vector<float>;
constexpr int kCount = kLanes<uint32_t>;
using Winners = Vector<uint8_t, kCount>;

template <class T>
[[gnu::flatten]] void load_keys(const Block& block, const void* x, uint32_t* cells) {
  const KeyCoder<uint32_t, kCount> coder(pool::key_order(PYOPS_FLOAT32, Reduction::kMax));
  for_each_vector<kCount>(block, [&](Place at, auto lanes) {
    const Sums values =
        widen<T>(lanes.template load<Stored<T>>(static_cast<const T*>(x) + at.operand));
    lanes.store(cells + at.scratch, coder.merge_ties(coder.encode(bit_cast<Words>(values))) + 1);
  });
}

[[gnu::flatten]] void choose(const pool::Leg& shared_leg, uint32_t* cells, uint8_t* winners) {
  pool::Leg leg = shared_leg;
  with_tap_count<2, 5>(leg.taps, [&](auto taps) {
    for (int64_t at = leg.begin; at < leg.end; at += kCount) {
      leg.ahead.beat();
      auto best = load<Words>(cells + at);
      Words winner{};
      for (uint32_t tap = 1; tap < taps; ++tap) {
        const auto keys = load<Words>(cells + at + tap * leg.tap_pitch);
        winner = keys > best ? splat<Words>(tap) : winner;
        best = lane_max(best, keys);
      }
      store(cells + at, best);
      store(winners + at, convert<uint8_t>(winner));
    }
  });
}

template <class T>
[[gnu::flatten]] void load_sums(const Block& block, const void* dy, uint32_t* cells) {
  for_each_vector<kCount>(block, [&](Place at, auto lanes) {
    lanes.store(cells + at.scratch,
                widen<T>(lanes.template load<Stored<T>>(static_cast<const T*>(dy) + at.operand)));
  });
}

// Backwards, since a cell receives from those before it.
[[gnu::flatten]] void route(const pool::Leg& shared_leg, uint32_t* cells, const uint8_t* winners) {
  pool::Leg leg = shared_leg;
  with_tap_count<2, 5>(leg.taps, [&](auto taps) {
    for (int64_t at = (leg.end - 1) / kCount * kCount; at + kCount > leg.begin; at -= kCount) {
      leg.ahead.beat();
      Sums sums{};
      for (uint32_t tap = 0; tap < taps; ++tap) {
        const int64_t window = at - tap * leg.tap_pitch;
        const Words winner = convert<uint32_t>(load<Winners>(winners + window));
        const auto shares = load<Sums>(cells + window);
        sums = winner == tap ? sums + shares : sums;
      }
      store(cells + at, sums);
    }
  });
}

template <class T>
[[gnu::flatten]] void finish(const Block& block, const uint32_t* cells, void* dx) {
  for_each_vector<kCount>(block, [&](Place at, auto lanes) {
    lanes.store(static_cast<T*>(dx) + at.operand, narrow<T>(load<Sums>(cells + at.scratch)));
  });
}

pool::Retracer float_retracer(pyops_dtype dtype) {
  if (!contains(kFloats, dtype)) return {};
  return visit_float(dtype, []<class T>(T) -> pool::Retracer {
    if constexpr (std::is_same_v<Wide<T>, float>) {
      return {kCount, load_keys<T>, choose, load_sums<T>, route, finish<T>};
    } else {
      return {};
    }
  });
}

}  // namespace
}  // namespace pyops::cpu::PYOPS_LEVEL

namespace pyops::cpu::pool {

template <>
Retracer retracer_for<PYOPS_LEVEL::kLevel>(pyops_dtype dtype) {
  return PYOPS_LEVEL::float_retracer(dtype);
}

}  // namespace pyops::cpu::pool
