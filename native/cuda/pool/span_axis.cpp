#include "cuda/pool/span_axis.h"

namespace pyops::cuda {
namespace {

// Leaves room for a tile past the last coordinate.
constexpr int64_t kLongestAxis = (int64_t{1} << 31) - (1 << 20);

bool is_one_whole_window(const Axis& axis) {
  return axis.output == 1 && axis.pad_before == 0 && axis.kernel == axis.input &&
         axis.extent() == axis.input;
}

bool can_absorb_next(const Axis& axis) { return !axis.adaptive && axis.extent() == axis.kernel; }

// The farthest coordinate that the axis's arithmetic meets, padding included.
int64_t reach_of(const Axis& axis) {
  if (axis.adaptive) return greater(axis.input, axis.output);
  return axis.pad_before + greater(axis.input + axis.pad_after, axis.stop(axis.output - 1)) +
         (axis.extent() > axis.kernel ? axis.dilation : 0);
}

// Makes rows of a last axis that is too long, if one window covers it and it has a small factor.
// That keeps every index.
PoolProblem with_short_rows(PoolProblem problem) {
  constexpr int64_t kMostRows = 1 << 12;
  auto& [depth, height, width] = problem.axis;
  const int64_t cells = width.input;
  if (cells <= kLongestAxis || !is_one_whole_window(width) || !is_one_whole_window(depth) ||
      depth.input > 1)
    return problem;
  for (int64_t rows = ceil_div(cells, kLongestAxis); rows <= kMostRows; ++rows) {
    if (cells % rows != 0) continue;
    depth = height;
    height = {.input = rows, .kernel = rows};
    width = {.input = cells / rows, .kernel = cells / rows};
    break;
  }
  return problem;
}

}  // namespace

Staircase::FixedPoint::FixedPoint(int64_t numerator, int64_t divisor)
    : whole(
          static_cast<int>(numerator >= 0 ? numerator / divisor : -ceil_div(-numerator, divisor))) {
  const __int128 rest = numerator - whole * divisor;
  if (rest == 0) return;
  const auto bits = static_cast<uint64_t>(ceil_div<__int128>(rest << 64, divisor));
  fraction = {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)};
}

Staircase::Staircase(int64_t slope, int64_t offset, int64_t divisor)
    : slope_(slope, divisor), offset_(offset, divisor) {}

SpanAxis::SpanAxis(const Axis& axis, bool count_include_pad, int unit)
    : input(static_cast<int>(axis.input * unit)),
      output(static_cast<int>(axis.output)),
      kernel(static_cast<int>(axis.kernel * unit)),
      extent(static_cast<int>(axis.extent() * unit)),
      dilation(axis.kernel > 1 ? axis.dilation : 1),
      counted_{0, input} {
  if (count_include_pad) {
    counted_ = {static_cast<int>(-axis.pad_before * unit),
                static_cast<int>(input + axis.pad_after * unit)};
  }
  if (axis.adaptive) {
    period_.cells = input;
    period_.windows = output;
    start_ = {input, 0, output};
    stop_ = {input, int64_t{input} + output - 1, output};
    first_window_ = {output, 0, input};
    end_window_ = {output, int64_t{output} + input - 1, input};
    return;
  }
  // A lone window's stride may be anything.
  const int64_t stride = axis.output > 1 ? axis.stride * unit : reach_of(axis) * unit;
  const int64_t before = axis.pad_before * unit;
  period_.cells = static_cast<int>(stride);
  start_ = {stride, -before, 1};
  stop_ = {stride, extent - before, 1};
  first_window_ = {1, before - extent + stride, stride};
  end_window_ = {1, before + stride, stride};
}

int SpanAxis::span_of(int windows) const {
  const auto steps = ceil_div<int64_t>(int64_t{windows - 1} * period_.cells, period_.windows);
  return static_cast<int>(lesser<int64_t>(steps + extent, input));
}

int SpanAxis::most_windows_anywhere_over(int cells) const {
  const int64_t most = period_.windows > 1
                           ? ceil_div<int64_t>(int64_t{cells} * output + input - 1, input)
                           : ceil_div<int64_t>(int64_t{cells} - 1 + extent, period_.cells);
  return static_cast<int>(lesser<int64_t>(most, output));
}

int SpanAxis::most_windows_over(int cells) const {
  if (period_.windows > 1 || cells % period_.cells != 0) return most_windows_anywhere_over(cells);
  return lesser(end_window_(cells - 1) - first_window_(0), output);
}

int64_t SpanProblem::most_windows_over_a_cell() const {
  constexpr int64_t kMany = 1 << 20;
  int64_t most = 1;
  for (const SpanAxis& each : axis) most *= lesser<int64_t>(each.most_windows_over(1), kMany);
  return most;
}

std::optional<SpanProblem> SpanProblem::of(const PoolProblem& given) {
  const PoolProblem problem = with_short_rows(given);
  if (greater(problem.outer, problem.inner) > kLongestAxis) return std::nullopt;
  for (const Axis& axis : problem.axis) {
    if (reach_of(axis) > kLongestAxis) return std::nullopt;
  }
  int last = kSpatialAxes - 1;
  int64_t unit = 1;
  while (last > 0 && is_one_whole_window(problem.axis[last]) &&
         can_absorb_next(problem.axis[last - 1]) &&
         reach_of(problem.axis[last - 1]) <= kLongestAxis / (unit * problem.axis[last].input)) {
    unit *= problem.axis[last--].input;
  }
  SpanProblem spans{static_cast<int>(problem.outer), {}, static_cast<int>(problem.inner)};
  for (int a = kSpatialAxes - 1; a >= 0; --a, --last, unit = 1) {
    spans.axis[a] = {last >= 0 ? problem.axis[last] : Axis{}, problem.count_include_pad,
                     static_cast<int>(unit)};
  }
  return spans;
}

}  // namespace pyops::cuda
