// Pooling as a chain of passes, each of which reads what the one before left in the workspace.
#pragma once

#include <vector>

#include "common/kernel.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

// A dense [outer, axis, inner] array, and stride-1 windows along its middle.
struct Lines {
  int64_t outer;
  SmallAxis axis;
  int64_t inner;

  [[nodiscard]] int64_t result_count() const { return outer * axis.output * inner; }
  [[nodiscard]] bool changes() const { return axis.kernel > 1 || axis.input > axis.output; }
};

using QueuePass = std::function<void(void* stream, const void* source, void* destination)>;

struct Stage {
  QueuePass queue;  // null if the pass can't be done
  int64_t result_bytes;
};

// ORs 32-bit words along the lines.
Stage plan_union_of_bits(const PoolProblem& problem, const Lines& lines,
                         const DeviceLimits& limits);

// The maximum or minimum of a bool mask, on one bit per element. Empty unless its rows are long.
std::vector<Stage> plan_mask_stages(const PoolProblem& problem, const SmallProblem& small,
                                    const DeviceLimits& limits);

}  // namespace pyops::cuda
