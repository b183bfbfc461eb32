// Where windows lie along an axis, as the tiled traversals ask it.
#pragma once

#include <utility>

#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

// The cells from the first tap of one window to the last of `windows` later ones, padding included.
// Adaptive windows span at most this many.
inline int64_t span_of(const Axis& axis, int64_t windows) {
  if (axis.adaptive) {
    return lesser(floor_of_ratio(windows, axis.input, axis.output) + 2, axis.input);
  }
  return (windows - 1) * axis.stride + axis.extent();
}

// The most windows whose extent meets so many neighbouring cells.
inline int64_t most_windows_over(const Axis& axis, int64_t cells) {
  return lesser(axis.adaptive ? floor_of_ratio(cells, axis.output, axis.input) + 2
                              : ceil_div(cells + axis.extent() - 1, axis.stride),
                axis.output);
}

inline Dims most_windows_over(const PoolProblem& problem, Dims tile) {
  for (int a = 0; a < kSpatialAxes; ++a) {
    tile[dim_of(a)] = most_windows_over(problem.axis[a], tile[dim_of(a)]);
  }
  return tile;
}

// Goes through adaptive windows without dividing. Cells count from the first window's start.
class AdaptiveSteps {
 public:
  AdaptiveSteps(const Axis& axis, int64_t first)
      : windows_(axis.output),
        whole_step_(axis.input / axis.output),
        part_step_(axis.input % axis.output),
        part_(static_cast<int64_t>(static_cast<uint64_t>(first) * axis.input -
                                   static_cast<uint64_t>(axis.start(first)) * axis.output)) {}

  Range<int64_t> next() {
    const int64_t begin = start_;
    part_ += part_step_;
    // In masks, since a branch would often be mispredicted.
    const int64_t carries = (windows_ - 1 - part_) >> 63;
    part_ -= windows_ & carries;
    start_ += whole_step_ - carries;
    return {begin, start_ + (part_ > 0 ? 1 : 0)};
  }

 private:
  int64_t windows_;
  int64_t whole_step_;
  int64_t part_step_;  // parts are of a cell, and `windows_` make a whole one
  int64_t part_;
  int64_t start_ = 0;
};

inline bool is_unpooled(const Axis& axis) { return axis.kernel == 1 && axis.input == axis.output; }

inline bool is_one_whole_window(const Axis& axis) {
  return axis.kernel == axis.input && axis.output == 1 && axis.dilation == 1 &&
         axis.pad_before == 0;
}

inline bool has_disjoint_windows(const PoolProblem& problem) {
  return std::ranges::all_of(problem.axis, [](const Axis& axis) {
    return axis.output == 1 || (!axis.adaptive && axis.extent() <= axis.stride);
  });
}

// The same problem, with the last axes made one where a single window is just all of each.
inline PoolProblem with_whole_axes_merged(PoolProblem problem) {
  auto& [depth, height, width] = problem.axis;
  for (int merged = 1;
       merged < kSpatialAxes && is_one_whole_window(height) && is_one_whole_window(width);
       ++merged) {
    const int64_t cells = height.input * width.input;
    width = {.input = cells, .kernel = cells, .stride = cells};
    height = std::exchange(depth, Axis{});
  }
  return problem;
}

// The box of x that a box of windows spans.
inline Box cells_under(const PoolProblem& problem, Box box) {
  for (int a = 0; a < kSpatialAxes; ++a) {
    const Axis& axis = problem.axis[a];
    int64_t& first = box.first[dim_of(a)];
    int64_t& count = box.count[dim_of(a)];
    const int64_t end = lesser(axis.stop(first + count - 1), axis.input);
    first = greater<int64_t>(axis.start(first), 0);
    count = end - first;
  }
  return box;
}

// The box of windows whose extent meets a box of x. It may be empty.
inline Box windows_over(const PoolProblem& problem, Box box) {
  for (int a = 0; a < kSpatialAxes; ++a) {
    int64_t& first = box.first[dim_of(a)];
    int64_t& count = box.count[dim_of(a)];
    const Range<int64_t> windows = problem.axis[a].windows_over({first, first + count});
    first = windows.begin;
    count = greater<int64_t>(windows.end - windows.begin, 0);
  }
  return box;
}

// How many windows from this one on are known to have the same taps on the input.
inline int64_t alike_windows(const Axis& axis, int64_t window, int64_t most) {
  if (axis.adaptive) return 1;
  const int64_t room = axis.input - axis.extent() - axis.start(window);
  if (axis.start(window) < 0 || room < 0) return 1;
  return (most - 1) * axis.stride <= room ? most : room / axis.stride + 1;
}

// Cuts a box of windows along the first `axes` axes, into parts whose windows are alike on those.
template <class Visit>
void for_each_alike_part(const PoolProblem& problem, int axes, const Box& box, const Visit& visit) {
  Box part = box;
  const auto cut = [&](int a, const auto& then) {
    const int dim = dim_of(a);
    const int64_t end = box.first[dim] + box.count[dim];
    for (part.first[dim] = box.first[dim]; part.first[dim] < end;) {
      const int64_t left = end - part.first[dim];
      part.count[dim] = a < axes ? alike_windows(problem.axis[a], part.first[dim], left) : left;
      then();
      part.first[dim] += part.count[dim];
    }
  };
  cut(0, [&] { cut(1, [&] { cut(2, [&] { visit(part); }); }); });
}

}  // namespace pyops::cpu::pool
