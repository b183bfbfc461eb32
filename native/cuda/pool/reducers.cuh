// What forward pooling does with the elements of a window.
//
// A reducer reads Words of kPerWord Elements. `lift` makes a State of one, whose place in the
// window is `code`; `merge` joins two States, of which the first comes first in the window.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <limits>
#include <type_traits>

#include "common/pool_plain.h"
#include "cuda/box.cuh"

namespace pyops::cuda {

// The kernels' type for a storage type: CUDA's own, which have the instructions.
template <class T>
using Native =
    std::conditional_t<std::is_same_v<T, Float16>, __half,
                       std::conditional_t<std::is_same_v<T, BFloat16>, __nv_bfloat16, T>>;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

// The type that a T is summed in. Integers wrap, so narrow ones may use wider registers.
template <class T>
using Sum = std::conditional_t<kIsHalf<T>, float,
                               std::conditional_t<(sizeof(T) < sizeof(uint32_t)), uint32_t, T>>;

// Lets one kernel order all integers of a size, and bool: as unsigned, with a minimum as a maximum.
struct IntegerOrder {
  uint64_t flip;     // to XOR with
  uint32_t largest;  // to cap one-byte elements at, which makes every true bool 1
};

inline IntegerOrder order_of(const PoolProblem& problem) {
  const int bits = 8 * bytes_of(problem.dtype);
  const uint64_t sign = contains(kSigned, problem.dtype) ? uint64_t{1} << (bits - 1) : 0;
  const uint64_t reversal = problem.reduction == Reduction::kMin ? UINT64_MAX >> (64 - bits) : 0;
  return {sign ^ reversal, problem.dtype == PYOPS_BOOL ? 1U : 0xffU};
}

struct ReducerArguments {
  IntegerOrder order;
  float scale = 1;  // of each term of an average
  double p = 2;     // of an Lp norm
};

template <class Half>
struct HalfPairs {
  using Pair = std::conditional_t<std::is_same_v<Half, __half>, __half2, __nv_bfloat162>;

  static constexpr uint16_t kMinusInfinity = std::is_same_v<Half, __half> ? 0xfc00U : 0xff80U;

  static __device__ __forceinline__ Pair pair(uint32_t bits) {
    return reinterpret_cast<const Pair&>(bits);
  }
};

// What the maxima share.
struct Maximum {
  static constexpr bool kSums = false;
  static constexpr bool kDivides = false;
  static constexpr bool kRecodes = false;

  ReducerArguments arguments;
};

// ---- Max. With `kLeast`, floats take the minimum. ----

// float, double and unsigned integers.
template <class T, bool kLeast = false>
struct Max : Maximum {
  using Element = T;
  using Word = T;
  using State = Sum<T>;
  static constexpr int kPerWord = 1;
  static constexpr bool kHasCodes = false;

  __device__ State lift(Word word, int /*code*/) const {
    if constexpr (std::is_integral_v<T>) return word ^ static_cast<State>(arguments.order.flip);
    return word;
  }

  __device__ Element padding() const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(arguments.order.flip);
    } else {
      return kLeast ? std::numeric_limits<T>::infinity() : -std::numeric_limits<T>::infinity();
    }
  }

  static __device__ State merge(State first, State later) {
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<T, float>) {
      if (kLeast) asm("min.NaN.f32 %0, %0, %1;" : "+f"(first) : "f"(later));
      if (!kLeast) asm("max.NaN.f32 %0, %0, %1;" : "+f"(first) : "f"(later));
      return first;
    }
#endif
    return beats(later, first, kLeast) ? later : first;
  }

  __device__ Word value(State state) const {
    if constexpr (std::is_integral_v<T>) state ^= static_cast<State>(arguments.order.flip);
    if constexpr (sizeof(T) == 1) state = lesser(state, arguments.order.largest);
    return static_cast<Word>(state);
  }
};

// A Word is one 16-bit float or a pair.
template <class Half, class Halves, bool kLeast = false>
struct HalfMax : Maximum, HalfPairs<Half> {
  using Element = Half;
  using Word = Halves;
  using State = Halves;
  static constexpr int kPerWord = sizeof(Halves) / sizeof(Half);
  static constexpr bool kHasCodes = false;

