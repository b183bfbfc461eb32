// An index's order, in 32 bits.
#pragma once

#include <array>

#include "common/index_order.h"
#include "cuda/fast_divide.h"

namespace pyops::cuda {

// What a step along each axis adds to an index.
using IndexWeights = std::array<uint32_t, kSpatialAxes>;

// For planes of fewer than 2^32 cells.
inline IndexWeights weights_of(const PoolProblem& problem, IndexOrder order) {
  IndexWeights weights{};
  for (int a = 0; a < kSpatialAxes; ++a) weights[a] = index_weight(problem, order, a);
  return weights;
}

// Turns an index in this order into the row-major one. A bad index stays bad.
class Renumbering {
 public:
  Renumbering() = default;

  // For planes of fewer than 2^31 cells.
  Renumbering(const PoolProblem& problem, IndexOrder order)
      : order_(order),
        depth_(digits_along(problem, 0)),
        height_(digits_along(problem, 1)),
        weights_(weights_of(problem, IndexOrder::kRowMajor)),
        limit_(weights_[0] * depth_.divisor()) {}

  [[nodiscard]] PYOPS_HD bool is_needed() const { return order_ == IndexOrder::kColumnMajor; }

  [[nodiscard]] PYOPS_HD int64_t operator()(int64_t index) const {
    auto rest = static_cast<uint32_t>(index);
    uint32_t renumbered = depth_.take_digit(rest) * weights_[0];
    renumbered += height_.take_digit(rest) * weights_[1];
    return static_cast<uint64_t>(index) < limit_ ? renumbered + rest : UINT32_MAX;
  }

 private:
  IndexOrder order_ = IndexOrder::kRowMajor;
  FastDivisor depth_;
  FastDivisor height_;
  IndexWeights weights_{};
  uint32_t limit_ = 0;
};

}  // namespace pyops::cuda
