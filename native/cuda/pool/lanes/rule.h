// Which cells a window takes along one axis, and which windows take a cell, without a division.
#pragma once

#include "cuda/box.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

// What one result takes along an axis: `count` evenly spaced items from `first`.
struct Taps {
  int first;
  int count;
  int skipped;  // on padding
};

struct AxisRule {
  SmallAxis axis;
  FastDivisor by_dilation;
  FastDivisor by_input;
  FastDivisor by_step;  // the stride; or, if the windows adapt, their count
  int tap_step;
  bool is_plain;    // neither adaptive nor dilated
  bool is_uniform;  // every window has `kernel` cells

  AxisRule() = default;
  AxisRule(const SmallAxis& axis, bool spreads);

  // The results whose taps and divisors are those of any other, moved.
  [[nodiscard]] Range<int> regular(bool spreads) const;

  // The coordinate of a window's first tap; negative in the padding.
  [[nodiscard]] PYOPS_HD int start_of(int window) const {
    return axis.adaptive ? window * axis.input / by_step : axis.start(window);
  }

  [[nodiscard]] PYOPS_HD Taps cells_of(int window) const {
    if (axis.adaptive) {
      const int first = start_of(window);
      return {first, ((window + 1) * axis.input + axis.output - 1) / by_step - first, 0};
    }
    const int start = axis.start(window);
    const int skipped = taps_in(greater(-start, 0));
    return {start + skipped * axis.dilation, taps_in(axis.input - start) - skipped, skipped};
  }

  // Those whose extent holds the cell.
  [[nodiscard]] PYOPS_HD Range<int> windows_around(int cell) const {
    if (!axis.adaptive) return axis.windows_over({cell, cell + 1}, by_step);
    return {cell * axis.output / by_input, ((cell + 1) * axis.output + axis.input - 1) / by_input};
  }

  // Those with a tap on the cell.
  [[nodiscard]] PYOPS_HD Taps windows_of(int cell) const {
    auto [first, end] = windows_around(cell);
    if (axis.dilation == 1) return {first, end - first, 0};
    const auto misses = [&] {
      uint32_t distance = cell - axis.start(first);
      return by_dilation.take_digit(distance) != 0;
    };
    while (first < end && misses()) ++first;
    return {first, first < end ? (end - first - 1) * axis.stride / by_period_ + 1 : 0, 0};
  }

  // What this axis contributes to an average's divisor.
  [[nodiscard]] PYOPS_HD int terms_of(int window, bool count_include_pad) const {
    if (is_uniform) return axis.kernel;
    if (!count_include_pad) return cells_of(window).count;
    return taps_in(axis.input + axis.pad_after - axis.start(window));
  }

 private:
  // Among a window's first cells.
  [[nodiscard]] PYOPS_HD int taps_in(int cells) const {
    return (lesser(cells, extent_) + axis.dilation - 1) / by_dilation;
  }

  int extent_;
  FastDivisor by_period_;  // the least multiple of both stride and dilation
};

}  // namespace pyops::cuda
