// The L2 gradient where the slowest axis has a usual stride, or no windows.
//
// A thread holds a strip, a band of rows of one column along that axis, in registers. Sums down the
// column are then unrolled. Those across go through shared memory, for all rows at once.
#pragma once

#include "cuda/pool/norms/cut.h"

namespace pyops::cuda {

inline constexpr int kMostStripThreads = 512;
inline constexpr int kStripThreadsPerMultiprocessor = 1024;
inline constexpr int kAxesAcross = kSpatialAxes - 1;

// The windows down a column, as a kernel is compiled for.
struct StripForm {
  int least_kernel;
  int most_kernel;
  int stride;
  int windows;  // of a band, in whole chunks of float32
  int across;   // how many other axes it takes

  [[nodiscard]] constexpr int rows() const { return (windows - 1) * stride + most_kernel; }
};

// The cheapest first.
inline constexpr std::array<StripForm, 8> kStripForms{{{1, 1, 1, 16, 1},
                                                       {2, 2, 2, 8, 1},
                                                       {3, 3, 2, 8, 1},
                                                       {3, 3, 1, 16, 1},
                                                       {1, 7, 2, 12, 1},
                                                       {1, 7, 1, 16, 1},
                                                       {1, 3, 2, 8, 2},
                                                       {1, 3, 1, 16, 2}}};

// Where a block's threads sit: over x, or over dy.
struct StripSide {
  std::array<Stretch, kAxesAcross> stretch;
  std::array<FastDivisor, kAxesAcross> columns;
  int row_pitch;
};

struct StripPlan {
  SmallProblem problem;  // whose first axis runs down the columns
  int form;
  FastDivisor bands;  // of an outer slice
  int band_step;      // in windows
  int bands_per_block;
  FastDivisor channels;  // of a block
  FastDivisor channel_tiles;
  std::array<FastDivisor, kAxesAcross> tiles;
  StripSide cells;
  StripSide windows;
  std::array<Range<int>, kAxesAcross> owned;  // the columns that a block writes, from its first
  std::array<FastDivisor, kAxesAcross> strides;
  int64_t blocks;
  int threads;
};

// Nothing unless a form suits the windows, and so few threads would idle that tiles are slower.
std::optional<StripPlan> plan_strips(const PoolProblem& problem, const DeviceLimits& limits);

}  // namespace pyops::cuda
