#include "cuda/pool/moving_box.h"

namespace pyops::cuda {
namespace {

// A box that moves must not pass for the whole axis just because it is as long.
Extent copied_size(const Extent& array, const Stretches& stretches) {
  Extent size = sizes_of(stretches);
  for (int a = 0; a < kBoxAxes; ++a)
    size[a] += size[a] == array[a] && stretches[a].step > 0 ? 1 : 0;
  return size;
}

}  // namespace

Extent sizes_of(const Stretches& stretches) {
  Extent size;
  for (int a = 0; a < kBoxAxes; ++a) size[a] = stretches[a].size;
  return size;
}

BoxPrice::BoxPrice(const Extent& array, const Stretches& stretches, int element_bytes) {
  constexpr double kPerByte = 1.5;
  constexpr double kPerRun = 300;
  const BoxShape shape(array, copied_size(array, stretches), kChunkBytes / element_bytes,
                       /*spaced=*/true);
  pitch = shape.pitch;
  bytes = shape.elements * element_bytes;
  cost = static_cast<double>(shape.runs) *
         (kPerRun + kPerByte * static_cast<double>(shape.run_length) * element_bytes);
}

MovingBox::MovingBox(const Extent& array, const Stretches& stretches, int element_bytes,
                     const Strides& pitch, int64_t room, int threads)
    : array(array), size(sizes_of(stretches)), room(static_cast<int>(room)) {
  const BoxLayout layout(array, copied_size(array, stretches), kChunkBytes / element_bytes,
                         /*spaced=*/true, threads);
  array_elements = layout.array_elements;
  run_weight = layout.run_weight;
  run_length = dot(size, run_weight);
  team = layout.team;
  teams = layout.teams;
  for (int a = kInnerAxis; a >= 0; --a) {
    stride[a] = static_cast<int>(layout.stride[a]);
    first[a] = stretches[a].first;
    step[a] = stretches[a].step;
    this->pitch[a] = static_cast<int>(pitch[a]);
    if (a == kInnerAxis) continue;
    runs_along[a] = layout.runs_along[a].divisor() > 1 ? size[a] : 1;
    reciprocals[a] = static_cast<uint32_t>(ceil_div<int64_t>(int64_t{1} << 31, runs));
    runs *= runs_along[a];
  }
}

}  // namespace pyops::cuda
