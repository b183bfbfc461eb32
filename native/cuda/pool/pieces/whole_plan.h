// How windows that cover whole planes are shared out among threads.
#pragma once

#include "cuda/pool/pieces/plan.h"

namespace pyops::cuda {

inline constexpr int kMostWholeThreads = 1024;

// A thread reads every so-many-th chunk of a piece, and keeps a state for each element of a chunk.
// A step is a whole number of cells, so that each of those states stays with one channel.
struct WholePlan {
  WideProblem problem;
  int64_t elements;  // of the array
  int step_cells;

  // With one channel, 2^team_bits threads share a piece. Several warps take a part each.
  int team_bits;
  int part_cells;

  // With more, a team has lines of threads, and a line reads `width` channels of some cells.
  FastDivisor line_threads;
  FastDivisor lines;
  FastDivisor width;
  FastDivisor tiles;  // of channels
  int teams;          // of a block
  // The states of a team's next cell are this much further in shared memory, and more skewed.
  int cell_pitch;
  int cell_skew;
  int joiner_bits;  // 2^joiner_bits threads join the states of a channel

  int64_t blocks;
  int threads;
};

// Nothing if another kernel suits better. Unless lines are `aligned`, each has a thread to spare,
// which changes no sum.
std::optional<WholePlan> plan_whole(const WideJob& job, bool aligned);

}  // namespace pyops::cuda