  __device__ State lift(Word word, int /*code*/) const { return word; }
  static __device__ Element padding() {
    return HalfPairs<Half>::pair(HalfPairs<Half>::kMinusInfinity & (kLeast ? 0x7fffU : 0xffffU)).x;
  }

  static __device__ State merge(State first, State later) {
    if constexpr (kPerWord == 1) {
      return kLeast ? __hmin_nan(first, later) : __hmax_nan(first, later);
    } else {
      return kLeast ? __hmin2_nan(first, later) : __hmax2_nan(first, later);
    }
  }

  __device__ Word value(State state) const { return state; }
};

// ---- Argmax. `moved` adds to a State's codes, which stay below 2^16. ----

template <class T, bool kLeast = false>
struct ArgMax : Maximum {
  using Element = T;
  using Word = T;
  static constexpr int kPerWord = 1;
  static constexpr bool kHasCodes = true;

  struct State {
    Sum<T> key;
    int code;
  };

  __device__ State lift(Word word, int code) const {
    if constexpr (sizeof(T) == 1) word = lesser<uint32_t>(word, arguments.order.largest);
    return {Max<T>{{arguments}}.lift(word, code), code};
  }

  static __device__ State merge(State first, State later) {
    const bool wins = beats(later.key, first.key, kLeast);
    return {wins ? later.key : first.key, wins ? later.code : first.code};
  }

  __device__ Element padding() const { return Max<T, kLeast>{{arguments}}.padding(); }
  static __device__ State moved(State state, int codes) { return {state.key, state.code + codes}; }
  __device__ Word value(State state) const { return Max<T>{{arguments}}.value(state.key); }
  static __device__ int code(State state, int /*element*/) { return state.code; }
};

// The value in the low half of a register and its code in the high one: one select moves both.
template <class Half>
struct HalfArgMax : Maximum, HalfPairs<Half> {
  using Element = uint16_t;
  using Word = uint16_t;
  using State = uint32_t;
  using HalfPairs<Half>::pair;
  static constexpr int kPerWord = 1;
  static constexpr bool kHasCodes = true;

  __device__ State lift(Word word, int code) const { return __byte_perm(word, code, 0x5410); }

  static __device__ State merge(State first, State later) {
    const Half best = pair(first).x;
    return (__hgtu(pair(later).x, best) & __heq(best, best)) != 0 ? later : first;
  }

  static __device__ State moved(State state, int codes) {
    return state + (static_cast<uint32_t>(codes) << 16);
  }

  __device__ Word value(State state) const { return static_cast<Word>(state); }
  static __device__ int code(State state, int /*element*/) { return static_cast<int>(state >> 16); }
};

// For rows, where a cell serves several windows and so repays a conversion: to an integer that
// orders as the value does, above the code's complement. A merge is then one integer maximum.
template <class Half>
struct HalfKeyArgMax : Maximum, HalfPairs<Half> {
  using Element = uint16_t;
  using Word = uint16_t;
  using State = int;
  using HalfPairs<Half>::pair;
  static constexpr int kPerWord = 1;
  static constexpr bool kHasCodes = true;
  static constexpr bool kRecodes = true;

  // Non-zero once a -0 or a NaN has been seen, whose key doesn't give its bits back.
  mutable uint32_t blurred = 0;

  // Two cells to their keys, which `lift` then takes.
  __device__ uint32_t recode(uint32_t cells) const {
    // Adding zero turns -0 into 0, and every NaN into the positive one with all bits set.
    const auto sum = __hadd2(pair(cells), pair(0));
    const uint32_t plain = reinterpret_cast<const uint32_t&>(sum);
    blurred |= plain ^ cells;
    return flip_negatives(plain);
  }

  static __device__ State lift(uint32_t keys, int which, int code) {
    return static_cast<State>(which == 0 ? keys * 0x10000U + (0xffffU - code)
                                         : __byte_perm(keys, 0xffffU - code, 0x3254));
  }

  static __device__ uint32_t padding() { return HalfPairs<Half>::kMinusInfinity * 0x10001U; }
  static __device__ State merge(State first, State later) { return greater(first, later); }
  static __device__ State moved(State state, int codes) { return state - codes; }
  __device__ Word value(State state) const {
    return static_cast<Word>(flip_negatives(state) >> 16);
  }
  static __device__ int code(State state, int /*element*/) { return ~state & 0xffff; }

