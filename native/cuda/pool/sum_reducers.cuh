// The reducers that add, other than the float average: see reducers.cuh.
#pragma once

#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

template <class T, class Total>
struct Summing {
  using Element = T;
  using Word = T;
  using State = Total;
  static constexpr int kPerWord = 1;
  static constexpr bool kSums = true;
  static constexpr bool kRecodes = false;
  static constexpr bool kHasCodes = false;
  static constexpr bool kDivides = false;
  static constexpr bool kCanOverflow = false;

  ReducerArguments arguments;

  static __device__ Element padding() { return Element{}; }
  static __device__ State merge(State first, State later) { return first + later; }
};

// Integers of either sign, in a Total that can't overflow.
template <class T, class Total>
struct IntegerSum : Summing<T, Total> {
  static constexpr bool kDivides = true;

  __device__ Total lift(T word, int /*code*/) const {
    const auto sign = static_cast<T>(this->arguments.order.flip);
    return static_cast<Total>(static_cast<T>(word ^ sign)) - sign;
  }
};

template <class T>
struct IntegerAverage : IntegerSum<T, std::conditional_t<sizeof(T) == 8, __int128, int64_t>> {
  using typename IntegerAverage::IntegerSum::State;
  using Divisor = int;

  static __device__ Divisor divisor(int terms) { return terms; }

  static __device__ T value(State sum, Divisor terms) {
    return static_cast<T>(rounded_quotient<State>(sum, terms));
  }
};

// With this few terms a float32 quotient is never rounded onto or across a tie.
constexpr int most_terms_of_short_average(int bytes) {
  return bytes == 1 ? 4096 : bytes == 2 ? 64 : 0;
}

template <class T>
struct ShortIntegerAverage : IntegerSum<T, int> {
  using Divisor = Average<float>::Divisor;

  static __device__ Divisor divisor(int terms) { return Average<float>::divisor(terms); }

  static __device__ T value(int sum, Divisor divisor) {
    // Between 2^23 and 2^24 a float is an integer, and its low bits are that integer's. So adding
    // there converts either way, to nearest and ties to even, without the slow conversion unit.
    constexpr float kMiddle = 0x1.8p23F;
    const float total = bit_cast<float>(bit_cast<int>(kMiddle) + sum) - kMiddle;
    return static_cast<T>(bit_cast<int>(Average<float>::quotient(total, divisor) + kMiddle));
  }
};

}  // namespace pyops::cuda
