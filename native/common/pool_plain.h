// Pooling one window at a time, for any valid problem: the reference kernels of both devices, and
// the tuned ones' way out of rare cases.
#pragma once

#include <cmath>

#include "common/dtype.h"
#include "common/pool_problem.h"

namespace pyops {

// Calls `visit(cell)` with the plane index of each input element in the window, in row-major order.
template <class Visit>
PYOPS_HD void for_each_cell(const PoolProblem& problem, const Point& window, const Visit& visit) {
  const auto& [depth, height, width] = problem.axis;
  const Range<int64_t> ds = depth.taps(window.at[0]);
  const Range<int64_t> hs = height.taps(window.at[1]);
  const Range<int64_t> ws = width.taps(window.at[2]);
  for (int64_t d = ds.begin; d < ds.end; ++d) {
    const int64_t slice = depth.start(window.at[0]) + d * depth.dilation;
    for (int64_t h = hs.begin; h < hs.end; ++h) {
      const int64_t row = slice * height.input + (height.start(window.at[1]) + h * height.dilation);
      for (int64_t w = ws.begin; w < ws.end; ++w) {
        visit(row * width.input + (width.start(window.at[2]) + w * width.dilation));
      }
    }
  }
}

// Whether `candidate`, which comes later in the window, takes the maximum from `best`.
template <class Value>
PYOPS_HD bool beats(Value candidate, Value best) {
  return !(candidate <= best) && best == best;  // NOLINT(misc-redundant-expression): not NaN
}

// `plane` points at one channel's first element.
template <class T>
PYOPS_HD int64_t argmax_of(const PoolProblem& problem, const T* plane, const Point& window) {
  int64_t winner = -1;
  Wide<T> best{};
  for_each_cell(problem, window, [&](int64_t cell) {
    const auto value = static_cast<Wide<T>>(plane[cell * problem.inner]);
    if (winner < 0 || beats(value, best)) {
      winner = cell;
      best = value;
    }
  });
  return winner;
}

template <class T>
PYOPS_HD T average_of(const PoolProblem& problem, const T* plane, const Point& window) {
  double divisor = 1;
  for (int a = 0; a < kSpatialAxes; ++a) {
    divisor *=
        static_cast<double>(problem.axis[a].divisor(window.at[a], problem.count_include_pad));
  }
  const auto scaled_average = [&](double scale) {
    double sum = 0;
    for_each_cell(problem, window, [&](int64_t cell) {
      sum += scale * static_cast<Wide<T>>(plane[cell * problem.inner]);
    });
    return sum / divisor / scale;
  };
  double average = scaled_average(1);
  // A float64 sum can overflow where the average doesn't.
  if (sizeof(T) == sizeof(double) && !std::isfinite(average)) average = scaled_average(0x1p-64);
  return static_cast<T>(static_cast<Wide<T>>(average));
}

// The compact index of a cell of this window.
PYOPS_HD int64_t tap_of(const PoolProblem& problem, const Point& window, int64_t cell) {
  int64_t tap = 0;
  int64_t weight = 1;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const Axis& axis = problem.axis[a];
    tap += (cell % axis.input - axis.start(window.at[a])) / axis.dilation * weight;
    cell /= axis.input;
    weight *= axis.kernel;
  }
  return tap;
}

PYOPS_HD int64_t load_index(const void* index, int bytes, int64_t position) {
  if (bytes == 8) return static_cast<const int64_t*>(index)[position];
  if (bytes == 4) return static_cast<const int32_t*>(index)[position];
  if (bytes == 2) return static_cast<const uint16_t*>(index)[position];
  return static_cast<const uint8_t*>(index)[position];
}

PYOPS_HD void store_index(void* index, int bytes, int64_t position, int64_t value) {
  if (bytes == 8) static_cast<int64_t*>(index)[position] = value;
  if (bytes == 4) static_cast<int32_t*>(index)[position] = static_cast<int32_t>(value);
  if (bytes == 2) static_cast<uint16_t*>(index)[position] = static_cast<uint16_t>(value);
  if (bytes == 1) static_cast<uint8_t*>(index)[position] = static_cast<uint8_t>(value);
}

inline constexpr int64_t kBadIndex = -1;

// The cell that a window's stored index names, or kBadIndex.
PYOPS_HD int64_t cell_of(const PoolProblem& problem, const Point& window, int64_t index) {
  if (!problem.compact()) return index >= 0 && index < problem.input_plane() ? index : kBadIndex;
  int64_t cell = 0;
  int64_t weight = 1;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const Axis& axis = problem.axis[a];
    const int64_t coordinate = axis.start(window.at[a]) + index % axis.kernel * axis.dilation;
    if (coordinate < 0 || coordinate >= axis.input) return kBadIndex;
    cell += coordinate * weight;
    index /= axis.kernel;
    weight *= axis.input;
  }
  return index == 0 ? cell : kBadIndex;
}

// Computes element `position` of y, and of the index if the problem has one.
template <class T>
PYOPS_HD void pool_one(const PoolProblem& problem, const T* x, T* y, void* index,
                       int64_t position) {
  const int64_t pixel = position / problem.inner;
  const Point window = problem.window_at(pixel % problem.output_plane());
  const T* plane = x + pixel / problem.output_plane() * problem.input_plane() * problem.inner +
                   position % problem.inner;
  if constexpr (std::is_floating_point_v<Wide<T>>) {
    if (problem.reduction == Reduction::kAverage) {
      y[position] = average_of(problem, plane, window);
      return;
    }
  }
  const int64_t cell = argmax_of(problem, plane, window);
  if (y != nullptr) {
    const T value = plane[cell * problem.inner];
    y[position] = std::is_same_v<T, Bool> ? static_cast<T>(static_cast<Wide<T>>(value)) : value;
  }
  store_index(index, problem.index_bytes, position,
              problem.compact() ? tap_of(problem, window, cell) : cell);
}

}  // namespace pyops
