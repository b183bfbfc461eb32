// The maxima of lanes: see pool/reducers.cuh.
//
// With a column-major index a tie may come in either order, so `merge_by_codes` lets the lesser
// code win.
#pragma once

#include "cuda/pool/key_argmax.cuh"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

// Two one- or two-byte integers, each in half a register.
template <class T>
struct PairMax : Maximum {
  using Element = T;
  using Word = uint32_t;
  using State = uint32_t;
  static constexpr int kPerWord = 2;
  static constexpr bool kHasCodes = false;

  __device__ State lift(Word word, int /*code*/) const { return word ^ flips(); }
  __device__ Element padding() const { return static_cast<T>(arguments.order.flip); }
  static __device__ State merge(State first, State later) { return __vmaxu2(first, later); }

  __device__ Word value(State state) const {
    state ^= flips();
    return sizeof(T) == 1 ? __vminu2(state, arguments.order.largest * 0x10001U) : state;
  }

 protected:
  [[nodiscard]] __device__ uint32_t flips() const {
    return static_cast<uint32_t>(arguments.order.flip) * 0x10001U;
  }
};

// KeyArgMax for two bytes, each in half a register.
struct BytePairArgMax : PairMax<uint8_t> {
  static constexpr bool kHasCodes = true;
  static constexpr int kMostTaps = 256;

  __device__ State lift(Word word, int code) const {
    const uint32_t order = static_cast<uint32_t>(arguments.order.flip) << 8 | (0xffU - code);
    return __vminu2(word, arguments.order.largest * 0x10001U) << 8 ^ order * 0x10001U;
  }

  static __device__ State merge_by_codes(State one, State other) { return merge(one, other); }
  static __device__ State moved(State state, int codes) { return state - codes * 0x10001U; }
  __device__ Word value(State state) const { return (state >> 8 & 0xff00ffU) ^ flips(); }
  static __device__ int code(State state, int element) { return ~state >> 16 * element & 0xff; }
};

template <class T, bool kLeast>
struct AnyOrderArgMax : ArgMax<T, kLeast> {
  using typename ArgMax<T, kLeast>::State;

  static __device__ State merge_by_codes(State one, State other) {
    const bool wins = beats(other.key, one.key, kLeast) |
                      (!beats(one.key, other.key, kLeast) & (other.code < one.code));
    return {wins ? other.key : one.key, wins ? other.code : one.code};
  }
};

template <class Half, bool kLeast>
struct AnyOrderHalfArgMax : HalfPairArgMax<Half, kLeast> {
  using typename HalfPairArgMax<Half, kLeast>::State;

  static __device__ uint16_t padding() {
    return HalfPairs<Half>::kMinusInfinity & (kLeast ? 0x7fffU : 0xffffU);
  }

  static __device__ State merge_by_codes(State one, State other) {
    // Codes are small enough to order as halves do.
    const uint32_t is_earlier =
        __hlt2_mask(HalfPairs<__half>::pair(other.codes), HalfPairs<__half>::pair(one.codes));
    const uint32_t wins =
        beats(other.values, one.values) | (~beats(one.values, other.values) & is_earlier);
    return {(other.values & wins) | (one.values & ~wins),
            (other.codes & wins) | (one.codes & ~wins)};
  }

 private:
  static __device__ uint32_t beats(uint32_t challengers, uint32_t holders) {
    const auto best = HalfPairs<Half>::pair(holders);
    const auto next = HalfPairs<Half>::pair(challengers);
    return (kLeast ? __hltu2_mask(next, best) : __hgtu2_mask(next, best)) & __heq2_mask(best, best);
  }
};

}  // namespace pyops::cuda
