// How wide windows are cut into pieces and shared out among threads.
#pragma once

#include "common/kernel.h"
#include "cuda/pool/span_axis.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

inline constexpr int kWideThreads = 256;
inline constexpr int kDirectThreads = 128;
inline constexpr int kMostJoinThreads = 1024;
// The cells of a row that a thread loads before it uses the first.
inline constexpr int kRowBatch = 4;
inline constexpr int kMostStateBytes = 32;

struct WideJob {
  const PoolProblem& problem;
  const SpanProblem& spans;
  const DeviceLimits& limits;
  bool keeps_sums;
};

// Windows along one axis, each cut into the same number of pieces.
struct PieceAxis {
  // The cells of a window's piece. Past a short window's end there are none, at its last cell.
  [[nodiscard]] PYOPS_HD Range<int> cells(int window, int piece) const {
    const Range<int> whole = spans.cells(window);
    const int skipped = piece * static_cast<int>(length.divisor());
    const int left = whole.end - whole.begin - skipped;
    const int begin = left > 0 ? whole.begin + skipped : whole.end - 1;
    return {begin, begin + lesser<int>(greater(left, 0), length.divisor())};
  }

  SpanAxis spans;
  FastDivisor length;  // of a piece
  FastDivisor pieces;  // of a window
  int64_t index_step;  // what a cell further adds to an index
};

// With more than one piece, results go to the workspace as [outer, window, piece, inner].
struct WideProblem {
  int outer;
  std::array<PieceAxis, kSpatialAxes> axis;
  int inner;
  int pieces;  // of a window
  int64_t output_plane;
  int index_bytes;
  bool compact;

  // The array that has an element for each piece of each output.
  [[nodiscard]] Extent all_pieces() const;
  [[nodiscard]] PYOPS_HD int64_t output_count() const { return outer * output_plane * inner; }

  // What the first cell of a piece adds to an index along one axis.
  [[nodiscard]] PYOPS_HD int64_t first_index(int a, int window, int cell) const {
    return (cell - (compact ? axis[a].spans.start(window) : 0)) * axis[a].index_step;
  }

  // What a cell's code adds to that. Codes count in a piece of full size, along the first axis or
  // the last fastest.
  template <class Index>
  [[nodiscard]] PYOPS_HD Index index_of(uint32_t code, int fastest = 2) const {
    const uint32_t cell = axis[fastest].length.take_digit(code);
    const uint32_t row = axis[1].length.take_digit(code);
    return code * static_cast<Index>(axis[2 - fastest].index_step) +
           row * static_cast<Index>(axis[1].index_step) + cell;
  }
};

// A block stages the cells of a tile of pieces in shared memory, and a team of threads folds each.
struct StagedPlan {
  WideProblem problem;
  TileGrid grid;
  BoxLayout input;
  std::array<FastDivisor, kBoxAxes - 1> seats;  // the tile's sizes after the outer axis
  int seat_count;
  int round_slices;  // the outer slices that are staged at a time
  int plane_groups;  // a team folds the same piece in every this-many-th plane
  int64_t slice_results;
  int row_bits;  // the team is 2^row_bits by 2^cell_bits
  int cell_bits;
  int threads;
  int warp_states_offset;  // in shared memory, for a team of several warps
  int shared_bytes;
};

// A thread folds one piece for a vector of channels, straight from the array.
struct DirectPlan {
  WideProblem problem;
  std::array<FastDivisor, kBoxAxes - 1> seats;
  Strides input;
  int seat_count;
  int64_t input_bytes;
  int prefetched_bytes = 0;  // by each block
};

// 2^team_bits threads join the pieces of an output.
struct JoinPlan {
  explicit JoinPlan(const WideProblem& wide);

  WideProblem problem;
  int team_bits = 0;
  int threads;
  int64_t blocks;
};

// Nothing if the pieces would outnumber the input's elements.
std::optional<StagedPlan> plan_staged(const WideJob& job);
// Nothing too unless vectors of `lanes` channels fill whole sectors, or if the job is small.
std::optional<DirectPlan> plan_direct(const WideJob& job, int lanes);

// How many turns shared memory takes to serve a warp's loads at these bytes.
int bank_conflicts(const std::array<int, kWarpSize>& offsets);

// Cuts the first axes first, which keeps rows long.
std::optional<WideProblem> cut_windows(const PoolProblem& problem, const SpanProblem& spans,
                                       int most_cells);

// The kernels for particular windows. Nothing if another suits better.
std::optional<Launch> prepare_whole(const WideJob& job);
std::optional<Launch> prepare_walk(const WideJob& job);

}  // namespace pyops::cuda
