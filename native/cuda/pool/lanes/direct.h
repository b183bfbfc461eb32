// Where windows overlap little, a thread takes one whole window in each lane (see plan.h),
// straight from the array.
#pragma once

#include "cuda/pool/lanes/plan.h"

namespace pyops::cuda {

// The threads along the lanes' axis come in four stretches: those before the windows that lanes
// share out, those whose lanes are far apart, one for the windows left over, whose lanes are
// neighbours, and those after.
struct DirectWalkPlan : LanePlan {
  std::array<FastDivisor, kBoxAxes> threads_along;
  uint32_t thread_count;
  int lane_axis;
  std::array<int, 3> stretch_ends;
  std::array<int, 2> skipped;  // windows, just before each of the last two stretches
  uint32_t far_steps;
  LanePitch step;
  // The strides, in 32 bits.
  std::array<uint32_t, kInnerAxis> source_pitch;
  std::array<uint32_t, kInnerAxis> target_pitch;
  // For each digit of a code: in bytes, and in codes.
  std::array<uint32_t, kSpatialAxes> tap_pitch;
  std::array<int, kSpatialAxes> tap_codes;
  std::array<Spans, kSpatialAxes> taps;  // of plain rules
};

// Nothing if the windows are too large, or 32 bits are too few.
std::optional<DirectWalkPlan> plan_direct(const PoolProblem& problem, const LaneJob& job,
                                          const DeviceLimits& limits);

}  // namespace pyops::cuda
