// Pooling with any window, one axis at a time, so that its cost follows the sum of the window's
// sizes and not their product.
//
// A block loads the box that its tile of results needs. Each pass then replaces one axis of the box
// with the tile's, from one buffer in shared memory to the next, and the last writes the results.
// The average's gradient is the same with windows and cells exchanged. Every tile and box is whole:
// the last along an axis overlaps the one before.
#pragma once

#include "cuda/runtime.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

inline constexpr int kMostAxiswiseThreads = 256;
// The results that a thread makes at a time.
inline constexpr int kLines = 4;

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
  // The results whose taps are those of any other, moved.
  Range<int> regular;
  Range<int> unpadded;  // windows, unless they adapt
  int tap_step;

  AxisRule() = default;
  AxisRule(const SmallAxis& axis, bool spreads);

  [[nodiscard]] PYOPS_HD Taps cells_of(int window) const {
    if (axis.adaptive) {
      const int first = window * axis.input / by_step;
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

// A thread takes a column: one place on every axis but the walked one, and every `step`-th there.
// So neighbouring threads stay on neighbouring elements.
struct AxisPass {
  static constexpr int kNoAxis = -1;

  int axis;  // of the box
  int walked;
  int length;  // of the walked axis
  int step;
  int column_count;
  std::array<FastDivisor, kBoxAxes> columns;
  // In bytes of shared memory. The pitch of `axis` is apart.
  int source;
  Extent source_pitch;
  int item_pitch;
  int source_step;
  int target;
  Extent target_pitch;  // in elements, in the last pass
  int target_step;
  AxisRule rule;
  int codes_per_tap;
};

struct AxiswiseTiling {
  static constexpr int kMostPasses = kSpatialAxes + 1;

  std::array<FastDivisor, kBoxAxes> tiles;
  Extent tile;
  Extent last_tile;  // its origin
  Extent box;
  Extent last_box;
  BoxLayout source;
  Strides target_stride;
  std::array<AxisRule, kSpatialAxes> rules;
  bool count_include_pad;
  // A code counts row-major in a window's taps or, along an axis whose windows adapt, in the box.
  std::array<FastDivisor, 2> code_sizes;
  std::array<uint32_t, kSpatialAxes> index_per_code;
  std::array<uint32_t, kBoxAxes> index_per_window;
  uint32_t first_index;
  int index_bytes;
  int pass_count;
  std::array<AxisPass, kMostPasses> passes;
  int threads;
  int shared_bytes;
  int64_t blocks;
};

// `state_bytes` is what a partial result takes. If it `spreads`, the results are cells, and the
// first pass divides each window by its terms.
std::optional<AxiswiseTiling> tile_axiswise(const PoolProblem& problem, bool spreads,
                                            int state_bytes, const DeviceLimits& limits);

}  // namespace pyops::cuda
