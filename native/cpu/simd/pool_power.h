// Powers of vectors of doubles, to about 1e-13: enough for a float32 result.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/simd/lanes.h"

namespace pyops::cpu::PYOPS_LEVEL {

using Doubles = Vector<double>;

inline constexpr uint64_t kSignOfDouble = uint64_t{1} << 63;

PYOPS_INLINE Doubles magnitude(Doubles values) {
  return as_lanes<double>(as_lanes<uint64_t>(values) & ~kSignOfDouble);
}

PYOPS_INLINE Doubles square_root(Doubles values) {
#ifdef PYOPS_AVX512
  return _mm512_maskz_sqrt_pd(0xff, values);
#elif defined(__AVX2__)
  return _mm256_sqrt_pd(values);
#elif defined(__x86_64__)
  return _mm_sqrt_pd(values);
#else
  return Doubles{std::sqrt(values[0]), std::sqrt(values[1])};
#endif
}

// Of normal, positive numbers.
PYOPS_INLINE Doubles binary_logarithm(Doubles values) {
  // values = 2^exponent * fraction, with the fraction between the roots of 1/2 and 2.
  const auto one = bit_cast<uint64_t>(1.0);
  const auto bits = as_lanes<uint64_t>(values);
  const auto biased = (bits + (one - bit_cast<uint64_t>(std::numbers::sqrt2 / 2))) >> 52;
  const Doubles exponent = as_lanes<double>(biased | bit_cast<uint64_t>(0x1p52)) - (0x1p52 + 1023);
  const Doubles fraction = as_lanes<double>(bits + one - (biased << 52));
  // ln(fraction) = 2 atanh(ratio)
  const Doubles ratio = (fraction - 1) / (fraction + 1);
  Doubles series{};
#pragma GCC unroll 8
  for (int n = 15; n > 0; n -= 2) series = series * (ratio * ratio) + 1.0 / n;
  return exponent + series * ratio * (2 * std::numbers::log2e);
}

// Saturates far outside the range of a float32.
PYOPS_INLINE Doubles binary_exponential(Doubles values) {
  constexpr double kRounder = 0x1.8p52;
  values = lane_max(lane_min(values, splat<Doubles>(1000)), splat<Doubles>(-1000));
  const Doubles whole = values + kRounder;
  const Doubles rest = (values - (whole - kRounder)) * std::numbers::ln2;
  auto series = splat<Doubles>(1);
#pragma GCC unroll 11
  for (int n = 11; n > 0; --n) series = series * (rest * (1.0 / n)) + 1;
  return as_lanes<double>(as_lanes<uint64_t>(series) + (as_lanes<uint64_t>(whole) << 52));
}

[[gnu::noinline]] inline Doubles any_power(Doubles bases, double exponent) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Doubles usual = binary_exponential(binary_logarithm(bases) * exponent);
  const auto of_zero = splat<Doubles>(exponent > 0 ? 0 : kInfinity);
  const Doubles of_not_finite = exponent > 0 ? bases : 1 / bases;
  return bases == 0 ? of_zero : (bases < kInfinity ? usual : of_not_finite);
}

// The bases are not negative. The short cuts are all that p = 1 and p = 2 ask for.
PYOPS_INLINE Doubles power(Doubles bases, double exponent) {
  if (exponent == 2) return bases * bases;
  if (exponent == 1) return bases;
  if (exponent == 0.5) return square_root(bases);
  if (exponent == -0.5) return 1 / square_root(bases);
  if (exponent == 0) return splat<Doubles>(1);
  return any_power(bases, exponent);
}

}  // namespace pyops::cpu::PYOPS_LEVEL
