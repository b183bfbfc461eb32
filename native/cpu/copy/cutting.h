// Cuts a slab of a bounded copy into boxes that are all inside or all padding.
#pragma once

#include <vector>

#include "cpu/copy/box.h"

namespace pyops::cpu {

// The boxes of a slab run one after another, while it is in the second-level cache.
inline constexpr int64_t kSlabBytes = 32 << 10;

// The boxes of one slab. If there are `later` ones, the others write a buffer that those read.
struct SlabBoxes {
  std::vector<Box> first;
  std::vector<Box> later;
};

SlabBoxes cut_slab(const CopyProblem& slab, FindPanelKernel find_kernel);

// Only these indices of one axis.
CopyProblem narrowed(CopyProblem problem, int a, Range<int64_t> indices);

}  // namespace pyops::cpu
