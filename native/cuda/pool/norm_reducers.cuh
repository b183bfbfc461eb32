// The reducers of Lp norms: see reducers.cuh. For the gradient, each turns a window's State
// into a `slope`, and that into an element's `gradient`.
#pragma once

#include "cuda/pool/sum_reducers.cuh"

namespace pyops::cuda {

// One instruction each, good to about 2^-22. They take subnormal numbers for zero.
__device__ __forceinline__ float two_to_the(float power) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
#else
  return power < -126 ? 0 : std::exp2(power);
#endif
}

__device__ __forceinline__ float logarithm_near_one(float number) {
#ifdef __CUDA_ARCH__
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(number));
  return number;
#else
  return std::log2(number);
#endif
}

__device__ __forceinline__ float reciprocal_root(float number) {
#ifdef __CUDA_ARCH__
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(number));
  return number;
#else
  return 1 / std::sqrt(number);
#endif
}

// Whether a size is neither zero, infinite nor NaN.
__device__ __forceinline__ bool is_ordinary(float size) { return size + size > size; }

// A window gives its element x the gradient sign(x) * weight * (abs(x) / size)^(p - 1).
template <class Real>
struct alignas(2 * sizeof(Real)) Slope {
  Real scale;  // stands for the size, in the form that suits the reducer
  Real weight;
};

// The L1 or L2 norm, in a type that holds every square of a T.
template <class T, class Total = std::conditional_t<std::is_same_v<T, __half>, float, double>>
struct LowPowers : Summing<T, Total> {
  __device__ Total lift(T word, int /*code*/) const {
    const auto size = static_cast<Total>(std::fabs(static_cast<float>(word)));
    return size * (squares() ? size : 1);
  }

  __device__ T value(Total sum) const {
    if (!squares()) return static_cast<T>(static_cast<float>(sum));
    const Reduced reduced(sum);
    // One Newton step makes the root of a perfect square exact.
    const float reciprocal = reciprocal_root(reduced.sum);
    const float rough = reduced.sum * reciprocal;
    const float root = std::fma(std::fma(-rough, rough, reduced.sum), reciprocal / 2, rough);
    return static_cast<T>((is_ordinary(reduced.sum) ? root : reduced.sum) *
                          power_of_two(reduced.exponent));
  }

  __device__ Slope<float> slope(Total sum, float dy) const {
    const Reduced reduced(sum);
    return {power_of_two(-reduced.exponent), squares() ? dy * reciprocal_root(reduced.sum) : dy};
  }

  __device__ float gradient(Slope<float> slope, float x) const {
    return slope.weight * (squares() ? x * slope.scale : std::copysign(1.0F, x));
  }

 private:
  // A sum of squares as sum * 4^exponent, since a float64 root takes several times as long.
  struct Reduced {
    __device__ explicit Reduced(float total) : sum(total) {}

    __device__ explicit Reduced(double total) {
      const auto biased = static_cast<int>(bit_cast<uint64_t>(total) >> 52) & 0x7ff;
      exponent = lesser(greater((biased - 1023) >> 1, -126), 126);
      sum = static_cast<float>(
          total * bit_cast<double>(uint64_t{static_cast<uint32_t>(1023 - 2 * exponent)} << 52));
    }

    float sum;
    int exponent = 0;
  };

  static __device__ float power_of_two(int exponent) {
    return bit_cast<float>((127 + exponent) << 23);
  }

  [[nodiscard]] __device__ bool squares() const { return this->arguments.p == 2; }
};

// A sum of powers as sum * 2^exponent. The exponent is whole, so aligning two rounds nothing.
struct PowerSum32 {
  float sum;
  float exponent;  // never negative

  __device__ PowerSum32 operator+(const PowerSum32& other) const {
    const float greatest = std::fmax(exponent, other.exponent);
    const float low = exponent < other.exponent ? sum : other.sum;
    const float high = exponent < other.exponent ? other.sum : sum;
    return {std::fma(low, two_to_the(-std::fabs(exponent - other.exponent)), high), greatest};
  }
};

// Any Lp norm in float32, by logarithms. Their whole parts are kept apart, which keeps them exact.
template <class T>
struct Powers : Summing<T, PowerSum32> {
  __device__ PowerSum32 lift(T word, int /*code*/) const {
    const float size = std::fabs(static_cast<float>(word));
    const Logarithm logarithm = Logarithm::of(size);
    const float exponent = std::rint(p() * logarithm.rough());
    return {is_ordinary(size) ? two_to_the(logarithm.times(p(), exponent)) : size, exponent};
  }

  __device__ T value(PowerSum32 powers) const {
    // Rounding must not lift a norm past the largest number.
    constexpr float kRounding = 0x1p-18F;
    const Logarithm norm = logarithm_of_norm(powers);
    const float half = std::rint((norm.rough() - kBias) / 2);
    const float root = two_to_the(half);
    float result = two_to_the(norm.whole - kBias - 2 * half + norm.part) * root * root;
    if (norm.whole - (kBias + 128) + norm.part < kRounding)
      result = std::fmin(result, std::numeric_limits<float>::max());
    return static_cast<T>(is_ordinary(powers.sum) ? result : powers.sum);
  }

