// The folds that take four bytes of narrow integers at once.
#pragma once

#include "cuda/pool/pieces/selections.cuh"

namespace pyops::cuda {

template <class T>
struct PackedIntegers {
  using Element = T;
  using Word = uint32_t;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);
  static constexpr bool kSums = false;
  static constexpr Word kEach = sizeof(T) == 1 ? 0x01010101U : 0x10001U;

  FoldArguments arguments;

  __device__ Word neutral() const { return static_cast<Word>(arguments.order.flip) * kEach; }

  // Makes every true bool 1.
  __device__ Word capped(Word word) const {
    if (sizeof(T) > 1 || arguments.order.largest > 1) return word;
    return (((word & 0x7f7f7f7fU) + 0x7f7f7f7fU) | word) >> 7 & kEach;
  }
};

// The greater of each 16-bit half.
__device__ __forceinline__ uint32_t greater_halves(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  return __vmaxu2(a, b);
#else
  return greater(a & 0xffffU, b & 0xffffU) | greater(a & ~0xffffU, b & ~0xffffU);
#endif
}

// A byte is compared at the top of a half, where what lies below it can't matter.
template <class T>
struct PackedIntegerMax : PackedIntegers<T> {
  static constexpr bool kHasCodes = false;

  struct State {
    uint32_t tops;
    uint32_t bottoms;  // of bytes only
  };

  __device__ State lift(uint32_t word, int /*code*/) const {
    word ^= this->neutral();
    return {word, sizeof(T) == 1 ? word << 8 : 0};
  }

  static __device__ State merge(State first, State later) {
    return {greater_halves(first.tops, later.tops),
            sizeof(T) == 1 ? greater_halves(first.bottoms, later.bottoms) : 0};
  }

  __device__ uint32_t value(State state) const {
    return this->capped(ranks(state) ^ this->neutral());
  }

  static __device__ uint32_t lane(State state, int element) {
    return static_cast<T>(ranks(state) >> element * 8 * sizeof(T));
  }

 private:
  static __device__ uint32_t ranks(State state) {
    return sizeof(T) == 1 ? __byte_perm(state.bottoms, state.tops, 0x7351) : state.tops;
  }
};

template <class T>
struct PackedIntegerArgMax : PackedIntegers<T> {
  using PackedIntegers<T>::kPerWord;
  using State = std::array<uint32_t, kPerWord>;
  static constexpr bool kHasCodes = true;

  __device__ State lift(uint32_t word, int code) const {
    word = this->capped(word) ^ this->neutral();
    State keys;
#pragma unroll
    for (int e = 0; e < kPerWord; ++e) {
      keys[e] = __byte_perm(word, 0xffffU - code,
                            sizeof(T) == 1 ? 0x7054 + 0x100 * e : 0x1054 + 0x2200 * e);
    }
    return keys;
  }

  static __device__ State merge(State first, const State& later) {
#pragma unroll
    for (int e = 0; e < kPerWord; ++e) first[e] = greater(first[e], later[e]);
    return first;
  }

  __device__ uint32_t value(const State& keys) const {
    uint32_t ranks = 0;
#pragma unroll
    for (int e = 0; e < kPerWord; ++e) ranks |= keys[e] >> 16 << e * 8 * sizeof(T);
    return ranks ^ this->neutral();
  }

  static __device__ int code(const State& keys, int e) { return KeyArgMax<T>::code(keys[e], 0); }
  static __device__ uint32_t lane(const State& keys, int element) { return keys[element]; }
};

// Sums up to 257 words, made unsigned. The even elements' sums are what the odd ones leave.
template <class T>
struct PackedIntegerSum : PackedIntegers<T> {
  static constexpr bool kSums = true;
  static constexpr bool kHasCodes = false;

  struct State {
    uint32_t words;
    uint32_t odd_elements;
    int bias;  // that making them unsigned added to each sum
  };

  __device__ State lift(uint32_t word, int /*code*/) const {
    word ^= this->neutral();
    return {word, sizeof(T) == 1 ? __byte_perm(word, 0, 0x4341) : word >> 16,
            static_cast<T>(this->neutral())};
  }

  static __device__ State merge(State first, State later) {
    return {first.words + later.words, first.odd_elements + later.odd_elements,
            first.bias + later.bias};
  }

  static __device__ int lane(State state, int element) {
    const uint32_t sums =
        element % 2 != 0 ? state.odd_elements : state.words - (state.odd_elements << 8 * sizeof(T));
    return static_cast<int>(sizeof(T) == 1 ? sums >> element / 2 * 16 & 0xffffU : sums) -
           state.bias;
  }
};

}  // namespace pyops::cuda
