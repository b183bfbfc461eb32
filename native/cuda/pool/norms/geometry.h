// The problem with all five axes alike, and those that have passes, slowest first.
#pragma once

#include <algorithm>

#include "cuda/pool/norms/tiling.h"

namespace pyops::cuda {

struct NormGeometry {
  NormGeometry(const SmallProblem& given, int element_bytes, bool reads_slopes, NormJob job)
      : problem(given),
        bytes(element_bytes),
        sum_bytes(greater(bytes, 4)),
        window_bytes(reads_slopes ? sum_bytes : bytes),
        job(job) {
    for (int a = 0; a < kSpatialAxes; ++a) {
      SmallAxis& each = problem.axis[a];
      if (each.kernel == 1) each.dilation = 1;
      if (is_identity(each)) each.stride = 1;
      const bool may_skip = is_identity(each) && (passes > 0 || a + 1 < kSpatialAxes);
      if (may_skip && passes > 0) continue;
      if (may_skip && int64_t{problem.outer} * each.input <= INT32_MAX / 2) {
        problem.outer *= each.input;
        each = {};
      } else {
        pooled[passes++] = a + 1;
      }
    }
    axis.front() = {.input = problem.outer, .output = problem.outer};
    std::ranges::copy(problem.axis, axis.begin() + 1);
    axis.back() = {.input = problem.inner, .output = problem.inner};
  }

  SmallProblem problem;
  int bytes;
  int sum_bytes;
  int window_bytes;
  NormJob job;
  std::array<SmallAxis, kBoxAxes> axis;
  std::array<int, kSpatialAxes> pooled{};
  int passes = 0;
};

}  // namespace pyops::cuda
