#include "common/copy_problem.h"

#include <algorithm>

namespace pyops {
namespace {

bool continues(const CopyAxis& outer, const CopyAxis& inner) {
  return outer.bound == inner.bound && outer.weight == inner.weight * inner.size &&
         outer.source_stride == inner.source_stride * inner.size &&
         outer.destination_stride == inner.destination_stride * inner.size;
}

bool can_pair_elements(const CopyProblem& problem) {
  const CopyAxis& first = problem.axes[0];
  const int bytes = problem.element_bytes;
  if (problem.rank == 0 || first.bound != kUnbounded || first.size % 2 != 0 ||
      first.source_stride != bytes || first.destination_stride != bytes) {
    return false;
  }
  int64_t bits = problem.source_offset | problem.destination_offset;
  for (int a = 1; a < problem.rank; ++a) {
    bits |= problem.axes[a].source_stride | problem.axes[a].destination_stride;
  }
  return (bits & bytes) == 0;
}

}  // namespace

void CopyProblem::move_origin(int a, int64_t steps) {
  const CopyAxis& axis = axes[a];
  source_offset += steps * axis.source_stride;
  destination_offset += steps * axis.destination_stride;
  if (axis.bound == kUnbounded) return;
  bounds[axis.bound].begin -= steps * axis.weight;
  bounds[axis.bound].end -= steps * axis.weight;
}

void CopyProblem::flip(int a) {
  CopyAxis& axis = axes[a];
  move_origin(a, axis.size - 1);
  axis = {axis.size, -axis.source_stride, -axis.destination_stride, axis.bound, -axis.weight};
}

bool CopyProblem::has_bounds() const {
  return std::any_of(axes, axes + rank,
                     [](const CopyAxis& axis) { return axis.bound != kUnbounded; }) ||
         std::ranges::any_of(bounds, [](const Range<int64_t>& bound) { return !bound.holds(0); });
}

CopyProblem simplified(CopyProblem problem, bool aligned) {
  if (!aligned) {
    problem.add({problem.element_bytes, 1, 1});
    problem.element_bytes = 1;
  }
  std::vector<CopyAxis> sorted;
  for (int a = 0; a < problem.rank; ++a) {
    const CopyAxis& axis = problem.axes[a];
    if (axis.size == 1) continue;
    if (axis.destination_stride < 0) problem.flip(a);
    const auto slower = [&](const CopyAxis& other) {
      return other.destination_stride > axis.destination_stride;
    };
    sorted.insert(std::ranges::find_if(sorted, slower), axis);
  }
  problem.rank = 0;
  for (const CopyAxis& axis : sorted) {
    if (problem.rank > 0 && continues(axis, problem.axes[problem.rank - 1])) {
      problem.axes[problem.rank - 1].size *= axis.size;
    } else {
      problem.add(axis);
    }
  }
  return problem;
}

CopyProblem widened(CopyProblem problem) {
  while (problem.element_bytes < CopyProblem::kWidestElement && can_pair_elements(problem)) {
    problem.element_bytes *= 2;
    problem.axes[0] = {problem.axes[0].size / 2, problem.element_bytes, problem.element_bytes};
  }
  return simplified(problem, /*aligned=*/true);
}

void add_copy_kernels(KernelList& list, const char* variant, const PrepareCopy& prepare) {
  for (const char* name :
       {kStridedCopy, "batch_to_space", "space_to_batch", "depth_to_space", "space_to_depth"}) {
    list.add<CopyProblem>(name, variant, prepare);
  }
}

}  // namespace pyops
