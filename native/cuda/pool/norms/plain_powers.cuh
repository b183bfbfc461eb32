// Powers as plain numbers, which can be summed one axis at a time.
//
// A cell's gradient is sign(x) * abs(x)^(p - 1) times the sum of its windows' slopes, and a slope
// is dy * sum^(1 / p - 1). A slope that has left the range is NaN, so that the results show it.
#pragma once

#include "cuda/pool/norm_reducers.cuh"

namespace pyops::cuda {

// Below this, a term that was flushed to zero or rounded as a subnormal number may matter.
template <class Real>
inline constexpr Real kLeastSafe = std::is_same_v<Real, float> ? 0x1p-90 : 0x1p-900;

template <class Real>
__device__ __forceinline__ Real checked_slope(Real sum, Real dy, Real factor) {
  const Real slope = dy * factor;
  const bool is_safe = sum >= kLeastSafe<Real> && (std::fabs(slope) >= kLeastSafe<Real> || dy == 0);
  return is_safe ? slope : std::numeric_limits<Real>::quiet_NaN();
}

__device__ __forceinline__ double reciprocal_root(double number) {
#ifdef __CUDA_ARCH__
  return rsqrt(number);
#else
  return 1 / std::sqrt(number);
#endif
}

template <class Real>
struct FirstPower {
  static constexpr bool kSums = false;

  static __device__ Real gradient(Real slopes, Real x) { return x < 0 ? -slopes : slopes; }
};

template <class T, class Real = Sum<T>>
struct Squares {
  static constexpr bool kSums = true;

  static __device__ double p() { return 2; }
  static __device__ Real plus(Real sum, Real x) { return std::fma(x, x, sum); }

  static __device__ Real slope(Real sum, Real dy) {
    const Real factor = reciprocal_root(sum);
    return std::is_same_v<T, __half> ? dy * factor : checked_slope(sum, dy, factor);
  }

  static __device__ Real gradient(Real slopes, Real x) { return slopes * x; }
};

// Raises to one power, as exactly as results of type T need. For 16 bits, a logarithm's whole part
// leaves enough of its fraction.
template <class T>
class Exponent {
 public:
  explicit Exponent(double power) : power_(static_cast<float>(power)) {}

  [[nodiscard]] __device__ float operator()(float size) const {
    return two_to_the(power_ * logarithm_near_one(size));
  }

 private:
  float power_;
};

template <>
class Exponent<double> {
 public:
  explicit Exponent(double power) : power_(power) {}

  [[nodiscard]] __device__ double operator()(double size) const { return raised(size, power_); }

 private:
  double power_;
};

template <>
class Exponent<float> {
 public:
  explicit Exponent(double power)
      : high_(static_cast<float>(power)), low_(static_cast<float>(power - high_)) {}

  // Gives a zero, subnormal or non-finite size back as it is.
  [[nodiscard]] __device__ float operator()(float size) const {
    constexpr float kWholes = 0x1.8p23F;  // adding it rounds to a whole number
    const auto bits = bit_cast<uint32_t>(size);
    const float whole = bit_cast<float>(bits >> 23 | 0x4b000000U) - (0x1p23F + 127);
    const float part = logarithm_near_one(bit_cast<float>((bits & 0x7fffffU) | 0x3f800000U));
    const float near = std::fma(high_, whole + part, kWholes) - kWholes;
    const float rest = std::fma(high_, part, std::fma(low_, whole, std::fma(high_, whole, -near)));
    return std::fabs(whole - 0.5F) < 127 ? two_to_the(rest) * two_to_the(near) : size;
  }

 private:
  float high_;
  float low_;
};

template <class T, class Real = Sum<T>>
class AnyPower {
 public:
  static constexpr bool kSums = true;

  explicit AnyPower(double p) : p_(p), of_terms_(p), of_sums_(1 / p - 1), of_cells_(p - 1) {}

  [[nodiscard]] __device__ double p() const { return p_; }

  [[nodiscard]] __device__ Real plus(Real sum, Real x) const {
    return sum + of_terms_(std::fabs(x));
  }

  [[nodiscard]] __device__ Real slope(Real sum, Real dy) const {
    const Real factor = of_sums_(sum);
    return checked_slope(lesser(sum, factor), dy, factor);
  }

  [[nodiscard]] __device__ Real gradient(Real slopes, Real x) const {
    const Real power = of_cells_(std::fabs(x));
    return power >= std::numeric_limits<Real>::min() ? slopes * std::copysign(power, x)
                                                     : std::numeric_limits<Real>::quiet_NaN();
  }

 private:
  double p_;
  Exponent<T> of_terms_;
  Exponent<T> of_sums_;
  Exponent<T> of_cells_;
};

template <class T, class Visit>
auto visit_plain_power(double p, const Visit& visit) {
  if (p == 1) return visit(FirstPower<Sum<T>>{});
  if (p == 2) return visit(Squares<T>{});
  return visit(AnyPower<T>(p));
}

}  // namespace pyops::cuda
