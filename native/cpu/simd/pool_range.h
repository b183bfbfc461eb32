// Notices values whose powers or products could leave the range of their sums.
#pragma once

#include <cmath>
#include <limits>

#include "cpu/simd/lanes.h"

namespace pyops::cpu::PYOPS_LEVEL {

// Zeros, infinities and NaNs are in range, since arithmetic gets them right.
template <class Float>
class RangeCheck {
 public:
  // Magnitudes from the inverse of `safe` up to it are in range.
  explicit RangeCheck(double safe)
      : is_needed_(safe < Limits::infinity()),
        least_(greater<Bits>(bit_cast<Bits>(static_cast<Float>(1 / safe)), 1)),
        too_large_(bit_cast<Bits>(static_cast<Float>(lesser<double>(safe, Limits::max()))) + 1) {}

  PYOPS_INLINE void note(Vector<Float> values) {
    if (!is_needed_) return;
    const Vector<Bits> magnitudes = as_lanes<Bits>(values) & (~Bits{0} >> 1);
    // What is below each bound wraps round to the top.
    above_zero_ = lane_min(above_zero_, magnitudes - 1);
    above_safe_ = lane_min(above_safe_, magnitudes - too_large_);
  }

  [[nodiscard]] bool has_failed() const {
    const Bits finite = bit_cast<Bits>(Limits::infinity()) - too_large_;
    return is_needed_ && nonzero_bytes(above_zero_ < least_ - 1 || above_safe_ < finite) != 0;
  }

 private:
  using Bits = Unsigned<sizeof(Float)>;
  using Limits = std::numeric_limits<Float>;

  bool is_needed_;
  Bits least_;
  Bits too_large_;
  Vector<Bits> above_zero_ = ~Vector<Bits>{};
  Vector<Bits> above_safe_ = ~Vector<Bits>{};
};

// Powers are kept within 2 to the plus or minus this, and their products with dy within the next.
template <class Sum>
inline constexpr double kPowerBits = sizeof(Sum) == sizeof(double) ? 900 : 100;
template <class Sum>
inline constexpr double kProductBits = sizeof(Sum) == sizeof(double) ? 1000 : 120;

// 2 to the `bits`, or infinity if no T is outside the range that this gives.
template <class T>
double safe_magnitude(double bits) {
  constexpr double kBitsOfT = std::is_same_v<T, double>    ? 1074
                              : std::is_same_v<T, Float16> ? 24
                                                           : 149;
  return bits >= kBitsOfT ? std::numeric_limits<double>::infinity() : std::exp2(bits);
}

}  // namespace pyops::cpu::PYOPS_LEVEL
