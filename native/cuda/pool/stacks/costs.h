// What stacks cost, as fitted to an H100. The unit is about one thread's instruction, and times are
// those of one multiprocessor. Costs that overlap in part add as the sides of a right triangle.
#pragma once

#include "cuda/pool/stacks/stacking.h"

namespace pyops::cuda::stacks {

inline constexpr double kMicrosecond = 220e3;
inline constexpr double kStartOfStacks = 7.4 * kMicrosecond;

// What a tile's shape is fitted to.
double price_of_tile(const Stacking& stack, const Extent& tile, const Boxes& boxes);

double time_of_stacks(const Stacking& stack, const Extent& tile, int threads,
                      const DeviceLimits& limits);

}  // namespace pyops::cuda::stacks
