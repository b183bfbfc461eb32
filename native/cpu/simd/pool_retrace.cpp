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

template <class Bits>
[[gnu::flatten]] void load_keys(const pool::KeyOrder& order, const Block& block, const void* x,
                                void* cells) {
  const KeyCoder<Bits, kLanes<Bits>> coder(order);
  for_each_vector<kLanes<Bits>>(block, [&](Place at, auto lanes) {
    const auto bits = lanes.template load<Vector<Bits>>(static_cast<const Bits*>(x) + at.operand);
    lanes.store(static_cast<Bits*>(cells) + at.scratch, coder.merge_ties(coder.encode(bits)) + 1);
  });
}

template <class Bits>
[[gnu::flatten]] void choose(const pool::Leg& shared_leg, void* cells, uint8_t* winners) {
  using Keys = Vector<Bits>;
  pool::Leg leg = shared_leg;
  with_tap_count<2, 5>(leg.taps, [&](auto taps) {
    for (int64_t at = leg.begin; at < leg.end; at += kLanes<Bits>) {
      leg.ahead.beat();
      Bits* const window = static_cast<Bits*>(cells) + at;
      auto best = load<Keys>(window);
      Keys winner{};
      for (int64_t tap = 1; tap < taps; ++tap) {
        const auto keys = lane_max(best, load<Keys>(window + tap * leg.tap_pitch));
        winner = keys == best ? winner : splat<Keys>(static_cast<Bits>(tap));
        best = keys;
      }
      store(window, best);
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
      return {kVectorBytes,
              load_keys<Unsigned<sizeof(T)>>,
              choose<Unsigned<sizeof(T)>>,
              load_sums<T>,
              route,
              finish<T>};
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
