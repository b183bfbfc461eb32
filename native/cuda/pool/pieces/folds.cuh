// Reducers for windows of any size, whose cells several threads may share.
//
// A fold has a reducer's `lift`, `merge` and `value`. A sum uses the `divisor` of its window,
// and hands a piece of a window on as a `partial`, which is a State of its `Joiner`. A fold whose
// Word holds several elements gives each one's `lane`, a State of the fold that takes them singly.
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

// Integers of up to 16 bits above their code's complement, so that a merge is one maximum.
template <class T>
struct KeyArgMax : Maximum {
  using Element = T;
  using Word = T;
  using State = uint32_t;
  static constexpr int kPerWord = 1;
  static constexpr bool kHasCodes = true;

  __device__ State lift(Word word, int code) const {
    if constexpr (sizeof(T) == 1) word = lesser<uint32_t>(word, arguments.order.largest);
    return Max<T>{{arguments}}.lift(word, code) * 0x10000U + (0xffffU - code);
  }

  static __device__ State merge(State first, State later) { return greater(first, later); }
  static __device__ State moved(State state, int codes) { return state - codes; }
  __device__ Word value(State state) const { return Max<T>{{arguments}}.value(state >> 16); }
  static __device__ int code(State state, int /*element*/) { return ~state & 0xffff; }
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
  // Whether a tie goes to the first of two States, and not by their codes.
  static constexpr bool kNeedsOrder = kHasCodes && !std::is_same_v<Reducer, KeyArgMax<Element>>;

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
    reducer.arguments = arguments.reducer;
    return reducer;
  }

  __device__ Word flipped(Word word) const {
    return kOfFloats ? word ^ static_cast<Word>(arguments.signs) : word;
  }
};

// What the folds share that take four bytes of narrow integers at once.
template <class T>
struct PackedIntegers {
  using Element = T;
  using Word = uint32_t;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);
  static constexpr bool kSums = false;
  static constexpr Word kEach = sizeof(T) == 1 ? 0x01010101U : 0x10001U;

  FoldArguments arguments;

  __device__ Word neutral() const {
    return static_cast<Word>(arguments.reducer.order.flip) * kEach;
  }

  // Makes every true bool 1.
  __device__ Word capped(Word word) const {
    if (sizeof(T) > 1 || arguments.reducer.order.largest > 1) return word;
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

template <class Real>
PYOPS_HD Real rough_reciprocal(Real number) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Real, float>) return __fdividef(1, number);
#endif
  return 1 / number;
}

// What the sums share.
template <class T, class TheState>
struct SumFold {
  using Element = T;
  using Word = T;
  using State = TheState;
  static constexpr int kPerWord = 1;
  static constexpr bool kSums = true;
  static constexpr bool kHasCodes = false;
  static constexpr bool kNeedsOrder = false;

  FoldArguments arguments;

  static __device__ State merge(State first, State later) { return first + later; }
  static __device__ Word neutral() { return {}; }
  static __device__ State partial(State state) { return state; }
};

// Which of several NaNs a sum carries depends on the order of its operands.
__device__ __forceinline__ double with_plain_nan(double number) {
  return number == number ? number : std::numeric_limits<double>::quiet_NaN();
}

// Types narrower than float64 can neither overflow it nor drift in it.
template <class T>
struct Mean : SumFold<T, double> {
  using Joiner = Mean;

  static __device__ double lift(T word, int /*code*/) { return static_cast<float>(word); }
  static PYOPS_HD double divisor(int64_t terms) { return 1 / static_cast<double>(terms); }
  static __device__ double mean(double sum, double reciprocal) { return sum * reciprocal; }

