// The keyed permutation behind every draw.
//
// FROZEN: a seed gives the same draw in every release, so no constant or step here may change.
#pragma once

#include "common/portable.h"

namespace pyops {

struct PhiloxBlock {
  uint32_t words[4];
};

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
PYOPS_HD constexpr PhiloxBlock philox(PhiloxBlock counter, uint64_t key) {
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xd2511f53U} * counter.words[0];
    const uint64_t second = uint64_t{0xcd9e8d57U} * counter.words[2];
    counter = {{static_cast<uint32_t>(second >> 32) ^ counter.words[1] ^ key_low,
                static_cast<uint32_t>(second),
                static_cast<uint32_t>(first >> 32) ^ counter.words[3] ^ key_high,
                static_cast<uint32_t>(first)}};
    key_low += 0x9e3779b9U;
    key_high += 0xbb67ae85U;
  }
  return counter;
}

PYOPS_HD constexpr PhiloxBlock shuffle_key(uint64_t seed, int64_t entry) {
  return philox({{static_cast<uint32_t>(entry), static_cast<uint32_t>(entry >> 32), 0, 0}}, seed);
}

// A permutation of [0, size), for sizes from 1 to 2^60.
//
// It is a Feistel network on two digits, whose radices multiply to just over `size`; a result that
// is too large goes through again. The rounds add rather than XOR, and the low radix is even,
// so that odd permutations are as likely as even ones.
class Shuffle {
 public:
  PYOPS_HD Shuffle(const PhiloxBlock& key, int64_t size) : key_(key), size_(size) {
    const int bits = bit_width(size - 1);
    low_bits_ = (bits + 1) / 2;
    high_radix_ = static_cast<uint32_t>((size - 1) >> low_bits_) + 1;
    // Each round shrinks the bias by about the smaller radix, so short digits need many.
    rounds_ = 4 + 48 / greater(low_bits_ - 1, 1);
  }

  [[nodiscard]] PYOPS_HD int64_t operator()(int64_t position) const {
    int64_t one[1] = {position};
    apply(one);
    return one[0];
  }

  // Several at once, which a CPU vectorises. The first `used` must be below the size.
  template <int kCount>
  PYOPS_HD void apply(int64_t (&positions)[kCount], int used = kCount) const {
    encrypt(positions);
    for (int i = 0; i < used; ++i) {
      int64_t one[1] = {positions[i]};
      while (one[0] >= size_) encrypt(one);
      positions[i] = one[0];
    }
  }

 private:
  PYOPS_HD static int bit_width(int64_t value) {
#ifdef __CUDA_ARCH__
    return 64 - __clzll(value);
#else
    return value == 0 ? 0 : 64 - __builtin_clzll(value);
#endif
  }

  // A hash of the digit, in [0, radix).
  PYOPS_HD static uint32_t mix(uint32_t digit, uint32_t first_key, uint32_t second_key,
                               uint32_t radix) {
    uint32_t hash = (digit ^ first_key) * 0x85ebca6bU;
    hash = (hash ^ hash >> 16 ^ second_key) * 0xc2b2ae35U;
    hash = (hash ^ hash >> 15) * 0x9e3779b1U;
    return static_cast<uint32_t>(uint64_t{hash} * radix >> 32);
  }

  template <int kCount>
  PYOPS_HD void encrypt(int64_t (&positions)[kCount]) const {
    const uint32_t low_radix = 1U << low_bits_;
    uint32_t low[kCount];
    uint32_t high[kCount];
    for (int i = 0; i < kCount; ++i) {
      low[i] = static_cast<uint32_t>(positions[i]) & (low_radix - 1);
      high[i] = static_cast<uint32_t>(positions[i] >> low_bits_);
    }
    PhiloxBlock key = key_;
    for (int round = 0; round < rounds_; ++round) {
      for (int i = 0; i < kCount; ++i) {
        low[i] = (low[i] + mix(high[i], key.words[0], key.words[1], low_radix)) & (low_radix - 1);
        const uint32_t sum = high[i] + mix(low[i], key.words[2], key.words[3], high_radix_);
        high[i] = lesser(sum, sum - high_radix_);
      }
      // The golden ratio and the square roots of 3, 5 and 7.
      key = {{key.words[0] + 0x9e3779b9U, key.words[1] + 0xbb67ae85U, key.words[2] + 0x3c6ef373U,
              key.words[3] + 0xa54ff53bU}};
    }
    for (int i = 0; i < kCount; ++i) positions[i] = int64_t{high[i]} << low_bits_ | low[i];
  }

  PhiloxBlock key_;
  int64_t size_;
  int low_bits_;
  uint32_t high_radix_;
  int rounds_;
};

}  // namespace pyops
