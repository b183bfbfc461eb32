#include "cuda/pool/lanes/rule.h"

#include <numeric>

namespace pyops::cuda {
namespace {

Range<int> unpadded_windows(const SmallAxis& axis) {
  const int slack = axis.input + axis.pad_before - axis.extent();
  if (axis.adaptive || slack < 0) return {0, 0};
  return {ceil_div(axis.pad_before, axis.stride), lesser(slack / axis.stride + 1, axis.output)};
}

}  // namespace

AxisRule::AxisRule(const SmallAxis& axis, bool spreads)
    : axis(axis),
      by_dilation(axis.dilation),
      by_input(axis.input),
      by_step(axis.adaptive ? axis.output : axis.stride),
      tap_step(spreads ? axis.dilation / std::gcd(axis.dilation, axis.stride) : axis.dilation),
      is_plain(!axis.adaptive && axis.dilation == 1),
      is_uniform(unpadded_windows(axis).begin == 0 && unpadded_windows(axis).end == axis.output),
      extent_(axis.extent()),
      by_period_(int64_t{tap_step} * axis.stride) {}

Range<int> AxisRule::regular(bool spreads) const {
  Range<int> results = unpadded_windows(axis);
  // The box of a tile of cells may hold a window more than is over them.
  if (spreads) results = {axis.start(results.begin - 1) + extent_, axis.start(results.end - 1)};
  results.begin = greater(results.begin, 0);
  return results.begin < results.end ? results : Range<int>{0, 0};
}

}  // namespace pyops::cuda