  static __device__ T value(double sum, double reciprocal) {
    return static_cast<T>(static_cast<float>(with_plain_nan(mean(sum, reciprocal))));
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
  static PYOPS_HD double divisor(int64_t terms) { return static_cast<double>(terms); }

  static __device__ double mean(State sum, double terms) {
    const bool finite = sum.plain * 0 == 0;
    return (finite ? sum.plain : sum.scaled) / terms * (finite ? 1 : 1 / State::kScale);
  }

  static __device__ double value(State sum, double terms) {
    return with_plain_nan(mean(sum, terms));
  }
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
  static PYOPS_HD float divisor(int64_t terms) {
    return rough_reciprocal(static_cast<float>(terms)) / kScale;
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

// A `Total` holds a piece of up to 2^15 cells, and the Joiner's a window.
template <class T,
          class Total = std::conditional_t<(sizeof(T) < 4), int, typename IntegerAverage<T>::State>>
struct IntegerMean : Folded<IntegerSum<T, Total>> {
  using Joiner = IntegerMean<T, std::conditional_t<(sizeof(T) < 4), int64_t, __int128>>;
  using Real = std::conditional_t<std::is_same_v<Total, int>, float, double>;

  struct Divisor {
    Total terms;
    Real reciprocal;
  };

  // Only counted padding makes so many terms, and then the average is 0 either way.
  static PYOPS_HD Divisor divisor(int64_t terms) {
    const auto capped =
        static_cast<Total>(sizeof(Total) == 4 ? lesser<int64_t>(terms, 1 << 30) : terms);
    return {capped, sizeof(Total) == 16 ? 0 : rough_reciprocal(static_cast<Real>(capped))};
  }

  static __device__ T value(Total sum, Divisor divisor) {
    if constexpr (sizeof(Total) == 16) {
      return long_quotient(sum, divisor.terms);
    } else {
      // Off by at most one, near a tie.
      auto quotient = static_cast<Total>(std::rint(static_cast<Real>(sum) * divisor.reciprocal));
      const Total twice = 2 * (sum - quotient * divisor.terms);
      const Total odd = quotient & 1;
      if (twice + odd > divisor.terms) ++quotient;
      if (twice - odd < -divisor.terms) --quotient;
      return static_cast<T>(quotient);
    }
  }

 private:
  // Once in each kernel: it is long.
  static __device__ __noinline__ T long_quotient(Total sum, Total terms) {
    return static_cast<T>(rounded_quotient<Total>(sum, terms));
  }
};

template <class T>
using MaxFold =
    Selection<std::conditional_t<kIsHalf<T>, LowHalfMax<T>, Max<T>>, !std::is_integral_v<T>>;

template <class T>
inline constexpr bool kIsNarrowInteger = std::is_integral_v<T> && sizeof(T) < 4;

template <class T>
using ArgMaxFold =
    Selection<std::conditional_t<kIsHalf<T>, HalfArgMax<T>,
                                 std::conditional_t<kIsNarrowInteger<T>, KeyArgMax<T>, ArgMax<T>>>,
              !std::is_integral_v<T>>;

template <class T>
using MeanFold = std::conditional_t<std::is_integral_v<T>, IntegerMean<T>,
                                    std::conditional_t<kIsHalf<T>, HalfMean<T>, Mean<T>>>;

// These take at least four bytes a word.
template <class T>
using PackedMaxFold =
    std::conditional_t<kIsHalf<T>, Selection<HalfMax<T, typename HalfPairs<T>::Pair>, true>,
                       std::conditional_t<kIsNarrowInteger<T>, PackedIntegerMax<T>, MaxFold<T>>>;

template <class T>
using PackedArgMaxFold = std::conditional_t<
    kIsHalf<T>, Selection<HalfPairArgMax<T>, true>,
    std::conditional_t<kIsNarrowInteger<T>, PackedIntegerArgMax<T>, ArgMaxFold<T>>>;

template <class T>
using PackedMeanFold = std::conditional_t<kIsNarrowInteger<T>, PackedIntegerSum<T>, MeanFold<T>>;

template <class Fold>
using DivisorOf = decltype(Fold::divisor(1));

// The folds of one reduction of one type.
template <class T, class TheSingle, class ThePacked = TheSingle>
struct Folds {
  using Type = T;
  using Single = TheSingle;
  using Packed = ThePacked;
};

// Calls `visit` with the Folds of a problem that isn't a norm.
template <class Visit>
auto visit_folds(const PoolProblem& problem, const Visit& visit) {
  return visit_summable(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    if (problem.index_bytes > 0) return visit(Folds<T, ArgMaxFold<T>, PackedArgMaxFold<T>>{});
    if (problem.selects()) return visit(Folds<T, MaxFold<T>, PackedMaxFold<T>>{});
    return visit(Folds<T, MeanFold<T>, PackedMeanFold<T>>{});
  });
}

// The same for any problem.
template <class Visit>
auto visit_folds_or_norm(const PoolProblem& problem, const Visit& visit) {
  if (problem.reduction != Reduction::kLp) return visit_folds(problem, visit);
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return visit_norm<T>(problem.p,
                         [&]<class Norm>(Norm) { return visit(Folds<T, Folded<Norm>>{}); });
  });
}

// Each element's State, of the Single fold.
template <class Folds, int kWords>
__device__ __forceinline__ auto lanes_of(const typename Folds::Packed::State (&states)[kWords]) {
  using Packed = typename Folds::Packed;
  Pack<typename Folds::Single::State, kWords * Packed::kPerWord> lanes;
#pragma unroll
  for (int lane = 0; lane < kWords * Packed::kPerWord; ++lane) {
    if constexpr (Packed::kPerWord == 1) {
      lanes.at[lane] = states[lane];
    } else {
      lanes.at[lane] = Packed::lane(states[lane / Packed::kPerWord], lane % Packed::kPerWord);
    }
  }
  return lanes;
}

// For States whose cells come in no known order.
template <class Fold>
__device__ __forceinline__ typename Fold::State merge_unordered(const typename Fold::State& one,
                                                                const typename Fold::State& other) {
  if constexpr (Fold::kNeedsOrder) {
    const bool swap = Fold::code(other, 0) < Fold::code(one, 0);
    return Fold::merge(swap ? other : one, swap ? one : other);
  }
  return Fold::merge(one, other);
}

// What the lane `distance` away has.
template <class T>
__device__ __forceinline__ T from_across(const T& mine, int distance) {
  uint32_t words[ceil_div<size_t>(sizeof mine, 4)] = {};
  memcpy(words, &mine, sizeof mine);
#pragma unroll
  for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
  T theirs;
  memcpy(static_cast<void*>(&theirs), words, sizeof theirs);
  return theirs;
}

template <class Fold>
__device__ __forceinline__ typename Fold::State merge_across(const typename Fold::State& mine,
                                                             int distance) {
  return merge_unordered<Fold>(mine, from_across(mine, distance));
}

}  // namespace pyops::cuda
