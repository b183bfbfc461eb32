// The average's gradient by marching down the rows of a tile in shared memory.
//
// A thread owns a few columns, and keeps the place and share of each window over them in registers.
// For each row of windows it adds those, and writes the rows of cells up to the next such row.
#pragma once

#include <optional>

#include "cuda/pool/moving_box.h"
#include "cuda/pool/span_axis.h"
#include "cuda/runtime.h"

namespace pyops::cuda {

inline constexpr int kMostMarchThreads = 256;
inline constexpr int kMarchThreadsPerMultiprocessor = 1024;

inline constexpr int kMarchColumns = 4;  // of a thread

// The most windows over a cell in depth and in width, as a kernel is compiled for. In height it is
// always two.
struct MarchForm {
  int deep;
  int wide;

  [[nodiscard]] constexpr int taps() const { return deep * wide; }
};

// The cheapest first.
inline constexpr std::array<MarchForm, 3> kMarchForms{{{1, 1}, {1, 2}, {2, 2}}};

template <class Real>
struct alignas(2 * sizeof(Real)) MarchTap {
  Real share;
  int offset;  // in bytes
};

// One row of windows. Offsets count bytes from a column's first cell.
template <class Real>
struct alignas(kChunkBytes) MarchStep {
  Real share;  // 0 past the last window
  int source;
  int full_end;  // the cells before this are also in the oldest row of windows that can reach them
  int end;
};

struct MarchPlan {
  std::array<SpanAxis, kSpatialAxes> axis;
  int form;
  bool rows_overlap;
  std::array<FastDivisor, kBoxAxes> tiles;
  MovingBox cells;
  MovingBox windows;  // which follow the cells along the spatial axes, whatever their step
  int columns;
  std::array<FastDivisor, 3> column_digits;  // channels, width and depth
  int repeats;                               // the outer slices that a column goes on through
  int most_steps;
  std::array<int, kSpatialAxes> tables;  // in bytes of shared memory
  int64_t blocks;
  int threads;
  int shared_bytes;
};

// For undilated windows. Nothing unless a form suits them.
std::optional<MarchPlan> plan_march(const SpanProblem& problem, int element_bytes,
                                    const DeviceLimits& limits);

}  // namespace pyops::cuda
