#include "cuda/pool/place/runs.h"

#include <numeric>

namespace pyops::cuda {

Runs::Runs(const Extent& array, const Extent& box, const Extent& box_pitch, int lanes, int threads,
           bool rounded_out)
    : run_axis(BoxShape(array, box, lanes, /*spaced=*/false).run_axis) {
  const Strides strides = dense_strides(array);
  // Neighbouring threads cover whole sectors.
  constexpr int kLeastInARow = 8;
  Extent places{1, 1, 1, 1, 1};
  Extent granule{1, 1, 1, 1, kLeastInARow};
  for (int a = 0; a < run_axis; ++a) {
    if (box[a] == 1) continue;
    places[a] = box[a];
    stride[a] = static_cast<int>(strides[a]);
    pitch[a] = box_pitch[a];
    granule[a] = lanes / std::gcd(stride[a], lanes);
    are_several = true;
    are_alike = are_alike && granule[a] == 1;
  }
  weight[run_axis] = static_cast<int>(strides[run_axis]);
  const int length = dot(box, weight);
  const auto seat = [&](int per_run) {
    places[kInnerAxis] = greater(per_run, 1);
    return Seating::for_threads(places, granule, threads);
  };
  array_elements = volume(array);
  first_near_end = array_elements - 2 * lanes;
  for (int a = 0; a < kBoxAxes; ++a) first_near_end -= (box[a] - 1) * strides[a];
  vectors = seat(rounded_out ? ceil_div(length + lanes - 1, lanes) : length / lanes);
  ends = seat(lesser(length, 2 * (lanes - 1)));
  const int along = vectors.step[kInnerAxis] * lanes;
  vector_step = {dot(vectors.step, stride) + along, greater(dot(vectors.step, pitch) + along, 1)};
  end_step = {dot(ends.step, stride), dot(ends.step, pitch)};
}

}  // namespace pyops::cuda
