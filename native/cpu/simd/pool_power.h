// Powers of vectors, to a few units in the last place.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/simd/lanes.h"

namespace pyops::cpu::PYOPS_LEVEL {

// With other exponents, ordinary data would leave the range of float32 or lose digits.
template <class T>
bool sums_powers_in_float(double p) {
  return std::is_same_v<Wide<T>, float> && p >= 1 && p <= 3;
}

// Each lane's sign bit alone.
template <class V>
PYOPS_INLINE auto signs_of(V values) {
  using Bits = Unsigned<sizeof(LaneOf<V>)>;
  return as_lanes<Bits>(values) & ~(~Bits{0} >> 1);
}

template <class V, class Signs>
PYOPS_INLINE V flipped(V values, Signs signs) {
  return bit_cast<V>(bit_cast<Signs>(values) ^ signs);
}

template <class V>
PYOPS_INLINE V square_root(V values) {
  [[maybe_unused]] constexpr bool kIsDouble = std::is_same_v<LaneOf<V>, double>;
#ifdef PYOPS_AVX512
  if constexpr (kIsDouble) return _mm512_maskz_sqrt_pd(0xff, values);
  if constexpr (!kIsDouble) return _mm512_maskz_sqrt_ps(0xffff, values);
#elif defined(__AVX2__)
  if constexpr (kIsDouble) return _mm256_sqrt_pd(values);
  if constexpr (!kIsDouble) return _mm256_sqrt_ps(values);
#elif defined(__x86_64__)
  if constexpr (kIsDouble) return _mm_sqrt_pd(values);
  if constexpr (!kIsDouble) return _mm_sqrt_ps(values);
#else
  for (int lane = 0; lane < kLanesOf<V>; ++lane) values[lane] = std::sqrt(values[lane]);
  return values;
#endif
}

template <class V>
PYOPS_INLINE V inverse_square_root(V values) {
#ifdef PYOPS_AVX512
  if constexpr (std::is_same_v<LaneOf<V>, float>) {
    // One step of Newton's method, which fails for zero and infinity, where the guess is right.
    const V guess = _mm512_maskz_rsqrt14_ps(0xffff, values);
    const V error = 1 - values * guess * guess;
    return error < 1 ? guess + guess * 0.5F * error : guess;
  }
#endif
  return 1 / square_root(values);
}

// The sum of `kCoefficient(n) * x^n`, in two chains that run side by side.
template <int kTerms, auto kCoefficient, class V>
PYOPS_INLINE V polynomial(V x) {
  static constexpr auto kCoefficients = []<int... kN>(std::integer_sequence<int, kN...>) {
    return std::array{static_cast<LaneOf<V>>(kCoefficient(kN))...};
  }(std::make_integer_sequence<int, kTerms>{});
  auto even = splat<V>(kCoefficients[kTerms - 2]);
  auto odd = splat<V>(kCoefficients[kTerms - 1]);
#pragma GCC unroll 8
  for (int n = kTerms - 4; n >= 0; n -= 2) {
    even = even * (x * x) + kCoefficients[n];
    odd = odd * (x * x) + kCoefficients[n + 1];
  }
  return even + odd * x;
}

// Any power, through a binary logarithm.
template <class Float>
class AnyPower {
 public:
  using V = Vector<Float>;

  [[gnu::noinline]] static V of(V bases, double exponent) {
    constexpr Float kInfinity = Limits::infinity();
    // Short enough for its product with the logarithm's whole to be exact.
    const auto leading = bit_cast<Float>(bit_cast<Bits>(static_cast<Float>(exponent)) >> 12 << 12);
    const auto [whole, fraction] = logarithm(bases);
    const V usual = exponential(whole * leading, whole * static_cast<Float>(exponent - leading) +
                                                     fraction * static_cast<Float>(exponent));
    const auto of_zero = splat<V>(exponent > 0 ? 0 : kInfinity);
    const V of_not_finite = exponent > 0 ? bases : (bases == kInfinity ? V{} : bases);
    return bases == 0 ? of_zero : (bases < kInfinity ? usual : of_not_finite);
  }

 private:
  using Bits = Unsigned<sizeof(Float)>;
  using Limits = std::numeric_limits<Float>;
  static constexpr bool kIsDouble = std::is_same_v<Float, double>;
  static constexpr int kFractionBits = Limits::digits - 1;
  static constexpr int kBias = Limits::max_exponent - 1;
  // From here on, the last place is 1.
  static constexpr auto kWhole = static_cast<Float>(Bits{1} << kFractionBits);

  // Kept in two parts, so that a large whole costs the fraction no digits.
  struct Logarithm {
    V whole;
    V fraction;
  };

  // Of finite, positive numbers.
  PYOPS_INLINE static Logarithm logarithm(V values) {
    const auto is_subnormal = values < Limits::min();
    // values = 2^exponent * fraction, with the fraction between the roots of 1/2 and 2.
    const auto one = bit_cast<Bits>(Float{1});
    const auto bits = as_lanes<Bits>(is_subnormal ? values * kWhole : values);
    const auto least_fraction = bit_cast<Bits>(std::numbers::sqrt2_v<Float> / 2);
    const auto biased = (bits + (one - least_fraction)) >> kFractionBits;
    const V exponent = as_lanes<Float>(biased | bit_cast<Bits>(kWhole)) - (kWhole + kBias);
    const V fraction = as_lanes<Float>(bits + one - (biased << kFractionBits));
    // ln(fraction) = 2 atanh(ratio)
    const V ratio = (fraction - 1) / (fraction + 1);
    constexpr auto kCoefficient = [](int n) { return 2 * std::numbers::log2e / (2 * n + 1); };
    return {is_subnormal ? exponent - kFractionBits : exponent,
            ratio * polynomial<(kIsDouble ? 10 : 4), kCoefficient>(ratio * ratio)};
  }

