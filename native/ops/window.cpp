#include "ops/window.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace pyops {
namespace {

bool is_empty(const Axis& axis, int64_t window) {
  if (axis.start(window) >= axis.input) return true;
  const Range<int64_t> taps = axis.taps(window);
  return taps.begin >= taps.end;
}

// The sum of (step * j + offset) / modulus over j in [0, count), modulo 2^128, by Euclid's descent.
__uint128_t sum_of_quotients(__uint128_t count, __uint128_t modulus, __uint128_t step,
                             __uint128_t offset) {
  if (count == 0) return 0;
  const __uint128_t whole = step / modulus * (count * (count - 1) / 2) + offset / modulus * count;
  const __uint128_t top = step % modulus * count + offset % modulus;
  return whole + sum_of_quotients(top / modulus, step % modulus, modulus, top % modulus);
}

// A window that holds no input element, or -1.
int64_t find_empty_window(const Axis& axis) {
  for (const int64_t end : {axis.output - 1, int64_t{0}}) {
    if (is_empty(axis, end)) return end;
  }
  if (axis.dilation <= axis.input) return -1;
  // Between the ends only dilation can step over the input: when a window's start, modulo the
  // dilation, is past it. There may be too many windows to try, so such ones are counted.
  const int64_t first_start = axis.dilation - axis.pad_before % axis.dilation;
  const auto any_empty_below = [&](int64_t end) {
    return sum_of_quotients(end, axis.dilation, axis.stride, first_start) !=
           sum_of_quotients(end, axis.dilation, axis.stride,
                            first_start + axis.dilation - axis.input);
  };
  if (!any_empty_below(axis.output)) return -1;
  Range<int64_t> suspects{0, axis.output};
  while (suspects.end - suspects.begin > 1) {
    const int64_t middle = std::midpoint(suspects.begin, suspects.end);
    (any_empty_below(middle) ? suspects.end : suspects.begin) = middle;
  }
  return suspects.begin;
}

Axis adaptive_axis(int64_t input, int64_t output) {
  const int64_t step = input / output;
  // With at most one cell left over, the windows are alike and evenly spaced.
  if (step > 0 && input % output <= 1) {
    return {.input = input, .output = output, .kernel = step + input % output, .stride = step};
  }
  // Windows start at every multiple of gcd / output within a cell.
  return {.input = input,
          .output = output,
          .kernel = ceil_div(input + output - std::gcd(input, output), output),
          .stride = ceil_div(input, output),
          .adaptive = true};
}

// Halving an odd length, rounding up, gives the padded windows that kernels know best.
void fix_halved_axes(std::span<Axis> axes) {
  const auto is_halved = [](const Axis& axis) { return axis.input == 2 * axis.output - 1; };
  if (std::ranges::any_of(axes, [&](const Axis& a) { return a.adaptive && !is_halved(a); })) return;
  for (Axis& axis : axes) {
    if (std::exchange(axis.adaptive, false)) axis.pad_before = axis.pad_after = 1;
  }
}

}  // namespace

AdaptiveWindow::AdaptiveWindow(Attributes& attributes)
    : output_size_(attributes.required_per_axis("output_size", 1)),
      channels_last_(attributes.flag("channels_last")) {
  check_axis_count("output_size", output_size_);
}

Geometry AdaptiveWindow::over(std::span<const int64_t> shape) const {
  Geometry geometry{find_spatial_axes("output_size", output_size_, channels_last_, shape), {}};
  for (int a = 0; a < geometry.spatial.count; ++a) {
    const int64_t input = shape[geometry.spatial.first + a];
    if (input == 0) {
      fail(PYOPS_ERROR_VALUE, "spatial axis ", a, " of shape ", shape,
           " is empty: every window must hold an input element");
    }
    geometry.axes[a] = adaptive_axis(input, output_size_[a]);
  }
  fix_halved_axes(geometry.axes);
  return geometry;
}

