// An index's order, over the dimensions of a tile.
#pragma once

#include "common/index_order.h"
#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

// What a step along each dimension adds to an index.
inline Dims index_weights(const PoolProblem& problem, IndexOrder order) {
  Dims weights{};
  for (int a = 0; a < kSpatialAxes; ++a) weights[dim_of(a)] = index_weight(problem, order, a);
  return weights;
}

// The row-major number of the window that is so many into a plane in this order.
inline int64_t pixel_at(const PoolProblem& problem, IndexOrder order, int64_t number) {
  if (order == IndexOrder::kRowMajor) return number;
  int64_t pixel = 0;
  for (const Axis& axis : problem.axis) {
    pixel = pixel * axis.output + number % axis.output;
    number /= axis.output;
  }
  return pixel;
}

// A bad index stays as it is.
inline int64_t to_row_major(const PoolProblem& problem, IndexOrder order, int64_t index) {
  if (order == IndexOrder::kRowMajor || index < 0) return index;
  int64_t rest = index;
  int64_t renumbered = 0;
  for (int a = 0; a < kSpatialAxes; ++a) {
    renumbered = renumbered * digits_along(problem, a) + rest % digits_along(problem, a);
    rest /= digits_along(problem, a);
  }
  return rest == 0 ? renumbered : index;
}

}  // namespace pyops::cpu::pool
