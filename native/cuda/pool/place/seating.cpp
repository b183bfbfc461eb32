#include "cuda/pool/place/seating.h"

namespace pyops::cuda {

Seating::Seating(const Extent& tile, int batch) {
  // Neighbouring seats should have neighbouring places, at least this many in a row.
  constexpr int64_t kLongRun = 16;
  const Strides after = dense_strides(tile);
  int64_t least = INT64_MAX;
  int64_t before = 1;
  for (int a = 0; a < kBoxAxes; before *= tile[a++]) {
    const int64_t run = ceil_div(tile[a], batch) * after[a];
    if (const int64_t cost = before * greater(run, kLongRun); cost < least) {
      least = cost;
      axis = a;
      count = static_cast<int>(before * run);
    }
  }
  step[axis] = ceil_div(tile[axis], batch);
  for (int a = 0; a < kBoxAxes; ++a) seats[a] = FastDivisor(a == axis ? step[a] : tile[a]);
}

}  // namespace pyops::cuda
