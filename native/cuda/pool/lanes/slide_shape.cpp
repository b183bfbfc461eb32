#include "cuda/pool/lanes/slide_shape.h"

#include <algorithm>

#include "cuda/pool/lanes/slide.h"

namespace pyops::cuda {

int SlideShape::lane_span(const LaneShapes& shapes, int b) const {
  return sides[b].reach() * (b == slide_axis(shapes) ? greater(rounds, 1) : 1);
}

int SlideShape::group_span(const LaneShapes& shapes, int b) const {
  return lane_span(shapes, b) * (b == shapes.lane_axis ? shapes.form.lanes : 1);
}

Range<int> SlideShape::grouped_along(const LaneShapes& shapes, int b) const {
  if (b == shapes.lane_axis) return shapes.grouped;
  return {0, rounds > 0 && b == slide_axis(shapes) ? shapes.target[b] : 0};
}

std::array<int, 3> SlideShape::tiles_along(const LaneShapes& shapes, int b) const {
  const auto [begin, end] = grouped_along(shapes, b);
  const int reach = sides[b].reach();
  if (begin == end) return {0, 0, ceil_div(shapes.target[b], reach)};
  return {ceil_div(begin, reach), ceil_div(end - begin, group_span(shapes, b)),
          ceil_div(shapes.target[b] - end, reach)};
}

double SlideShape::count_sections(const LaneShapes& shapes) const {
  double sections = 1;
  for (int b = 0; b < kBoxAxes; ++b) {
    sections *= sides[b].result_step;
    if (b == slide_axis(shapes)) continue;
    const auto [before, groups, after] = tiles_along(shapes, b);
    sections *= before + groups + after;
  }
  return sections;
}

std::array<int, 3> SlideShape::places() const {
  const int columns = sides[kOuterAxis].results * sides[kInnerAxis].results;
  return {columns * sides[2].items * sides[3].items, columns * sides[2].items * sides[3].results,
          columns * sides[2].results * sides[3].results};
}

int SlideShape::threads() const { return round_up(std::ranges::max(places()), kWarpSize); }

SlideRoom SlideShape::room(const LaneForm& form) const {
  const int held = threads() + (leaves_gaps ? threads() / kPlacesPerGap : 0);
  const int buffer = held * form.bytes;
  const auto first = static_cast<int>(sizeof(SlideTile) + steps() * sizeof(SlideStep));
  const int rings = first + 2 * buffer;
  return {{first, first + buffer},
          held * kChunkBytes,
          rings,
          rings + int64_t{ring_slots} * round_up(places()[2], kWarpSize) * form.bytes};
}

int SlideShape::resident_blocks(const LaneForm& form, const DeviceLimits& limits) const {
  constexpr int kReservedBytes = 1 << 10;
  const int64_t bytes = room(form).end;
  if (bytes > limits.shared_bytes_per_block) return 0;
  return std::clamp(
      limits.shared_bytes_per_multiprocessor / (static_cast<int>(bytes) + kReservedBytes), 1,
      form.threads / threads());
}

}  // namespace pyops::cuda
