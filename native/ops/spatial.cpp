#include "ops/spatial.h"

#include <algorithm>

namespace pyops {
namespace {

// C order, but for one axis moved to another place.
AxisOrder moving(int axis, int place) {
  AxisOrder order = kRowMajor;
  auto* const begin = order.begin();
  if (axis < place) std::rotate(begin + axis, begin + axis + 1, begin + place + 1);
  if (axis > place) std::rotate(begin + place, begin + axis, begin + axis + 1);
  return order;
}

}  // namespace

void check_axis_count(std::string_view name, const PerAxis& sizes) {
  if (sizes.values.empty() || sizes.values.size() > PYOPS_MAX_SPATIAL_AXES) {
    fail(PYOPS_ERROR_VALUE, name, "=", sizes, " must have 1 to 3 entries");
  }
}

SpatialAxes find_spatial_axes(std::string_view name, const PerAxis& sizes, bool channels_last,
                              std::span<const int64_t> shape) {
  const int rank = static_cast<int>(shape.size());
  const int available = rank - (channels_last ? 1 : 0);
  if (sizes.bare && rank != 4 && rank != 5) {
    const PerAxis line{{sizes[0]}, false};
    const PerAxis plane{{sizes[0], sizes[0]}, false};
    fail(PYOPS_ERROR_VALUE, name, "=", sizes, " is ambiguous for shape ", shape,
         ": write one entry per spatial axis, such as ", line,
         available >= 2 ? concat(" or ", plane) : "");
  }
  const int count = sizes.bare ? rank - 2 : static_cast<int>(sizes.values.size());
  if (count > available) {
    fail(PYOPS_ERROR_VALUE, name, "=", sizes, " needs at least ", count + rank - available, " axes",
         channels_last ? " with channels_last" : "", ", but the shape is ", shape);
  }
  return {available - count, count};
}

AxisOrder memory_order(const Tensor& tensor, SpatialAxes spatial) {
  const int last = tensor.rank - 1;
  const bool channels_last = !spatial.holds(last);
  AxisOrder fortran = kRowMajor;
  std::reverse(fortran.begin(), fortran.begin() + tensor.rank);
  const AxisOrder channels_moved =
      channels_last ? moving(last, spatial.first) : moving(greater(spatial.first - 1, 0), last);
  // PyTorch's channels_last format moves axis 1, however many axes are pooled.
  const bool axis_one_is_carried = spatial.first > 1;
  const bool has_channels = channels_last || spatial.first > 0;
  for (const AxisOrder& order : {kRowMajor, has_channels ? channels_moved : kRowMajor,
                                 axis_one_is_carried ? moving(1, last) : kRowMajor, fortran}) {
    if (follows(tensor, order)) return order;
  }
  return kRowMajor;
}

bool reverses(const AxisOrder& order, SpatialAxes spatial) {
  return *std::ranges::find_if(order, [&](int axis) { return spatial.holds(axis); }) !=
         spatial.first;
}

}  // namespace pyops
