// The tile of x that a block holds in shared memory, for each job.
#pragma once

#include <optional>

#include "cuda/pool/place/place.h"
#include "cuda/pool/span_axis.h"
#include "cuda/tiling.h"

namespace pyops::cuda {

// The windows that a thread takes at a time.
inline constexpr int kPlaceBatch = 8;

// What happens where several windows name one cell.
enum class Clash : uint8_t { kImpossible, kLastWins, kAddsIntegers, kAddsFloats };

// Elements this narrow share a word with the rank of their window, or with the place of their tap.
inline constexpr int kPackedBytes = 2;
inline constexpr int kPackedNumbers = 1 << 16;

// What a box holds for a cell: the element, its sum or its last writer.
constexpr int held_bytes(Clash clash, int bytes) {
  if (clash == Clash::kImpossible) return bytes;
  return clash == Clash::kLastWins ? int{sizeof(uint32_t)} : greater<int>(bytes, sizeof(float));
}

// The cells that leave a box together. Wider reads would meet in the banks.
constexpr int stored_lanes(Clash clash, int bytes) {
  return lesser(kChunkBytes / bytes, 2 * kChunkBytes / held_bytes(clash, bytes));
}

// Otherwise each window just reads its cell.
constexpr bool holds_cells(PlaceJob job, Clash clash) {
  return job != PlaceJob::kTake &&
         (job != PlaceJob::kUnpoolGradient || clash != Clash::kImpossible);
}

struct PlaceProblem {
  PlaceProblem(const PoolProblem& whole, const SpanProblem& spans, PlaceJob job, IndexOrder order);

  // Whether an index can name a cell of its plane that is outside its window.
  [[nodiscard]] bool can_stray() const;
  // The same problem for tiles that hold whole planes and expect clashes, and so take any index.
  [[nodiscard]] PlaceProblem in_whole_planes() const;

  [[nodiscard]] bool loads_x() const {
    return job == PlaceJob::kAddFromInput || job == PlaceJob::kUnpoolGradient;
  }

  SpanProblem spans;
  PlaceJob job;
  Extent input;
  Extent output;
  int bytes;
  int index_bytes;
  bool is_signed;
  bool compact;
  bool is_float;
  bool keeps_planes = false;
  Renumbering renumbering;
  Extent phases{1, 1, 1, 1, 1};  // windows a multiple of this apart share no cell
  Clash clash = Clash::kImpossible;
};

// Each extent is the largest that any tile has.
struct CellTiling {
  Extent cells;
  Extent shift;    // moves every tile back, so that it starts where a window does
  Extent windows;  // over the cells
  Extent box;      // the cells and, if x is searched, all others under those windows
};

// Nothing if no tile fits.
std::optional<CellTiling> tile_cells(const PlaceProblem& problem, const DeviceLimits& limits);

// How the box lies in shared memory.
BoxShape shape_of_box(const PlaceProblem& problem, const Extent& box);

// A tile of y that is one contiguous run, for the jobs that hold nothing in shared memory.
Extent tile_windows(const PlaceProblem& problem, const DeviceLimits& limits);

}  // namespace pyops::cuda
