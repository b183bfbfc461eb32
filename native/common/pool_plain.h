// Pooling one window at a time, for any valid problem: the reference kernels of both devices, and
// the tuned ones' way out of rare cases.
#pragma once

#include <cmath>

#include "common/dtype.h"
#include "common/pool_problem.h"

namespace pyops {

// The coordinates of a window's taps on the input, which are `dilation` apart.
PYOPS_HD Range<int64_t> cells_of(const Axis& axis, int64_t window) {
  const int64_t start = axis.start(window);
  const Range<int64_t> taps = axis.taps(window);
  return {start + taps.begin * axis.dilation, start + taps.end * axis.dilation};
}

// Calls `visit(cell)` with the plane index of each input element in the window, in row-major order.
template <class Visit>
PYOPS_HD void for_each_cell(const PoolProblem& problem, const Point& window, const Visit& visit) {
  const auto& [depth, height, width] = problem.axis;
  const Range<int64_t> ds = cells_of(depth, window.at[0]);
  const Range<int64_t> hs = cells_of(height, window.at[1]);
  const Range<int64_t> ws = cells_of(width, window.at[2]);
  PYOPS_ROLLED
  for (int64_t d = ds.begin; d < ds.end; d += depth.dilation) {
    PYOPS_ROLLED
    for (int64_t h = hs.begin; h < hs.end; h += height.dilation) {
      const int64_t row = (d * height.input + h) * width.input;
      PYOPS_ROLLED
      for (int64_t w = ws.begin; w < ws.end; w += width.dilation) visit(row + w);
    }
  }
}

// Whether `candidate`, which comes later in the window, takes the maximum or minimum from `best`.
template <class Value>
PYOPS_HD bool beats(Value candidate, Value best, bool minimum = false) {
  const bool loses = minimum ? candidate >= best : candidate <= best;
  return !loses && best == best;  // NOLINT(misc-redundant-expression): not NaN
}

// The cell of the first maximum or minimum. `plane` points at one channel's first element.
template <class T>
PYOPS_HD int64_t winner_of(const PoolProblem& problem, const T* plane, const Point& window) {
  int64_t winner = -1;
  Wide<T> best{};
  for_each_cell(problem, window, [&](int64_t cell) {
    const auto value = static_cast<Wide<T>>(plane[cell * problem.inner]);
    if (winner < 0 || beats(value, best, problem.reduction == Reduction::kMin)) {
      winner = cell;
      best = value;
    }
  });
  return winner;
}

// What an average divides by.
template <class Number = double>
PYOPS_HD Number divisor_of(const PoolProblem& problem, const Point& window) {
  Number divisor = 1;
  for (int a = 0; a < kSpatialAxes; ++a) {
    divisor *=
        static_cast<Number>(problem.axis[a].divisor(window.at[a], problem.count_include_pad));
  }
  return divisor;
}

// To nearest, ties to even.
template <class Int>
PYOPS_HD Int rounded_quotient(Int sum, Int divisor) {
  const bool negative = sum < Int{0};
  const Int magnitude = negative ? Int{0} - sum : sum;
  Int quotient = magnitude / divisor;
  const Int rest = magnitude - quotient * divisor;
  if (rest + (quotient & 1) > divisor - rest) ++quotient;
  return negative ? Int{0} - quotient : quotient;
}

template <class T>
PYOPS_HD T average_of(const PoolProblem& problem, const T* plane, const Point& window) {
  const double divisor = divisor_of(problem, window);
  if constexpr (std::is_integral_v<T>) {
    // Only counted padding gets this far, and no sum comes near half of it.
    if (divisor > 0x1p126) return 0;
    __int128 sum = 0;
    for_each_cell(problem, window, [&](int64_t cell) { sum += plane[cell * problem.inner]; });
    return static_cast<T>(rounded_quotient(sum, divisor_of<__int128>(problem, window)));
  } else {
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
}

PYOPS_HD_OUTLINED double power(double base, double exponent) { return std::pow(base, exponent); }

// The sum of (abs(x) / scale)^p over a window, with a scale that keeps it in range.
struct PowerSum {
  double scale;
  double sum;
};

template <class T>
PYOPS_HD PowerSum power_sum_of(const PoolProblem& problem, const T* plane, const Point& window) {
  const auto magnitude = [&](int64_t cell) {
    return std::fabs(static_cast<double>(static_cast<Wide<T>>(plane[cell * problem.inner])));
  };
  double largest = 0;
  for_each_cell(problem, window,
                [&](int64_t cell) { largest = greater(largest, magnitude(cell)); });
  // Powers up to the first stay in range by themselves, where a ratio might not.
  PowerSum powers{problem.p > 1 && largest > 0 && std::isfinite(largest) ? largest : 1, 0};
  for_each_cell(problem, window, [&](int64_t cell) {
    powers.sum += power(magnitude(cell) / powers.scale, problem.p);
  });
  return powers;
}

template <class T>
PYOPS_HD T lp_norm_of(const PoolProblem& problem, const T* plane, const Point& window) {
  const PowerSum powers = power_sum_of(problem, plane, window);
  return static_cast<T>(static_cast<Wide<T>>(powers.scale * power(powers.sum, 1 / problem.p)));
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

// An element of y, and where its window lies in x.
struct OutputPlace {
  int64_t plane;  // the position in x of its channel's first element
  int64_t pixel;  // row-major in its plane of y
  Point window;

  PYOPS_HD OutputPlace(const PoolProblem& problem, int64_t position)
      : plane(position / problem.inner / problem.output_plane() * problem.input_plane() *
                  problem.inner +
              position % problem.inner),
        pixel(position / problem.inner % problem.output_plane()),
        window(problem.window_at(pixel)) {}
};

// Computes element `position` of y, and of the index if the problem has one.
template <class T>
PYOPS_HD void pool_one(const PoolProblem& problem, const T* x, T* y, void* index,
                       int64_t position) {
  const OutputPlace place(problem, position);
  const T* plane = x + place.plane;
  if constexpr (!std::is_same_v<T, Bool>) {
    if (problem.reduction == Reduction::kAverage) {
      y[position] = average_of(problem, plane, place.window);
      return;
    }
  }
  if constexpr (std::is_floating_point_v<Wide<T>>) {
    if (problem.reduction == Reduction::kLp) {
      y[position] = lp_norm_of(problem, plane, place.window);
      return;
    }
  }
  const int64_t cell = winner_of(problem, plane, place.window);
  if (y != nullptr) {
    const T value = plane[cell * problem.inner];
    y[position] = std::is_same_v<T, Bool> ? static_cast<T>(static_cast<Wide<T>>(value)) : value;
  }
  store_index(index, problem.index_bytes, position,
              problem.compact() ? tap_of(problem, place.window, cell) : cell);
}

}  // namespace pyops