  // Of `large + small`.
  PYOPS_INLINE static V exponential(V large, V small) {
    constexpr Float kBound = 2 * (kBias - 2);
    const V sum = large + small;
    const V bounded = lane_max(lane_min(sum, splat<V>(kBound)), splat<V>(-kBound));
    const V whole = (bounded + kRounder<Float>)-kRounder<Float>;
    const V rest = sum == bounded ? (large - whole) + small : V{};
    constexpr auto kCoefficient = [](int n) {
      double term = 1;
      for (; n > 0; --n) term *= std::numbers::ln2 / n;
      return term;
    };
    // In two factors, which overflow and underflow as the whole should.
    const V half = whole / 2 + kRounder<Float>;
    const auto two_to = [](V rounded) {
      return as_lanes<Float>((as_lanes<Bits>(rounded) + kBias) << kFractionBits);
    };
    return polynomial<(kIsDouble ? 14 : 8), kCoefficient>(rest) * two_to(half) *
           two_to(whole - (half - kRounder<Float>)+kRounder<Float>);
  }
};

// Of bases that aren't negative. A subnormal one gives a large number, but not the right one.
PYOPS_INLINE Vector<float> inverse_cube_root(Vector<float> bases) {
  // A float's bits are nearly linear in its logarithm, which makes a guess within 4%.
  const auto bits = as_lanes<int32_t>(bases) & INT32_MAX;
  auto root = as_lanes<float>(0x54a21d2a - convert<int32_t>(convert<float>(bits) * (1.0F / 3)));
  // Each step takes the binomial series of (1 - error)^(-1/3).
  const auto error = [&] { return 1 - bases * root * (root * root); };
  const auto first = error();
  root += root * first * (1.0F / 3 + first * (2.0F / 9 + first * (14.0F / 81)));
  return root + root * (1.0F / 3) * error();
}

// Small multiples of a half, and in float32 one or two thirds, take a root and products. Other
// exponents take a logarithm.
class Power {
 public:
  explicit Power(double exponent) : exponent_(exponent) {
    const double halves = 2 * std::abs(exponent);
    if (halves <= kMostHalves && halves == static_cast<int>(halves)) {
      halves_ = static_cast<int>(halves);
    }
    const double thirds = std::round(3 * exponent);
    if (std::abs(thirds) <= 2 && std::abs(3 * exponent - thirds) < 1e-12) {
      thirds_ = static_cast<int>(thirds);
    }
  }

  // For a vector, beyond a square.
  [[nodiscard]] double cycles() const { return halves_ < 0 ? 50 : halves_ % 2 * 10 + 1; }

  // The bases are not negative.
  template <class V>
  PYOPS_INLINE V operator()(V bases) const {
    if (exponent_ == 1) return bases;
    if (exponent_ == 0.5) return square_root(bases);
    if (exponent_ == -0.5) return inverse_square_root(bases);
    if constexpr (std::is_same_v<LaneOf<V>, float>) {
      if (thirds_ != 0) return in_thirds(bases);
    }
    if (halves_ < 0) return AnyPower<LaneOf<V>>::of(bases, exponent_);
    V result = halves_ % 2 == 1 ? square_root(bases) : splat<V>(1);
    for (int factors = halves_ / 2; factors > 0; --factors) result *= bases;
    return exponent_ < 0 ? 1 / result : result;
  }

  [[nodiscard]] bool is_usual() const { return halves_ == 6 || (halves_ >= 2 && halves_ <= 4); }

  // Makes no call, which would cost a loop its registers.
  template <class V>
  [[nodiscard]] PYOPS_INLINE V usual_of_magnitude(V values) const {
    if (halves_ == 4) return values * values;
    const V magnitudes = flipped(values, signs_of(values));
    if (halves_ == 2) return magnitudes;
    return (halves_ == 3 ? square_root(magnitudes) : values * values) * magnitudes;
  }

  // For an exponent above -1.
  template <class V>
  [[nodiscard]] PYOPS_INLINE V of_magnitude(V values) const {
    if (is_usual()) return usual_of_magnitude(values);
    if (halves_ == 0) return splat<V>(1);
    const V magnitudes = flipped(values, signs_of(values));
    return exponent_ == 0.5 ? square_root(magnitudes) : outlined(*this, magnitudes);
  }

 private:
  static constexpr int kMostHalves = 16;

  [[nodiscard]] PYOPS_INLINE Vector<float> in_thirds(Vector<float> bases) const {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const auto root = inverse_cube_root(bases);
    const auto is_usual = bases != 0 && bases != kInfinity;
    if (thirds_ > 0) return is_usual ? (thirds_ == 1 ? bases * root * root : bases * root) : bases;
    const auto of_limit = bases == 0 ? splat<Vector<float>>(kInfinity) : Vector<float>{};
    return is_usual ? (thirds_ == -1 ? root : root * root) : of_limit;
  }

  template <class V>
  [[gnu::noinline]] static V outlined(Power power, V bases) {
    return power(bases);
  }

  double exponent_;
  int halves_ = -1;
  int thirds_ = 0;
};

}  // namespace pyops::cpu::PYOPS_LEVEL
