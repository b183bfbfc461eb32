// Turning values into the unsigned keys of a KeyOrder, and back.
#pragma once

#include "cpu/pool/reducer.h"
#include "cpu/simd/lanes.h"

namespace pyops::cpu::PYOPS_LEVEL {

template <class Bits, int kCount>
class KeyCoder {
 public:
  using Lanes = Vector<Bits, kCount>;

  explicit KeyCoder(const pool::KeyOrder& order)
      : flip_(all(order.flip)),
        negative_flip_(all(order.negative_flip)),
        offset_(all(order.offset)),
        largest_(all(kMayBeFloat ? order.first_nan : order.largest_byte)),
        negative_zero_(all(order.negative_zero)),
        positive_zero_(all(order.positive_zero)) {}

  [[nodiscard]] Lanes encode(Lanes bits) const {
    if constexpr (!kMayBeFloat) return lane_min(bits, largest_) ^ flip_;
    return (flip_negatives(bits) ^ flip_) - offset_;
  }

  [[nodiscard]] Lanes decode(Lanes keys) const {
    if constexpr (!kMayBeFloat) return keys ^ flip_;
    return flip_negatives((keys + offset_) ^ flip_);
  }

  [[nodiscard]] Lanes merge_ties(Lanes keys) const {
    if constexpr (!kMayBeFloat) return keys;
    return keys == negative_zero_ ? positive_zero_ : lane_min(keys, largest_);
  }

 private:
  static constexpr bool kMayBeFloat = sizeof(Bits) > 1;

  static Lanes all(uint64_t value) { return splat<Lanes>(static_cast<Bits>(value)); }

  [[nodiscard]] Lanes flip_negatives(Lanes bits) const {
    const auto negative = as_lanes<std::make_signed_t<Bits>>(bits) >> (8 * sizeof(Bits) - 1);
    return bits ^ (bit_cast<Lanes>(negative) & negative_flip_);
  }

  Lanes flip_, negative_flip_, offset_, largest_, negative_zero_, positive_zero_;
};

}  // namespace pyops::cpu::PYOPS_LEVEL
