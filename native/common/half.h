// Portable float16 and bfloat16 storage types, for code that isn't tuned to an instruction set.
#pragma once

#include "common/portable.h"

namespace pyops {

struct Float16 {
  uint16_t bits;

  Float16() = default;

  // Rounds to nearest, ties to even.
  PYOPS_HD explicit Float16(float value) {
    const auto word = bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t rounded = 0;
    if (magnitude >= 0x47800000U) {  // 65536 and up
      rounded = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {
      // Subnormal: adding 0.5 makes the hardware round at 2^-24.
      rounded = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      rounded = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    }
    bits = static_cast<uint16_t>((word >> 16 & 0x8000U) | rounded);
  }

  PYOPS_HD explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t word = (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
    if (magnitude < 0x400U) word = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return bit_cast<float>(word | (bits & 0x8000U) << 16);
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  // Rounds to nearest, ties to even.
  PYOPS_HD explicit BFloat16(float value) {
    const auto word = bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(is_nan ? 0x7fc0U : (word + 0x7fffU + (word >> 16 & 1U)) >> 16);
  }

  PYOPS_HD explicit operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace pyops
