#include "cuda/pool/place/seating.h"

namespace pyops::cuda {

Seating::Seating(const Extent& tile, int axis, int spacing)
    : count(static_cast<int>(volume(tile) / tile[axis] * spacing)), axis(axis), spacing(spacing) {
  walks[axis] = 1;
  step[axis] = spacing;
  for (int a = 0; a < kBoxAxes; ++a) seats[a] = FastDivisor(a == axis ? spacing : tile[a]);
}

Seating::Walk Seating::walk_in_batches(const Extent& tile, const Extent& granule, int batch) {
  // Neighbouring seats should have neighbouring places, at least this many in a row.
  constexpr int64_t kLongRun = 16;
  const auto spacing = [&](int a) {
    return lesser(round_up(ceil_div(tile[a], batch), granule[a]), tile[a]);
  };
  const Strides after = dense_strides(tile);
  int64_t least = INT64_MAX;
  int64_t before = 1;
  int axis = 0;
  for (int a = 0; a < kBoxAxes; before *= tile[a++]) {
    const int64_t run = spacing(a) * after[a];
    if (const int64_t cost = before * greater(run, kLongRun); cost < least) {
      least = cost;
      axis = a;
    }
  }
  return {axis, spacing(axis), static_cast<int>(before / tile[axis]) * spacing(axis)};
}

Seating Seating::for_threads(const Extent& tile, const Extent& granule, int threads) {
  // Finding a seat takes about as long as this many places.
  constexpr int kPlacesPerSeat = 5;
  int64_t least = INT64_MAX;
  int axis = 0;
  int best_spacing = 1;
  for (int a = 0; a < kBoxAxes; ++a) {
    const auto across = static_cast<int>(volume(tile) / tile[a]);
    const int spacing = lesser(greater(threads / across / granule[a], 1) * granule[a], tile[a]);
    const int64_t cost = int64_t{ceil_div(across * spacing, threads)} *
                         (kPlacesPerSeat + ceil_div(tile[a], spacing));
    if (cost < least) {
      least = cost;
      axis = a;
      best_spacing = spacing;
    }
  }
  return {tile, axis, best_spacing};
}

}  // namespace pyops::cuda