  // The scale is the logarithm of the size.
  __device__ Slope<float> slope(PowerSum32 powers, float dy) const {
    constexpr float kSteps = 0x1p13F;  // so that the scale less a whole number is exact
    const Logarithm norm = logarithm_of_norm(powers);
    const float part = std::rint(norm.part * kSteps) / kSteps;
    const float factor = is_ordinary(powers.sum) ? two_to_the((p() - 1) * (part - norm.part))
                         : p() > 1               ? __fdividef(1, powers.sum)
                                                 : powers.sum;
    return {norm.whole + part, dy * factor};
  }

  __device__ float gradient(Slope<float> slope, float x) const {
    Logarithm ratio = Logarithm::of(std::fabs(x));
    ratio.whole -= slope.scale;
    const float half = std::rint((p() - 1) * ratio.rough() / 2);
    const float root = two_to_the(half);
    const float rest = two_to_the(ratio.times(p() - 1, 2 * half)) * root;
    // An infinite x has no gradient.
    return std::fma(x, 0.0F, slope.weight * root * std::copysign(rest, x));
  }

 private:
  static constexpr int kBias = 127 + 24;

  // To base 2, plus kBias.
  struct Logarithm {
    static __device__ Logarithm of(float size) {
      const bool is_tiny = size < std::numeric_limits<float>::min();
      const auto bits = bit_cast<uint32_t>(is_tiny ? size * 0x1p24F : size);
      // Or-ing into 2^23 converts the exponent without the slow conversion unit.
      return {bit_cast<float>(bits >> 23 | 0x4b000000U) - (is_tiny ? 0x1p23F : 0x1p23F - 24),
              logarithm_near_one(bit_cast<float>((bits & 0x7fffffU) | 0x3f800000U))};
    }

    [[nodiscard]] __device__ float rough() const { return whole + part; }

    // The product, less a number near it.
    [[nodiscard]] __device__ float times(float factor, float less) const {
      return std::fma(factor, part, std::fma(factor, whole, -less));
    }

    float whole;
    float part;
  };

  [[nodiscard]] __device__ Logarithm logarithm_of_norm(PowerSum32 powers) const {
    const Logarithm sum = Logarithm::of(std::fabs(powers.sum));
    const float reciprocal = __fdividef(1, p());
    const float whole = std::rint((powers.exponent + (sum.rough() - kBias)) * reciprocal);
    const float rest = std::fma(-whole, p(), powers.exponent) + (sum.whole - kBias) + sum.part;
    return {whole, rest * reciprocal};
  }

  [[nodiscard]] __device__ float p() const { return static_cast<float>(this->arguments.p); }
};

// Once in each kernel: it is long.
inline __device__ __noinline__ double raised(double base, double power) {
  if (power == 1) return base;
  if (power == 2) return base * base;
  if (power == 3) return base * base * base;
  return power == 0.5 ? std::sqrt(base) : std::pow(base, power);
}

// A sum of powers, as a multiple of its largest term.
struct PowerSum64 {
  double largest;
  double sum;
  double p;  // 0 in an empty sum

  __device__ PowerSum64 operator+(const PowerSum64& other) const {
    const bool leads = largest >= other.largest;
    const PowerSum64 high = leads ? *this : other;
    const PowerSum64 low = leads ? other : *this;
    const double power = greater(p, other.p);
    const double weight =
        high.largest == low.largest ? 1 : raised(low.largest / high.largest, power);
    return {high.largest, std::fma(low.sum, weight, high.sum), power};
  }
};

template <>
struct Powers<double> : Summing<double, PowerSum64> {
  __device__ PowerSum64 lift(double word, int /*code*/) const {
    if (word != word) return {0, word, arguments.p};
    return {std::fabs(word), 1, arguments.p};
  }

  __device__ double value(PowerSum64 powers) const {
    return powers.largest * raised(powers.sum, 1 / arguments.p);
  }

  __device__ Slope<double> slope(PowerSum64 powers, double dy) const {
    const double p = arguments.p;
    const double weight = dy * raised(powers.sum, (1 - p) / p);
    // Powers up to the first stay in range by themselves, where a ratio might not.
    if (p <= 1) return {1, weight * raised(powers.largest, 1 - p)};
    return {powers.largest, weight};
  }

  __device__ double gradient(Slope<double> slope, double x) const {
    return slope.weight * std::copysign(raised(std::fabs(x) / slope.scale, arguments.p - 1), x);
  }
};

// Below these a root magnifies rounding too much, and above them an exponent isn't whole.
inline bool has_reducer(double p) { return p >= 0.5 && p <= 0x1p15; }

// Calls `visit` with the reducer that suits p.
template <class T, class Visit>
auto visit_norm(double p, const Visit& visit) {
  const ReducerArguments arguments{.order = {}, .p = p};
  if constexpr (sizeof(T) <= sizeof(float)) {
    if (p == 1 || p == 2) return visit(LowPowers<T>{{arguments}});
  }
  return visit(Powers<T>{{arguments}});
}

// Whether a norm is cheap enough to repay kernels for particular windows and layouts.
template <class Norm>
inline constexpr bool kIsLow = std::is_same_v<Norm, LowPowers<typename Norm::Element>>;

}  // namespace pyops::cuda
