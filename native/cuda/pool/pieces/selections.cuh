// The folds that find a maximum or a minimum.
#pragma once

#include "cuda/pool/key_argmax.cuh"
#include "cuda/pool/pieces/fold_arguments.cuh"

namespace pyops::cuda {

// A 16-bit float in the low half of a register of its own, which the compiler would otherwise
// share.
template <class Half>
struct LowHalfMax : HalfMax<Half, Half> {
  using Pairs = HalfMax<Half, typename HalfPairs<Half>::Pair>;
  using State = uint32_t;

  __device__ State lift(Half word, int /*code*/) const { return same_bits<uint16_t>(word); }
  static __device__ State merge(State first, State later) {
    return same_bits<State>(Pairs::merge(Pairs::pair(first), Pairs::pair(later)));
  }
  __device__ Half value(State state) const { return Pairs::pair(state).x; }
};

// A maximum or minimum, with or without its place.
template <class Reducer, bool kOfFloats>
struct Selection {
  using Element = Unsigned<sizeof(typename Reducer::Element)>;
  using Word = Unsigned<sizeof(typename Reducer::Word)>;
  using State = typename Reducer::State;
  static constexpr int kPerWord = Reducer::kPerWord;
  static constexpr bool kSums = false;
  static constexpr bool kHasCodes = Reducer::kHasCodes;

  FoldArguments arguments;

  __device__ State lift(Word word, int code) const {
    return reducer().lift(same_bits<typename Reducer::Word>(flipped(word)), code);
  }

  static __device__ State merge(State first, State later) { return Reducer::merge(first, later); }
  __device__ Word value(State state) const {
    return flipped(same_bits<Word>(reducer().value(state)));
  }
  static __device__ int code(State state, int element) { return Reducer::code(state, element); }
  static PYOPS_HD int divisor(int64_t /*terms*/) { return 0; }
  static __device__ State moved(State state, int codes) { return Reducer::moved(state, codes); }

  static __device__ auto lane(State state, int element) {
    if constexpr (kHasCodes) {
      return __byte_perm(state.values, state.codes, element == 0 ? 0x5410 : 0x7632);
    } else {
      return same_bits<uint32_t>(state) >> 16 * element;
    }
  }

  // A word that never wins.
  __device__ Word neutral() const {
    const Word lowest = same_bits<Element>(reducer().padding());
    return flipped(kPerWord == 2 ? lowest * 0x10001U : lowest);
  }

 private:
  __device__ Reducer reducer() const {
    Reducer reducer{};
    reducer.arguments = arguments;
    return reducer;
  }

  __device__ Word flipped(Word word) const {
    return kOfFloats ? word ^ static_cast<Word>(arguments.signs) : word;
  }
};

}  // namespace pyops::cuda
