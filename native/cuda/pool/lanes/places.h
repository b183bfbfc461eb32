// Numbers the places of a box, so that threads can take them in turn.
#pragma once

#include "cuda/box.h"

namespace pyops::cuda {

inline constexpr int kMostPlaces = 1 << 14;

// Divides in one instruction. Exact while dividend times divisor is within 2^28.
struct PlaceDivisor {
  PlaceDivisor() = default;
  explicit PlaceDivisor(int64_t divisor)
      : multiplier(static_cast<uint32_t>(ceil_div(int64_t{1} << 32, divisor * kChunkBytes))) {}

  uint32_t multiplier = 0;
};

// In row-major order.
struct Places {
  Places() = default;

  // `pitch` gives each an offset.
  Places(const Extent& shape, const Extent& pitch)
      : count(static_cast<int>(volume(shape))), shape(shape) {
    const Strides strides = dense_strides(shape);
    uint32_t passed = gaps[kInnerAxis] = pitch[kInnerAxis];
    for (int b = kInnerAxis - 1; b >= 0; --b) {
      volume_after[b] = PlaceDivisor(strides[b]);
      passed *= shape[b + 1];
      // An axis of one place may take any pitch, so it takes the one that leaves no gap.
      if (shape[b] == 1) continue;
      gaps[b] = pitch[b] - passed;
      passed = pitch[b];
    }
    has_inner_gaps = gaps[2] != 0 || gaps[3] != 0;
  }

  int count = 0;
  Extent shape{};
  std::array<PlaceDivisor, kInnerAxis> volume_after{};
  // An offset is the sum, over the axes, of the gap times all steps made on that axis so far.
  std::array<uint32_t, kBoxAxes> gaps{};
  bool has_inner_gaps = false;  // on the last two spatial axes
};

}  // namespace pyops::cuda
