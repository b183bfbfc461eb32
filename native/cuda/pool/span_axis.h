// One window rule for fixed and adaptive axes, in 32-bit numbers.
#pragma once

#include <array>
#include <optional>

#include "common/pool_problem.h"
#include "cuda/fast_divide.h"

namespace pyops::cuda {

// floor((slope * j + offset) / divisor), without a division, for j from 0 to 2^31.
class Staircase {
 public:
  Staircase() = default;
  Staircase(int64_t slope, int64_t offset, int64_t divisor);

  [[nodiscard]] PYOPS_HD int operator()(int j) const {
    const uint64_t wide = static_cast<uint32_t>(j);
    const uint64_t low = wide * slope_.fraction[0] + offset_.fraction[0];
    const uint64_t high = wide * slope_.fraction[1] + offset_.fraction[1] + (low >> 32);
    return without_fractions(j) + static_cast<int>(high >> 32);
  }

  [[nodiscard]] PYOPS_HD int without_fractions(int j) const {
    return j * slope_.whole + offset_.whole;
  }

 private:
  struct FixedPoint {
    FixedPoint() = default;
    FixedPoint(int64_t numerator, int64_t divisor);

    int whole = 0;
    std::array<uint32_t, 2> fraction{};  // 64 bits, rounded up, low half first
  };

  FixedPoint slope_;
  FixedPoint offset_;
};

struct SpanAxis {
  SpanAxis() = default;
  // Each of a fixed axis's cells stands for `unit` cells here.
  SpanAxis(const Axis& axis, bool count_include_pad, int unit);

  // The input cells within a window's extent.
  [[nodiscard]] PYOPS_HD Range<int> cells(int window) const {
    return {greater(start(window), 0), lesser(stop_(window), input)};
  }

  // The input cells from a window's start to the next one's, or to the end.
  [[nodiscard]] PYOPS_HD Range<int> own_cells(int window) const {
    return {greater(start(window), 0), window + 1 < output ? greater(start(window + 1), 0) : input};
  }

  // Negative in the padding.
  [[nodiscard]] PYOPS_HD int start(int window) const { return start_(window); }

  // The same, in fewer instructions, for an axis that isn't adaptive.
  [[nodiscard]] PYOPS_HD int fixed_start(int window) const {
    return start_.without_fractions(window);
  }

  // What an undilated axis contributes to an average's divisor.
  [[nodiscard]] PYOPS_HD int divisor(int window) const {
    return lesser(stop_(window), counted_.end) - greater(start(window), counted_.begin);
  }

  [[nodiscard]] PYOPS_HD int dilated_divisor(int window) const {
    return taps_before(window, counted_.end) - taps_before(window, counted_.begin);
  }

  // This and the next are for fixed windows.
  [[nodiscard]] PYOPS_HD int taps_before(int window, int cell) const {
    const int distance = lesser(greater(cell - fixed_start(window), 0), extent);
    return (distance + static_cast<int>(dilation.divisor()) - 1) / dilation;
  }

  // `cell` is within the window's extent.
  [[nodiscard]] PYOPS_HD bool has_tap_on(int window, int cell) const {
    uint32_t distance = cell - fixed_start(window);
    return dilation.take_digit(distance) == 0;
  }

  // Those whose extent holds the cell. Empty if the stride skips it.
  [[nodiscard]] PYOPS_HD Range<int> windows_over(int cell) const {
    return {greater(first_window_(cell), 0), lesser(end_window_(cell), output)};
  }

  // Windows start period().cells / period().windows apart.
  struct Period {
    int cells = 1;
    int windows = 1;
  };

  [[nodiscard]] Period period() const { return period_; }
  // The most cells that this many windows in a row span.
  [[nodiscard]] int span_of(int windows) const;
  // The most windows over this many cells in a row.
  [[nodiscard]] int most_windows_anywhere_over(int cells) const;
  // The same, with the axis cut into such runs.
  [[nodiscard]] int most_windows_over(int cells) const;

  int input = 1;
  int output = 1;
  int kernel = 1;  // the taps of the longest window, with its padding
  int extent = 1;  // the cells from its first tap to its last
  FastDivisor dilation;

 private:
  Period period_;
  Range<int> counted_{};
  Staircase start_;
  Staircase stop_;
  Staircase first_window_;
  Staircase end_window_;
};

// Last axes that one window covers exactly are folded into a fixed axis before them, which keeps
// every kind of index and makes rows longer.
struct SpanProblem {
  static constexpr const char* kRefusal = "an axis has 2^31 cells or more";

  static std::optional<SpanProblem> of(const PoolProblem& given);

  [[nodiscard]] int64_t most_windows_over_a_cell() const;

  int outer = 1;
  std::array<SpanAxis, kSpatialAxes> axis;
  int inner = 1;
};

}  // namespace pyops::cuda
