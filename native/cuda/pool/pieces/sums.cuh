// The folds that sum.
#pragma once

#include "cuda/pool/norm_reducers.cuh"
#include "cuda/pool/pieces/fold_arguments.cuh"

namespace pyops::cuda {

template <class Real>
PYOPS_HD Real rough_reciprocal(Real number) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Real, float>) return __fdividef(1, number);
#endif
  return 1 / number;
}

// Which of several NaNs a sum carries depends on the order of its operands.
__device__ __forceinline__ double with_plain_nan(double number) {
  return number == number ? number : std::numeric_limits<double>::quiet_NaN();
}

// Types narrower than float64 can neither overflow it nor drift in it.
template <class T>
struct Mean : Summing<T, double> {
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
struct Mean<double> : Summing<double, GuardedSum> {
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
struct HalfMean : Summing<Half, float> {
  using Joiner = Mean<Half>;
  // Exact even for the least bfloat16, and enough to keep the greatest from overflowing.
  static constexpr float kScale = std::is_same_v<Half, __half> ? 1 : 0x1p-16F;

  static __device__ float lift(Half word, int /*code*/) {
    return static_cast<float>(word) * kScale;
  }
  static __device__ double unscaled(float sum) { return static_cast<double>(sum) / kScale; }
  static PYOPS_HD float divisor(int64_t terms) {
    return rough_reciprocal(static_cast<float>(terms)) / kScale;
  }
  static __device__ Half value(float sum, float factor) { return static_cast<Half>(sum * factor); }
};

// A reducer of pool/norm_reducers.cuh.
template <class Norm>
struct Folded : Norm {
  using Joiner = Folded;

  static __device__ int64_t divisor(int64_t terms) { return terms; }
  __device__ typename Norm::Word value(typename Norm::State sum, int64_t /*terms*/) const {
    return Norm::value(sum);
  }
};

// A `Total` holds a piece of up to 2^15 cells, and the Joiner's a window.
template <class T,
          class Total = std::conditional_t<(sizeof(T) < 4), int, typename IntegerAverage<T>::State>>
struct IntegerMean : IntegerSum<T, Total> {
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

// The sum of a piece of a window, as a State of the fold's Joiner.
template <class Fold>
__device__ __forceinline__ typename Fold::Joiner::State partial_of(typename Fold::State sum) {
  if constexpr (std::is_same_v<Fold, HalfMean<typename Fold::Element>>) {
    return Fold::unscaled(sum);
  } else {
    return sum;
  }
}

}  // namespace pyops::cuda
