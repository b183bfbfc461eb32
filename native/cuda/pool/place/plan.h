// How the jobs that follow an index are cut into tiles and shared out among threads.
#pragma once

#include "cuda/pool/place/seating.h"
#include "cuda/pool/span_axis.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

inline constexpr int kPlaceThreads = 256;
// The windows that a thread loads before it uses the first.
inline constexpr int kPlaceBatch = 8;
// Shared memory comes in multiples of this.
inline constexpr int kClearedTogether = 1024;

enum class PlaceJob : uint8_t { kAdd, kUnpool, kUnpoolGradient, kTake };

// What happens where several windows name one cell.
enum class Clash : uint8_t { kImpossible, kLastWins, kAdds };

// One axis of an index. It names a cell of the window if its mark, which is digit * scale +
// window * slope + bias, is in [0, limit). For a compact index the mark is that cell.
struct IndexAxis {
  IndexAxis() = default;
  IndexAxis(const SpanAxis& axis, bool compact);

  FastDivisor digits;
  uint32_t scale = 1;
  int slope = 0;
  int bias = 0;
  uint32_t limit = 1;
  int64_t step = 0;  // of the mark, from one window of a batch to the next
};

struct PlacePlan {
  PlacePlan(const PoolProblem& whole, const SpanProblem& spans, PlaceJob job,
            const DeviceLimits& limits);

  SpanProblem problem;
  Clash clash;
  TileGrid grid;    // over x, or over y if nothing is staged
  Seating windows;  // of a tile
  int threads = 0;
  int shared_bytes = 0;

  int index_bytes;
  bool compact;
  std::array<IndexAxis, kSpatialAxes> index_axis;
  bool is_flat;  // whether the depth is trivial and marks fit in 32 bits
  uint32_t index_limit = 1;
  Extent window_stride{};
  int input_slice;

  // From one window of a batch to the next, leaving out its place in the plane of x.
  int step_in_y = 0;
  int64_t step_in_x = 0;
  int step_in_box = 0;

  BoxLayout cells;  // of a tile of x
  int writers_offset = 0;
  int rounds = 1;   // the outer slices that a block takes one after another
  Seating vectors;  // of a box whose runs are short and whole vectors; else it has no seats
  // Windows this many apart don't overlap. Each combination of remainders is a phase.
  std::array<FastDivisor, kBoxAxes> phases;
  int phase_count = 1;

 private:
  void tile_cells(const PoolProblem& whole, PlaceJob job, const DeviceLimits& limits);
  void tile_windows(const DeviceLimits& limits);
  void seat(const Extent& tile);
};

}  // namespace pyops::cuda
