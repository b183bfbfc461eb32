// How forward pooling, and a gradient that gathers, are shared among blocks and threads.
//
// The three spatial axes are the march, the rows and the taps of a row. A thread owns a column: a
// few neighbouring outputs across the march, for a strip of outputs along it. For each input slice
// on its way it reduces the windows' cross-sections, and it keeps the last few in registers.
#pragma once

#include "cuda/runtime.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

inline constexpr int kColumnThreads = 256;

// What a kernel knows at compile time: the window's size along the march and along a row, its
// stride along the march, and that it isn't dilated. Zeros for a kernel that takes any window.
struct WindowShape {
  int kernel;
  int stride;

  [[nodiscard]] constexpr bool slides() const { return kernel > 0; }
  // The padding before a row that lanes along it are compiled for.
  [[nodiscard]] constexpr int usual_padding() const { return (kernel - 1) / 2; }
};

inline constexpr std::array<WindowShape, 6> kWindowShapes{
    {{2, 2}, {3, 2}, {3, 1}, {5, 1}, {7, 1}, {0, 0}}};
inline constexpr int kAnyWindow = kWindowShapes.size() - 1;

// Which neighbouring outputs a thread takes together.
enum class LaneAxis : uint8_t {
  kNone,      // just one; x goes through shared memory, so any width and address will do
  kChannels,  // x is read in place, in vectors
  kRow,       // likewise, where there is one channel
};

constexpr int box_axis_of(LaneAxis axis) {
  return axis == LaneAxis::kRow ? kInnerAxis - 1 : kInnerAxis;
}

struct ColumnForm {
  LaneAxis lane_axis;
  int lanes;
  int turn;                    // the outputs along the march that are made at a time
  bool stages_planes = false;  // of dx, whose rows would leave in partial sectors
};

// Blocks go through an array in order, so each can ask for its share of what later ones will read.
struct Lookahead {
  int64_t array_bytes;
  int distance;
  int share;  // 0 for none
};

struct ColumnTiling {
  std::array<SmallAxis, kSpatialAxes> axis;  // march, rows, taps
  int inner;
  TileGrid grid;                              // over the output
  BoxLayout input;                            // staged or in place; of dx if it gathers
  std::array<FastDivisor, kBoxAxes> columns;  // in a whole tile, along each axis
  int column_count;
  int strip;
  int threads;
  int shared_bytes;
  int64_t output_slice;  // in elements
  int index_bytes;
  std::array<FastDivisor, 2> taps;                 // of the rows and of a row
  std::array<FastDivisor, 2> input_sizes;          // likewise
  std::array<int64_t, kSpatialAxes> plane_stride;  // of a plane index
  // A tap's distance from the window's first, in a plane index, is the dot product of these and the
  // whole slices, rows and taps before it. They may wrap.
  std::array<uint32_t, kSpatialAxes> index_step;
  bool count_include_pad;
  bool prefetches;       // whether each thread asks for its slices ahead
  int prefetched_plane;  // of dy, in elements, if a block asks for its planes at once instead
  Lookahead lookahead;
};

// The input cells that a tile of outputs loads. One that has a whole axis takes all of it: unread
// cells at the end of a row are cheaper to load than to leave out.
PYOPS_HD Range<int> cells_read(const SmallAxis& axis, int first, int count) {
  const bool whole = count == axis.output;
  const int end = lesser(axis.start(first + count - 1) + axis.extent(), axis.input);
  return {greater(axis.start(first), 0), whole ? axis.input : end};
}

// The problem with its march axis first.
struct MarchedProblem {
  MarchedProblem(const PoolProblem& problem, const SmallProblem& small, bool gathers);

  // Whether the windows span more than the march and one row.
  [[nodiscard]] bool has_rows() const;
  // Whether each axis has the shape's window and usual padding, and its strides cover it exactly.
  [[nodiscard]] bool is_regular() const;

  bool gathers;
  PoolProblem original;
  SmallProblem marched;
  std::array<int64_t, kSpatialAxes> plane_stride{};
  int shape = 0;  // the first of kWindowShapes that fits
};

bool suits(const ColumnForm& form, const MarchedProblem& problem);

// Nothing if columns of this form don't suit the problem, or no tile fits.
std::optional<ColumnTiling> tile_columns(const MarchedProblem& problem, const ColumnForm& form,
                                         const DeviceLimits& limits);

}  // namespace pyops::cuda
