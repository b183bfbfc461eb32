// How forward pooling is shared among blocks and threads.
//
// The three spatial axes are the march, the rows and the taps of a row. A thread owns a column: one
// output position across the march, for a strip of outputs along it. For each input slice on its
// way it reduces the window's cross-section, and it keeps the last few in registers.
#pragma once

#include "cuda/runtime.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

inline constexpr int kForwardThreads = 256;

// What a kernel knows about the window at compile time; 0 where it doesn't.
struct WindowShape {
  int march_kernel;  // 0: no slice is kept, and any stride and dilation will do
  int march_stride;
  int row_taps;

  [[nodiscard]] constexpr bool slides() const { return march_kernel > 0; }
  friend constexpr bool operator==(const WindowShape&, const WindowShape&) = default;
};

// The first that fits is used, and the last fits everything.
inline constexpr std::array<WindowShape, 6> kWindowShapes{
    {{3, 1, 3}, {3, 2, 3}, {5, 1, 5}, {7, 1, 7}, {0, 0, 2}, {0, 0, 0}}};

// The outputs that a thread makes at a time: as many as keep its slices in registers.
constexpr int outputs_per_turn(const WindowShape& shape, int lane_bytes) {
  return (lane_bytes >= kChunkBytes && shape.slides()) ? 2 : 4;
}

// The input cells that a tile of outputs loads. One that has a whole axis takes all of it: unread
// cells at the end of a row are cheaper to load than to leave out.
PYOPS_HD Range<int> cells_read(const SmallAxis& axis, int first, int count) {
  if (count == axis.output) return {0, axis.input};
  return {greater(axis.start(first), 0),
          lesser(axis.start(first + count - 1) + axis.extent(), axis.input)};
}

// Where a block writes a result: straight to the array, or to shared memory and then as a box.
struct Outlet {
  BoxLayout layout;
  int shared_offset = -1;  // in bytes; negative if it isn't staged
};

struct ForwardTiling {
  std::array<SmallAxis, kSpatialAxes> axis;  // march, rows, taps
  TileGrid grid;                             // over the output
  BoxLayout input;  // with several lanes x is read in place, and `pitch` is its own
  Outlet value;
  Outlet index;
  std::array<FastDivisor, kBoxAxes> columns;  // in a whole tile, along each axis
  int column_count;
  int strip;
  int threads;
  int shared_bytes;
  int index_bytes;
  std::array<FastDivisor, 2> taps;                 // of the rows and of a row
  std::array<int64_t, kSpatialAxes> plane_stride;  // of a plane index
  // A tap's distance from the window's first, in a plane index, is the dot product of these and the
  // whole slices, rows and taps before it. They may wrap.
  std::array<uint32_t, kSpatialAxes> index_step;
  bool count_include_pad;
};

// The problem with its march axis first, and the kernel to take it.
struct ForwardProblem {
  explicit ForwardProblem(const PoolProblem& problem, const SmallProblem& small);

  PoolProblem original;
  SmallProblem marched;
  std::array<int64_t, kSpatialAxes> plane_stride{};
  WindowShape shape{};
};

// For threads that each take `lanes` channels. With one lane, x goes through shared memory. Nothing
// if no tile fits.
std::optional<ForwardTiling> tile_forward(const ForwardProblem& problem, int lanes,
                                          const DeviceLimits& limits);

}  // namespace pyops::cuda
