// Which axes are spatial, and the memory orders that keep them together.
#pragma once

#include "ops/attributes.h"
#include "ops/tensor.h"

namespace pyops {

struct SpatialAxes {
  int first;
  int count;

  [[nodiscard]] bool holds(int axis) const { return axis >= first && axis < first + count; }
};

// Fails unless `sizes` (a kernel, block or output size) is bare or has 1 to 3 entries.
void check_axis_count(std::string_view name, const PerAxis& sizes);

// The axes of an array of this shape that `sizes` acts on.
SpatialAxes find_spatial_axes(std::string_view name, const PerAxis& sizes, bool channels_last,
                              std::span<const int64_t> shape);

// The order that the tensor is nearest to, of those with adjacent spatial axes: C, channels moved
// across the spatial axes, or Fortran. C order when in doubt.
AxisOrder memory_order(const Tensor& tensor, SpatialAxes spatial);

// Whether the spatial axes come last-first in this order.
bool reverses(const AxisOrder& order, SpatialAxes spatial);

}  // namespace pyops
