// Reducers for windows of any size, whose cells several threads may share.
//
// A fold has a reducer's `lift`, `merge` and `value`. A sum also has a `divisor` for its window,
// and hands a piece of a window on as a `partial`, which is a State of its `Joiner`.
#pragma once

#include "cuda/pool/norm_reducers.cuh"

namespace pyops::cuda {

struct FoldArguments {
  explicit FoldArguments(const PoolProblem& problem)
      : reducer{.order = order_of(problem), .p = problem.p} {
    if (problem.reduction != Reduction::kMin || !contains(kFloats, problem.dtype)) return;
    const int bits = 8 * bytes_of(problem.dtype);
    for (int bit = bits - 1; bit < 64; bit += bits) signs |= uint64_t{1} << bit;
  }

  ReducerArguments reducer;
  uint64_t signs = 0;  // to XOR floats with, which makes their minimum a maximum
};

template <int kBytes>
using Unsigned = std::conditional_t<kBytes == 8, uint64_t, PackBits<kBytes>>;

template <class T>
__device__ __forceinline__ Unsigned<sizeof(T)>* as_bits(T* address) {
  return reinterpret_cast<Unsigned<sizeof(T)>*>(address);
}

template <class To, class From>
__device__ __forceinline__ To same_bits(const From& from) {
  return load_pack<To, 1>(&from).at[0];
}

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

  // A word that never wins.
  __device__ Word neutral() const {
    const Word lowest = same_bits<Element>(reducer().padding());
    return flipped(kPerWord == 2 ? lowest * 0x10001U : lowest);
  }

 private:
  __device__ Reducer reducer() const {
    Reducer reducer{};
    reducer.arguments = arguments.reducer;
    return reducer;
  }

  __device__ Word flipped(Word word) const {
    return kOfFloats ? word ^ static_cast<Word>(arguments.signs) : word;
  }
};

// What the sums share.
template <class T, class TheState>
struct SumFold {
  using Element = T;
  using Word = T;
  using State = TheState;
  static constexpr int kPerWord = 1;
  static constexpr bool kSums = true;
  static constexpr bool kHasCodes = false;

  FoldArguments arguments;

  static __device__ State merge(State first, State later) { return first + later; }
  static __device__ Word neutral() { return {}; }
  static __device__ State partial(State state) { return state; }
};

// Types narrower than float64 can neither overflow it nor drift in it.
template <class T>
struct Mean : SumFold<T, double> {
  using Joiner = Mean;

  static __device__ double lift(T word, int /*code*/) { return static_cast<float>(word); }
  static __device__ double divisor(int64_t terms) { return 1 / static_cast<double>(terms); }
  static __device__ double mean(double sum, double reciprocal) { return sum * reciprocal; }

  static __device__ T value(double sum, double reciprocal) {
    return static_cast<T>(static_cast<float>(mean(sum, reciprocal)));
  }
};

// A float64 sum, and one of smaller terms to fall back on if it overflows.
struct GuardedSum {
  static constexpr double kScale = 0x1p-64;

  double plain;
  double scaled;

  __device__ GuardedSum operator+(const GuardedSum& other) const {
    return {plain + other.plain, scaled + other.scaled};
  }
};

template <>
struct Mean<double> : SumFold<double, GuardedSum> {
  using Joiner = Mean;

  static __device__ State lift(double word, int /*code*/) { return {word, word * State::kScale}; }
  static __device__ double divisor(int64_t terms) { return static_cast<double>(terms); }

  static __device__ double mean(State sum, double terms) {
    const bool finite = sum.plain * 0 == 0;
    return (finite ? sum.plain : sum.scaled) / terms * (finite ? 1 : 1 / State::kScale);
  }

  static __device__ double value(State sum, double terms) { return mean(sum, terms); }
};

// 16-bit floats come too fast for float64. Holds up to 2^16 terms.
template <class Half>
struct HalfMean : SumFold<Half, float> {
  using Joiner = Mean<Half>;
  // Exact even for the least bfloat16, and enough to keep the greatest from overflowing.
  static constexpr float kScale = std::is_same_v<Half, __half> ? 1 : 0x1p-16F;

  static __device__ float lift(Half word, int /*code*/) {
    return static_cast<float>(word) * kScale;
  }
  static __device__ double partial(float sum) { return static_cast<double>(sum) / kScale; }
  static __device__ float divisor(int64_t terms) {
    return __fdividef(1 / kScale, static_cast<float>(terms));
  }
  static __device__ Half value(float sum, float factor) { return static_cast<Half>(sum * factor); }
};

// A reducer of pool/sum_reducers.cuh or pool/norm_reducers.cuh.
template <class Reducer>
struct Folded : SumFold<typename Reducer::Word, typename Reducer::State> {
  using Joiner = Folded;
  using Word = typename Reducer::Word;
  using State = typename Reducer::State;

  __device__ State lift(Word word, int code) const { return reducer().lift(word, code); }
  static __device__ int64_t divisor(int64_t terms) { return terms; }
  __device__ Word value(State sum, int64_t /*terms*/) const { return reducer().value(sum); }

 private:
  __device__ Reducer reducer() const {
    Reducer reducer{};
    reducer.arguments = this->arguments.reducer;
    return reducer;
  }
};

// 64 bits hold a piece of 32-bit integers, but not every window of them.
template <class T, class Total = typename IntegerAverage<T>::State>
struct IntegerMean : Folded<IntegerSum<T, Total>> {
  using Joiner = IntegerMean<T, std::conditional_t<(sizeof(T) < 4), int64_t, __int128>>;

  // Once in each kernel: it is long.
  static __device__ __noinline__ T value(Total sum, int64_t terms) {
    return static_cast<T>(rounded_quotient<Total>(sum, terms));
  }
};

template <class Fold>
__device__ __forceinline__ auto divisor_for(const Fold& fold, int64_t terms) {
  if constexpr (Fold::kSums) {
    return fold.divisor(terms);
  } else {
    return 0;
  }
}

template <class T>
using MaxFold =
    Selection<std::conditional_t<kIsHalf<T>, HalfMax<T, T>, Max<T>>, !std::is_integral_v<T>>;

template <class T>
using ArgMaxFold =
    Selection<std::conditional_t<kIsHalf<T>, HalfArgMax<T>, ArgMax<T>>, !std::is_integral_v<T>>;

// These take two 16-bit floats a word.
template <class T>
using PackedMaxFold =
    std::conditional_t<kIsHalf<T>, Selection<HalfMax<T, typename HalfPairs<T>::Pair>, true>,
                       MaxFold<T>>;

template <class T>
using PackedArgMaxFold =
    std::conditional_t<kIsHalf<T>, Selection<HalfPairArgMax<T>, true>, ArgMaxFold<T>>;

}  // namespace pyops::cuda
