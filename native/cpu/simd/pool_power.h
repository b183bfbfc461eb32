// Powers of vectors, to a few units in the last place.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/simd/lanes.h"

namespace pyops::cpu::PYOPS_LEVEL {

using Doubles = Vector<double>;

// Floats take only what p = 1 and p = 2 ask for.
template <class T>
bool sums_powers_in_float(double p) {
  return std::is_same_v<Wide<T>, float> && (p == 1 || p == 2);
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
  [[maybe_unused]] constexpr bool kIsDouble = std::is_same_v<V, Doubles>;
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

// The sum of `kCoefficient(n) * x^n`, in two chains that run side by side.
template <int kTerms, auto kCoefficient>
PYOPS_INLINE Doubles polynomial(Doubles x) {
  static constexpr auto kCoefficients = []<int... kN>(std::integer_sequence<int, kN...>) {
    return std::array{kCoefficient(kN)...};
  }(std::make_integer_sequence<int, kTerms>{});
  auto even = splat<Doubles>(kCoefficients[kTerms - 2]);
  auto odd = splat<Doubles>(kCoefficients[kTerms - 1]);
#pragma GCC unroll 8
  for (int n = kTerms - 4; n >= 0; n -= 2) {
    even = even * (x * x) + kCoefficients[n];
    odd = odd * (x * x) + kCoefficients[n + 1];
  }
  return even + odd * x;
}

// Kept in two parts, so that a large whole costs the fraction no digits.
struct Logarithm {
  Doubles whole;
  Doubles fraction;
};

// Of finite, positive numbers.
PYOPS_INLINE Logarithm binary_logarithm(Doubles values) {
  const auto is_subnormal = values < std::numeric_limits<double>::min();
  // values = 2^exponent * fraction, with the fraction between the roots of 1/2 and 2.
  const auto one = bit_cast<uint64_t>(1.0);
  const auto bits = as_lanes<uint64_t>(is_subnormal ? values * 0x1p64 : values);
  const auto biased = (bits + (one - bit_cast<uint64_t>(std::numbers::sqrt2 / 2))) >> 52;
  const Doubles exponent = as_lanes<double>(biased | bit_cast<uint64_t>(0x1p52)) - (0x1p52 + 1023);
  const Doubles fraction = as_lanes<double>(bits + one - (biased << 52));
  // ln(fraction) = 2 atanh(ratio)
  const Doubles ratio = (fraction - 1) / (fraction + 1);
  constexpr auto kCoefficient = [](int n) { return 2 * std::numbers::log2e / (2 * n + 1); };
  return {is_subnormal ? exponent - 64 : exponent,
          ratio * polynomial<10, kCoefficient>(ratio * ratio)};
}

// Of `large + small`.
PYOPS_INLINE Doubles binary_exponential(Doubles large, Doubles small) {
  constexpr double kRounder = 0x1.8p52;
  const Doubles sum = large + small;
  const Doubles bounded = lane_max(lane_min(sum, splat<Doubles>(2000)), splat<Doubles>(-2000));
  const Doubles whole = (bounded + kRounder) - kRounder;
  const Doubles rest = sum == bounded ? (large - whole) + small : Doubles{};
  constexpr auto kCoefficient = [](int n) {
    double term = 1;
    for (; n > 0; --n) term *= std::numbers::ln2 / n;
    return term;
  };
  // In two factors, which overflow and underflow as the whole should.
  const Doubles half = whole * 0.5 + kRounder;
  const auto two_to = [](Doubles rounded) {
    return as_lanes<double>((as_lanes<uint64_t>(rounded) + 1023) << 52);
  };
  return polynomial<14, kCoefficient>(rest) * two_to(half) *
         two_to(whole - (half - kRounder) + kRounder);
}

[[gnu::noinline]] inline Doubles any_power(Doubles bases, double exponent) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  // Short enough for its product with the logarithm's whole to be exact.
  const auto leading = bit_cast<double>(bit_cast<uint64_t>(exponent) >> 12 << 12);
  const auto [whole, fraction] = binary_logarithm(bases);
  const Doubles usual =
      binary_exponential(whole * leading, whole * (exponent - leading) + fraction * exponent);
  const auto of_zero = splat<Doubles>(exponent > 0 ? 0 : kInfinity);
  const Doubles of_not_finite = exponent > 0 ? bases : 1 / bases;
  return bases == 0 ? of_zero : (bases < kInfinity ? usual : of_not_finite);
}

// Small multiples of a half take a root and products, and other exponents a logarithm.
class Power {
 public:
  explicit Power(double exponent) : exponent_(exponent) {
    const double halves = 2 * std::abs(exponent);
    if (halves <= kMostHalves && halves == static_cast<int>(halves)) {
      halves_ = static_cast<int>(halves);
    }
  }

  // For a vector, beyond a square.
  [[nodiscard]] double cycles() const { return halves_ < 0 ? 50 : halves_ % 2 * 10 + 1; }

  // The bases are not negative.
  template <class V>
  PYOPS_INLINE V operator()(V bases) const {
    if (exponent_ == 1) return bases;
    if (exponent_ == 0.5) return square_root(bases);
    if constexpr (std::is_same_v<V, Doubles>) {
      if (halves_ < 0) return any_power(bases, exponent_);
    }
    V result = halves_ % 2 == 1 ? square_root(bases) : splat<V>(1);
    for (int factors = halves_ / 2; factors > 0; --factors) result *= bases;
    return exponent_ < 0 ? 1 / result : result;
  }

  template <class V>
  [[nodiscard]] PYOPS_INLINE V of_magnitude(V values) const {
    if (exponent_ == 2) return values * values;
    const V magnitudes = flipped(values, signs_of(values));
    if constexpr (!std::is_same_v<V, Doubles>) return exponent_ == 1 ? magnitudes : splat<V>(1);
    return exponent_ == 1 ? magnitudes : outlined(*this, magnitudes);
  }

 private:
  static constexpr int kMostHalves = 16;

  // Gathering has a copy of its terms for each tap.
  template <class V>
  [[gnu::noinline]] static V outlined(Power power, V bases) {
    return power(bases);
  }

  double exponent_;
  int halves_ = -1;
};

}  // namespace pyops::cpu::PYOPS_LEVEL
