// One window rule for fixed and adaptive axes without dilation, in 32-bit numbers.
#pragma once

#include <array>
#include <optional>

#include "common/pool_problem.h"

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

  // The input cells of a window.
  [[nodiscard]] PYOPS_HD Range<int> cells(int window) const {
    return {greater(start(window), 0), lesser(stop_(window), input)};
  }

  // Negative in the padding.
  [[nodiscard]] PYOPS_HD int start(int window) const { return start_(window); }

  // The same, in fewer instructions, for an axis that isn't adaptive.
  [[nodiscard]] PYOPS_HD int fixed_start(int window) const {
    return start_.without_fractions(window);
  }

  [[nodiscard]] PYOPS_HD int divisor(int window) const {
    return lesser(stop_(window), counted_.end) - greater(start(window), counted_.begin);
  }

  // Empty if the stride skips the cell.
  [[nodiscard]] PYOPS_HD Range<int> windows_over(int cell) const {
    return {greater(first_window_(cell), 0), lesser(end_window_(cell), output)};
  }

  // The most cells that this many windows in a row span.
  [[nodiscard]] int span_of(int windows) const;
  // The most windows over a run, with the axis cut into runs of this many cells.
  [[nodiscard]] int most_windows_over(int cells) const;
  // The cells after which the windows repeat, or 1 if that is many.
  [[nodiscard]] int short_period() const { return cells_per_period_ <= 4 ? cells_per_period_ : 1; }

  int input = 1;
  int output = 1;
  int kernel = 1;  // the longest window, with its padding

 private:
  // Windows start cells_per_period_ / windows_per_period_ apart.
  int cells_per_period_ = 1;
  int windows_per_period_ = 1;
  Range<int> counted_{};
  Staircase start_;
  Staircase stop_;
  Staircase first_window_;
  Staircase end_window_;
};

// Last axes that one window covers exactly are folded into a fixed axis before them, which keeps
// every kind of index and makes rows longer.
struct SpanProblem {
  static constexpr const char* kRefusal =
      "the window is dilated, or an axis has 2^31 cells or more";

  static std::optional<SpanProblem> of(const PoolProblem& problem);

  int outer = 1;
  std::array<SpanAxis, kSpatialAxes> axis;
  int inner = 1;
};

}  // namespace pyops::cuda
