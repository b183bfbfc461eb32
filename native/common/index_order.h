// The order in which cells or taps are numbered, or in which they settle ties.
#pragma once

#include "common/pool_problem.h"

namespace pyops {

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

// What a step along the axis adds to an index.
inline int64_t index_weight(const PoolProblem& problem, IndexOrder order, int a) {
  int64_t weight = 1;
  for (int rank = kSpatialAxes - 1; axis_at(order, rank) != a; --rank)
    weight *= digits_along(problem, axis_at(order, rank));
  return weight;
}

}  // namespace pyops
