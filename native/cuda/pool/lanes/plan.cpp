#include "cuda/pool/lanes/plan.h"

#include <algorithm>

namespace pyops::cuda {
namespace {

IndexForm index_form(const LaneShapes& shapes, int bytes) {
  IndexForm form{};
  form.bytes = bytes;
  form.is_reversed = shapes.order == IndexOrder::kColumnMajor;
  uint32_t cells = 1;
  uint32_t passed = 0;
  int codes = 1;
  for (int digit = kSpatialAxes - 1; digit >= 0; --digit) {
    const int a = axis_at(shapes.order, digit);
    const SmallAxis& axis = shapes.rules[a].axis;
    form.per_cell[a] = cells;
    form.per_tap[a] = codes;
    form.step[digit] = cells * axis.dilation - passed;
    if (digit < kSpatialAxes - 1) form.codes_after[digit] = CodeDivisor(codes);
    passed = cells * axis.dilation * axis.kernel;
    cells *= axis.input;
    codes *= axis.kernel;
  }
  return form;
}

bool has_small_numbers(const PoolProblem& problem) {
  constexpr int64_t kLongestAxis = 1'000'000'000;  // two of which add up within an int
  const auto overflows = [](const Axis& axis) {
    if (greater(axis.input, axis.output) > kLongestAxis) return true;
    return axis.adaptive ? (axis.input + 1) * (axis.output + 1) > INT32_MAX
                         : axis.stride * axis.dilation > kMostLaneTaps;
  };
  return greater(problem.outer, problem.inner) <= kLongestAxis &&
         std::ranges::none_of(problem.axis, overflows) && problem.tap_count() <= kMostLaneTaps &&
         (problem.index_bytes == 0 || problem.input_plane() <= INT32_MAX);
}

}  // namespace

LanePlan::LanePlan(const PoolProblem& problem, const LaneShapes& shapes, double cycles)
    : cycles(cycles),
      source_stride(dense_strides(shapes.source)),
      target_stride(dense_strides(shapes.target)),
      vector_lanes(shapes.has_vectors() ? shapes.form.lanes : 0),
      bytes(shapes.bytes),
      is_plain(std::ranges::all_of(shapes.rules, &AxisRule::is_plain)),
      count_include_pad(problem.count_include_pad),
      uniform_terms(std::ranges::all_of(shapes.rules, &AxisRule::is_uniform)
                        ? static_cast<int>(problem.tap_count())
                        : 0),
      rules(shapes.rules),
      index(index_form(shapes, problem.index_bytes)) {}

bool LanePlan::can_adjoin(const void* source, const void* target, const void* indices) const {
  const auto is_aligned = [&](const void* address, int lane_bytes) {
    return address == nullptr ||
           reinterpret_cast<uintptr_t>(address) % lesser(vector_lanes * lane_bytes, kChunkBytes) ==
               0;
  };
  return vector_lanes > 0 && is_aligned(source, bytes) && is_aligned(target, bytes) &&
         is_aligned(indices, index.bytes);
}

std::optional<LanePitch> LanePlan::pitch_of(const LaneShapes& shapes, int results) const {
  const int b = shapes.lane_axis;
  const int64_t step = shapes.items_between(b, results);
  const int64_t source = step * source_stride[b] * shapes.bytes;
  const int64_t target = results * target_stride[b];
  if (greater(source, target * greater(shapes.bytes, index.bytes)) > UINT32_MAX)
    return std::nullopt;
  return LanePitch{static_cast<uint32_t>(source), static_cast<uint32_t>(target),
                   index_pitch_of(b, step)};
}

std::optional<SmallProblem> narrowed_for_lanes(const PoolProblem& problem) {
  std::optional<SmallProblem> small = narrowed(problem);
  if (!small || !has_small_numbers(problem)) return std::nullopt;
  for (int a = 0; a < kSpatialAxes; ++a) small->axis[a].adaptive = problem.axis[a].adaptive;
  return small;
}

}  // namespace pyops::cuda