 private:
  static __device__ uint32_t flip_negatives(uint32_t halves) {
    uint32_t signs = (halves >> 15 & 0x10001U) * 0xffffU;
#ifdef __CUDA_ARCH__
    asm("prmt.b32 %0, %1, 0, 0xbb99;" : "=r"(signs) : "r"(halves));  // the same, in one instruction
#endif
    return halves ^ (signs & 0x7fff7fffU);
  }
};

// Two values in one register and their codes in another.
template <class Half, bool kLeast = false>
struct HalfPairArgMax : Maximum, HalfPairs<Half> {
  using Element = uint16_t;
  using Word = uint32_t;
  using HalfPairs<Half>::pair;
  static constexpr int kPerWord = 2;
  static constexpr bool kHasCodes = true;

  struct State {
    uint32_t values;
    uint32_t codes;
  };

  __device__ State lift(Word word, int code) const { return moved({word, 0}, code); }

  static __device__ State merge(State first, State later) {
    const auto best = pair(first.values);
    const auto next = pair(later.values);
    const uint32_t wins =
        (kLeast ? __hltu2_mask(next, best) : __hgtu2_mask(next, best)) & __heq2_mask(best, best);
    return {(later.values & wins) | (first.values & ~wins),
            (later.codes & wins) | (first.codes & ~wins)};
  }

  static __device__ State moved(State state, int codes) {
    return {state.values, state.codes + static_cast<uint32_t>(codes) * 0x10001U};
  }

  __device__ Word value(State state) const { return state.values; }

  static __device__ int code(State state, int element) {
    return static_cast<int>(element == 0 ? state.codes & 0xffffU : state.codes >> 16);
  }
};

// ---- Average ----

template <class T>
struct Average {
  using Element = T;
  using Word = T;
  using State = Sum<T>;
  static constexpr int kPerWord = 1;
  static constexpr bool kSums = true;
  static constexpr bool kRecodes = false;
  static constexpr bool kHasCodes = false;
  static constexpr bool kDivides = true;
  // Whether a sum can overflow where its average doesn't.
  static constexpr bool kCanOverflow = !std::is_same_v<T, __half>;

  ReducerArguments arguments;

  __device__ State lift(Word word, int /*code*/) const {
    return kCanOverflow ? static_cast<State>(word) * arguments.scale : static_cast<State>(word);
  }

  static __device__ State merge(State first, State later) { return first + later; }

  // Adding -0 changes nothing, not even a zero's sign.
  static __device__ Element padding() { return static_cast<Element>(-State{}); }

  struct Divisor {
    State terms;
    State reciprocal;

    __device__ Divisor operator*(const Divisor& other) const {
      return {terms * other.terms, reciprocal * other.reciprocal};
    }
  };

  static __device__ Divisor divisor(int terms) {
    return {static_cast<State>(terms), __fdividef(1.0F, static_cast<float>(terms))};
  }

  static __device__ Word value(State sum, Divisor divisor) {
    return static_cast<Word>(quotient(sum, divisor));
  }

  // `first` if it is finite, else the average from a sum of terms that were scaled down.
  __device__ Word rescued(Word first, State sum, Divisor divisor) const {
    constexpr State kLargest = std::numeric_limits<State>::max();
    if (static_cast<State>(first) * 0 == 0) return first;
    const State average = quotient(sum, divisor) * __fdividef(1.0F, arguments.scale);
    // Rounding must not lift an average past the largest number.
    return static_cast<Word>(sum * 0 == 0 ? lesser(greater(average, -kLargest), kLargest) : sum);
  }

  static __device__ State quotient(State sum, Divisor divisor) {
    if constexpr (std::is_same_v<T, double>) {
      return sum / divisor.terms;
    } else {
      const float rough = sum * divisor.reciprocal;
      // One Newton step leaves a float32 quotient as exact as a division, at a third of the cost.
      return kIsHalf<T> ? rough : fmaf(fmaf(-rough, divisor.terms, sum), divisor.reciprocal, rough);
    }
  }
};

}  // namespace pyops::cuda
