// The order in which cells or taps are numbered, or in which they settle ties.
#pragma once

#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

// Column-major is for reversed problems (see kFortranVariant).
enum class IndexOrder : uint8_t { kRowMajor, kColumnMajor };

// The axis that is so many from the slowest in this order.
constexpr int axis_at(IndexOrder order, int rank) {
  return order == IndexOrder::kRowMajor ? rank : kSpatialAxes - 1 - rank;
}

// How many values an index tells apart along an axis.
inline int64_t digits_along(const PoolProblem& problem, int a) {
  return problem.compact() ? problem.axis[a].kernel : problem.axis[a].input;
}

// What a step along each dimension adds to an index.
inline Dims index_weights(const PoolProblem& problem, IndexOrder order) {
  Dims weights{};
  int64_t weight = 1;
  for (int rank = kSpatialAxes - 1; rank >= 0; --rank) {
    weights[dim_of(axis_at(order, rank))] = weight;
    weight *= digits_along(problem, axis_at(order, rank));
  }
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
