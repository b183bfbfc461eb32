// Pooling's gradients one element at a time, for any valid problem.
#pragma once

#include "common/kernel.h"
#include "common/pool_plain.h"

namespace pyops {

// The position in x that element `position` of the index names, or kBadIndex, which is recorded.
PYOPS_HD int64_t target_of(const PoolProblem& problem, const void* index, int64_t position,
                           const FaultSink& fault) {
  const OutputPlace place(problem, position);
  const int64_t stored = load_index(index, problem.index_bytes, position);
  const int64_t cell = cell_of(problem, place.window, stored);
  if (cell != kBadIndex) return place.plane + cell * problem.inner;
  fault.record(stored);
  return kBadIndex;
}

// Calls `visit(window, its position in y)` for each window with a tap on this element of x, in
// row-major order.
template <class Visit>
PYOPS_HD void for_each_window_over(const PoolProblem& problem, int64_t position,
                                   const Visit& visit) {
  const int64_t pixel = position / problem.inner;
  const int64_t outer = pixel / problem.input_plane();
  const int64_t channel = position % problem.inner;
  const Point cell = problem.cell_at(pixel % problem.input_plane());
  const auto along = [&](int a, const auto& next) {
    const Axis& axis = problem.axis[a];
    const Range<int64_t> windows = axis.windows_over({cell.at[a], cell.at[a] + 1});
    PYOPS_ROLLED
    for (int64_t window = windows.begin; window < windows.end; ++window) {
      if (axis.dilation == 1 || (cell.at[a] - axis.start(window)) % axis.dilation == 0) {
        next(window);
      }
    }
  };
  along(0, [&](int64_t d) {
    along(1, [&](int64_t h) {
      const int64_t row = (outer * problem.axis[0].output + d) * problem.axis[1].output + h;
      along(2, [&](int64_t w) {
        visit(Point{{d, h, w}}, (row * problem.axis[2].output + w) * problem.inner + channel);
      });
    });
  });
}

template <class T>
PYOPS_HD T average_gradient_at(const PoolProblem& problem, const T* dy, int64_t position) {
  double sum = 0;
  for_each_window_over(problem, position, [&](const Point& window, int64_t source) {
    sum += static_cast<Wide<T>>(dy[source]) / divisor_of(problem, window);
  });
  return static_cast<T>(static_cast<Wide<T>>(sum));
}

// A window gives its element x the gradient sign(x) * weight * (abs(x) / scale)^(p - 1).
struct LpSlope {
  double scale;
  double weight;
};

template <class T>
PYOPS_HD LpSlope lp_slope_at(const PoolProblem& problem, const T* x, const T* dy,
                             int64_t position) {
  const OutputPlace place(problem, position);
  const PowerSum powers = power_sum_of(problem, x + place.plane, place.window);
  return {powers.scale, static_cast<Wide<T>>(dy[position]) * power(powers.sum, 1 / problem.p - 1)};
}

template <class T>
PYOPS_HD T lp_gradient_at(const PoolProblem& problem, const T* x, const LpSlope* slopes,
                          int64_t position) {
  const double value = static_cast<Wide<T>>(x[position]);
  double sum = 0;
  if (value != 0) {
    for_each_window_over(problem, position, [&](const Point& /*window*/, int64_t source) {
      const LpSlope slope = slopes[source];
      const double size = power(std::fabs(value) / slope.scale, problem.p - 1);
      sum += slope.weight * std::copysign(size, value);
    });
  }
  return static_cast<T>(static_cast<Wide<T>>(sum));
}

}  // namespace pyops
