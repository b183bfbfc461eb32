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
    if (digit < kSpatialAxes - 1) form.codes_after[digit] = PlaceDivisor(codes);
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
                         : axis.stride * axis.dilation > kMostPlaces;
  };
  return greater(problem.outer, problem.inner) <= kLongestAxis &&
         std::ranges::none_of(problem.axis, overflows) && problem.tap_count() <= kMostPlaces &&
         (problem.index_bytes == 0 || problem.input_plane() <= INT32_MAX);
}

}  // namespace

LanePlan::LanePlan(const PoolProblem& problem, const LaneShapes& shapes)
    : source_stride(dense_strides(shapes.source)),
      target_stride(dense_strides(shapes.target)),
      is_plain(std::ranges::all_of(shapes.rules, &AxisRule::is_plain)),
      count_include_pad(problem.count_include_pad),
      uniform_terms(std::ranges::all_of(shapes.rules, &AxisRule::is_uniform)
                        ? static_cast<int>(problem.tap_count())
                        : 0),
      rules(shapes.rules),
      index(index_form(shapes, problem.index_bytes)) {}

std::optional<LanePitch> LanePlan::pitch_of(const LaneShapes& shapes, int results) const {
  const int b = shapes.lane_axis;
  const int64_t step =
      shapes.spreads ? results / shapes.stride_at(b) : int64_t{results} * shapes.stride_at(b);
  const int64_t source = step * source_stride[b] * shapes.bytes;
  const int64_t target = results * target_stride[b];
  if (greater(source, target * greater(shapes.bytes, index.bytes)) > UINT32_MAX)
    return std::nullopt;
  return LanePitch{static_cast<uint32_t>(source), static_cast<uint32_t>(target),
                   is_spatial(b) ? static_cast<uint32_t>(step) * index.per_cell[b - 1] : 0};
}

std::optional<SmallProblem> narrowed_for_lanes(const PoolProblem& problem) {
  const std::optional<SmallProblem> small = narrowed(problem);
  return small && has_small_numbers(problem) ? small : std::nullopt;
}

}  // namespace pyops::cuda
