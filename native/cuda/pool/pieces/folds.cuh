// Reducers for windows of any size, whose cells several threads may share.
//
// A fold has a reducer's `lift`, `merge` and `value`. A sum uses the `divisor` of its window,
// and hands a piece of a window on to its `Joiner`. A fold whose Word holds several elements gives
// each one's `lane`, a State of the fold that takes them singly.
#pragma once

#include "cuda/pool/pieces/packed_integers.cuh"
#include "cuda/pool/pieces/selections.cuh"
#include "cuda/pool/pieces/sums.cuh"

namespace pyops::cuda {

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

// A word that changes no result.
template <class Fold>
__device__ __forceinline__ typename Fold::Word neutral_of(const Fold& fold) {
  if constexpr (Fold::kSums) {
    return {};
  } else {
    return fold.neutral();
  }
}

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

// Whether a tie goes to the first of two States, and not by their codes.
template <class Fold>
inline constexpr bool kNeedsOrder = Fold::kHasCodes;
template <class T>
inline constexpr bool kNeedsOrder<Selection<KeyArgMax<T>, false>> = false;

// For States whose cells come in no known order.
template <class Fold>
__device__ __forceinline__ typename Fold::State merge_unordered(const typename Fold::State& one,
                                                                const typename Fold::State& other) {
  if constexpr (kNeedsOrder<Fold>) {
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