Window::Window(Attributes& attributes)
    : kernel_(attributes.required_per_axis("kernel_size", 1)),
      stride_(attributes.per_axis("stride", 1).value_or(kernel_)),
      dilation_(attributes.per_axis("dilation", 1).value_or(PerAxis{{1}})),
      ceil_mode_(attributes.flag("ceil_mode")),
      channels_last_(attributes.flag("channels_last")) {
  if (attributes.is_text("padding")) {
    padding_ = static_cast<Padding>(
        attributes.choice("padding", {"valid", "same", "same_upper", "same_lower"}));
    ceil_mode_ = false;
  } else {
    margins_ = attributes.margins("padding");
  }
  check_axis_count("kernel_size", kernel_);
  if (!kernel_.bare) check_entries(static_cast<int>(kernel_.values.size()));
}

void Window::check_entries(int axes) const {
  require_axes("stride", stride_, axes);
  require_axes("dilation", dilation_, axes);
  require_axes("padding", margins_.before, axes);
}

Axis Window::resolve(int spatial_axis, int64_t input) const {
  Axis axis{.input = input,
            .kernel = kernel_[spatial_axis],
            .stride = stride_[spatial_axis],
            .dilation = kernel_[spatial_axis] > 1 ? dilation_[spatial_axis] : 1,
            .pad_before = margins_.before[spatial_axis],
            .pad_after = margins_.after[spatial_axis]};
  const auto refuse = [&](const std::string& rule) {
    fail(PYOPS_ERROR_VALUE, "on spatial axis ", spatial_axis, " of size ", input,
         ", kernel_size=", axis.kernel, ", stride=", axis.stride, ", padding=(", axis.pad_before,
         ", ", axis.pad_after, ") and dilation=", axis.dilation, " ", rule);
  };
  if (axis.kernel - 1 >= kSizeLimit / axis.dilation) refuse("span 2^60 cells or more");
  if (padding_ == Padding::kExplicit || padding_ == Padding::kValid) {
    const int64_t room = input + axis.pad_before + axis.pad_after - axis.extent() +
                         (ceil_mode_ ? axis.stride - 1 : 0);
    axis.output = room < 0 ? 0 : room / axis.stride + 1;
    if (ceil_mode_ && axis.output > 0 && axis.start(axis.output - 1) >= input) --axis.output;
  } else {
    axis.output = ceil_div(input, axis.stride);
    const auto total = greater<int64_t>((axis.output - 1) * axis.stride + axis.extent() - input, 0);
    axis.pad_before = (total + (padding_ == Padding::kSameLower ? 1 : 0)) / 2;
    axis.pad_after = total - axis.pad_before;
  }
  if (axis.output < 1) refuse("leave no output: the window must fit the padded input");
  if (const int64_t window = find_empty_window(axis); window >= 0) {
    refuse(concat("leave window ", window, " empty: every window must hold an input element"));
  }
  return axis;
}

Geometry Window::over(std::span<const int64_t> shape) const {
  Geometry geometry{find_spatial_axes("kernel_size", kernel_, channels_last_, shape), {}};
  check_entries(geometry.spatial.count);
  for (int a = 0; a < geometry.spatial.count; ++a) {
    geometry.axes[a] = resolve(a, shape[geometry.spatial.first + a]);
  }
  return geometry;
}

Tensor Geometry::pooled(const Tensor& input, pyops_dtype dtype) const {
  Tensor output = input;
  for (int a = 0; a < spatial.count; ++a) output.shape[spatial.first + a] = axes[a].output;
  return make_tensor("the result", dtype, shape_of(output));
}

pyops_geometry Geometry::described() const {
  pyops_geometry geometry{spatial.first, spatial.count, {}};
  for (int a = 0; a < spatial.count; ++a) {
    const Axis& axis = axes[a];
    geometry.windows[a] = {axis.adaptive ? 0 : axis.kernel, axis.stride, axis.dilation,
                           axis.pad_before, axis.pad_after};
  }
  return geometry;
}

PoolProblem Geometry::problem(const Tensor& input, const AxisOrder& order) const {
  PoolProblem problem;
  problem.dtype = input.dtype;
  int placed = 0;
  for (int i = 0; i < input.rank; ++i) {
    const int axis = order[i];
    if (spatial.holds(axis)) {
      Axis& windows = problem.axis[kSpatialAxes - spatial.count + placed++];
      windows = axes[axis - spatial.first];
      // With one window the stride means nothing, and kernels needn't cope with a huge one.
      if (windows.output == 1) windows.stride = windows.extent();
    } else {
      (placed == 0 ? problem.outer : problem.inner) *= input.shape[axis];
    }
  }
  return problem;
}

}  // namespace pyops
