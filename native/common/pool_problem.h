// The one canonical pooling problem, dense [outer, D, H, W, inner], and its window arithmetic.
#pragma once

#include "common/portable.h"
#include "pyops.h"

namespace pyops {

inline constexpr int kSpatialAxes = PYOPS_MAX_SPATIAL_AXES;

// floor(a * b / c), where the product may not fit: a rough quotient leaves a remainder that does.
PYOPS_HD_OUTLINED int64_t floor_of_ratio(int64_t a, int64_t b, int64_t c) {
  const auto rough = static_cast<int64_t>(static_cast<double>(a) * static_cast<double>(b) /
                                          static_cast<double>(c));
  const auto rest =
      static_cast<int64_t>(static_cast<uint64_t>(a) * b - static_cast<uint64_t>(rough) * c);
  if (rest >= 0 && rest < c) return rough;
  return rough + (rest >= 0 ? rest / c : -ceil_div(-rest, c));
}

// Every window holds at least one input element. Sizes and coordinates stay below 2^62.
template <class Int>
struct BasicAxis {
  Int input = 1;
  Int output = 1;
  Int kernel = 1;
  Int stride = 1;
  Int dilation = 1;
  Int pad_before = 0;
  Int pad_after = 0;
  // Window j is [floor(j * input / output), ceil((j + 1) * input / output)), without padding or
  // dilation. `kernel` is then the longest window, and `stride` the longest step between two.
  bool adaptive = false;

  // Narrowed axes serve kernels for fixed windows, which shouldn't pay for the other rule.
  [[nodiscard]] PYOPS_HD bool adapts() const { return sizeof(Int) == sizeof(int64_t) && adaptive; }

  // The cells from a window's first tap to its last.
  [[nodiscard]] PYOPS_HD Int extent() const { return dilation * (kernel - 1) + 1; }

  // The input coordinate of a window's first tap; negative in the padding.
  [[nodiscard]] PYOPS_HD Int start(Int window) const {
    if (adapts()) return static_cast<Int>(floor_of_ratio(window, input, output));
    return window * stride - pad_before;
  }

  // The coordinate just past a window's last tap.
  [[nodiscard]] PYOPS_HD Int stop(Int window) const {
    // Adaptive windows are symmetric about the middle of the axis.
    return adapts() ? input - start(output - 1 - window) : start(window) + extent();
  }

  // The window's taps with coordinates in [low, high), where `high` is past the window's start.
  [[nodiscard]] PYOPS_HD Range<Int> taps_within(Int window, Int low, Int high) const {
    const Int skipped = greater<Int>(low - start(window), 0);
    const Int reach =
        lesser<Int>(high - start(window), adapts() ? stop(window) - start(window) : extent());
    if (dilation == 1) return {skipped, reach};
    return {ceil_div(skipped, dilation), ceil_div(reach, dilation)};
  }

  // The window's taps on the input.
  [[nodiscard]] PYOPS_HD Range<Int> taps(Int window) const { return taps_within(window, 0, input); }

  // What this axis contributes to an average's divisor.
  [[nodiscard]] PYOPS_HD Int divisor(Int window, bool count_include_pad) const {
    const Range<Int> counted =
        count_include_pad ? taps_within(window, -pad_before, input + pad_after) : taps(window);
    return counted.end - counted.begin;
  }

  // The windows whose extent meets these input cells. Empty if begin >= end.
  [[nodiscard]] PYOPS_HD Range<Int> windows_over(Range<Int> cells) const {
    return windows_over(cells, stride);
  }

  // `by_stride` is the stride, in any type that divides.
  template <class Divisor>
  [[nodiscard]] PYOPS_HD Range<Int> windows_over(Range<Int> cells, const Divisor& by_stride) const {
    if (adapts()) {
      return {static_cast<Int>(floor_of_ratio(cells.begin, output, input)),
              output - static_cast<Int>(floor_of_ratio(input - cells.end, output, input))};
    }
    const Int passed = greater<Int>(cells.begin + pad_before - extent() + 1, 0);
    return {(passed + stride - 1) / by_stride,
            lesser<Int>((cells.end - 1 + pad_before) / by_stride + 1, output)};
  }
};

using Axis = BasicAxis<int64_t>;

struct Point {
  int64_t at[kSpatialAxes];  // D, H, W
};

enum class Reduction : uint8_t { kMax, kMin, kAverage, kLp };

// PoolTraversals gives the operands. None is empty.
struct PoolProblem {
  int64_t outer = 1;
  Axis axis[kSpatialAxes];  // D, H, W; with fewer spatial axes the first ones are trivial
  int64_t inner = 1;
  pyops_dtype dtype = PYOPS_FLOAT32;
  Reduction reduction = Reduction::kMax;
  bool count_include_pad = false;
  // 0: no index. 1 or 2: compact, unsigned, row-major in the window. 4 or 8: signed, in the plane.
  int index_bytes = 0;
  double p = 2;  // of kLp: finite and above 0

  // Whether the result is one of the window's elements.
  [[nodiscard]] PYOPS_HD bool selects() const {
    return reduction == Reduction::kMax || reduction == Reduction::kMin;
  }

  [[nodiscard]] PYOPS_HD bool adaptive() const {
    return axis[0].adaptive || axis[1].adaptive || axis[2].adaptive;
  }

  [[nodiscard]] PYOPS_HD bool compact() const { return index_bytes == 1 || index_bytes == 2; }

  [[nodiscard]] PYOPS_HD int64_t input_plane() const {
    return axis[0].input * axis[1].input * axis[2].input;
  }

  [[nodiscard]] PYOPS_HD int64_t output_plane() const {
    return axis[0].output * axis[1].output * axis[2].output;
  }

  [[nodiscard]] PYOPS_HD int64_t input_count() const { return outer * input_plane() * inner; }
  [[nodiscard]] PYOPS_HD int64_t output_count() const { return outer * output_plane() * inner; }

  // Saturates far above any count that a kernel or a compact index accepts.
  [[nodiscard]] PYOPS_HD int64_t tap_count() const {
    constexpr int64_t kMany = 1 << 20;
    return lesser(axis[0].kernel, kMany) * lesser(axis[1].kernel, kMany) *
           lesser(axis[2].kernel, kMany);
  }

  // 0 if the window has too many taps for a compact index.
  [[nodiscard]] PYOPS_HD int compact_index_bytes() const {
    if (tap_count() <= 256) return 1;
    return tap_count() <= 65536 ? 2 : 0;
  }

  // The coordinates of the window that is this many into a plane of outputs.
  [[nodiscard]] PYOPS_HD Point window_at(int64_t position) const {
    const int64_t row = position / axis[2].output;
    return {{row / axis[1].output, row % axis[1].output, position % axis[2].output}};
  }

  // The coordinates of the cell that is this many into a plane of inputs.
  [[nodiscard]] PYOPS_HD Point cell_at(int64_t position) const {
    const int64_t row = position / axis[2].input;
    return {{row / axis[1].input, row % axis[1].input, position % axis[2].input}};
  }
};

}  // namespace pyops
