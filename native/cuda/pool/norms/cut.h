// How blocks share out one axis of an Lp gradient.
#pragma once

#include "cuda/pool/moving_box.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

// What a launch does: it sums each window's powers, spreads the windows' slopes, or both.
struct NormJob {
  bool sums = true;
  bool spreads = true;
};

// What a tile covers along one axis.
struct NormCut {
  static NormCut whole(const SmallAxis& axis) {
    return {1, {0, 0, axis.input}, {0, 0, axis.output}, {0, 0, axis.input}};
  }

  // A tile is `strides` long, and has every window that reaches into it if it spreads.
  static NormCut into(const SmallAxis& axis, int strides, NormJob job = {}) {
    const int length = strides * axis.stride;
    if (!job.spreads) {
      const Stretch cells{-axis.pad_before, length, length - axis.stride + axis.extent()};
      return {ceil_div(axis.output, strides), cells, {0, strides, strides}, cells};
    }
    // Tiles of disjoint windows start where a window does.
    const int start = axis.extent() <= axis.stride ? -(axis.pad_before % axis.stride) : 0;
    const int first = floor_div(start + axis.pad_before - axis.extent(), axis.stride) + 1;
    const int last = floor_div(start + length - 1 + axis.pad_before, axis.stride);
    const int begin = job.sums ? lesser(start, axis.start(first)) : start;
    const int end = job.sums ? greater(start + length, axis.stop(last)) : start + length;
    return {ceil_div(axis.input - start, length),
            {begin, length, end - begin},
            {first, strides, last - first + 1},
            {start, length, length}};
  }

  int tiles;
  Stretch cells;
  Stretch windows;
  Stretch owned;  // the cells whose gradient it writes

 private:
  static int floor_div(int a, int b) { return a >= 0 ? a / b : -ceil_div(-a, b); }
};

// Whether each window is one cell, and each cell a window.
inline bool is_identity(const SmallAxis& axis) {
  return axis.kernel == 1 && axis.input == axis.output && (axis.stride == 1 || axis.input == 1);
}

}  // namespace pyops::cuda
