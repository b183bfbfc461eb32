// Division by a value that is fixed when a plan is made: a multiplication and a shift.
#pragma once

#include "common/portable.h"

namespace pyops::cuda {

// Exact for dividends below 2^31 and divisors from 1 to 2^31.
class FastDivisor {
 public:
  FastDivisor() = default;

  explicit FastDivisor(int64_t divisor) : negated_(static_cast<uint32_t>(-divisor)) {
    while ((int64_t{1} << shift_) < divisor) ++shift_;
    multiplier_ = static_cast<uint32_t>(ceil_div(int64_t{1} << (31 + shift_), divisor));
  }

  [[nodiscard]] PYOPS_HD uint32_t divisor() const { return -negated_; }

  [[nodiscard]] PYOPS_HD uint32_t divide(uint32_t dividend) const {
    return static_cast<uint32_t>(uint64_t{dividend << 1} * multiplier_ >> 32) >> shift_;
  }

  friend PYOPS_HD int operator/(int dividend, const FastDivisor& divisor) {
    return static_cast<int>(divisor.divide(dividend));
  }

  // Gives the remainder and leaves the quotient in `number`: one digit of a mixed radix.
  PYOPS_HD uint32_t take_digit(uint32_t& number) const {
    const uint32_t quotient = divide(number);
    const uint32_t remainder = number + quotient * negated_;
    number = quotient;
    return remainder;
  }

 private:
  uint32_t negated_ = -1U;  // so that a remainder is one multiply-add
  uint32_t multiplier_ = 1U << 31;
  uint32_t shift_ = 0;
};

}  // namespace pyops::cuda
