// Where windows lie along an axis, as the tiled traversals ask it.
#pragma once

#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

// The cells from the first tap of one window to the last of `windows` later ones, padding included.
inline int64_t span_of(const Axis& axis, int64_t windows) {
  return (windows - 1) * axis.stride + axis.extent();
}

// The box of x that a box of windows spans.
inline Box cells_under(const PoolProblem& problem, Box box) {
  for (int a = 0; a < kSpatialAxes; ++a) {
    const Axis& axis = problem.axis[a];
    int64_t& first = box.first[dim_of(a)];
    int64_t& count = box.count[dim_of(a)];
    const int64_t end = lesser(axis.start(first) + span_of(axis, count), axis.input);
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
