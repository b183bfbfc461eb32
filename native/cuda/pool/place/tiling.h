// The tile that a block takes, and what it holds in shared memory.
#pragma once

#include <optional>

#include "cuda/pool/place/problem.h"
#include "cuda/pool/place/seating.h"

namespace pyops::cuda {

inline constexpr int kMostPlaceThreads = 512;

// The windows that a thread takes at a time.
inline constexpr int kPlaceBatch = 8;

// A warp clears this much shared memory at a time.
inline constexpr int kClearedTogether = 1024;

// Elements this narrow share a word with the rank of their window, or with the place of their tap.
inline constexpr int kPackedBytes = 2;
inline constexpr int kPackedNumbers = 1 << 16;

// What the first pass over a batch leaves for the second, in a box of the unpool gradient.
inline constexpr int kNoteBytes = kPlaceBatch * sizeof(uint16_t) + 2 * sizeof(uint32_t);

// With marks, a block's windows have ranks of this many bits, and a table with a slot for each.
inline constexpr int kSlotBits = 12;
static_assert(kMostPlaceThreads * kPlaceBatch <= 1 << kSlotBits);

// What a box holds for a cell: the element, its sum or its last writer.
constexpr int held_bytes(Clash clash, int bytes) {
  if (clash == Clash::kImpossible) return bytes;
  return clash == Clash::kLastWins ? int{sizeof(uint32_t)} : greater<int>(bytes, sizeof(float));
}

// The cells that leave a box together. Wider reads would meet in the banks.
constexpr int stored_lanes(Clash clash, int bytes) {
  return lesser(kChunkBytes / bytes, 2 * kChunkBytes / held_bytes(clash, bytes));
}

// Whether a cell holds its last writer's value under its rank.
inline bool packs_ranks(const PlaceProblem& problem) {
  return problem.method == Method::kBox && problem.job == PlaceJob::kUnpool &&
         problem.bytes <= kPackedBytes;
}

// Whether a box keeps the wider values beside it, by rank. Where many windows overlap, it reads the
// few that win from y instead.
inline bool stages_values(const PlaceProblem& problem) {
  constexpr double kFewRivals = 40;
  return problem.method == Method::kBox && problem.job == PlaceJob::kUnpool &&
         problem.clash == Clash::kLastWins && problem.bytes > kPackedBytes &&
         problem.rivals <= kFewRivals;
}

// A block's cells and the windows over them, with the positions of the first of each.
struct alignas(kChunkBytes) BlockTile {
  Tile cells;
  Tile windows;
  int64_t in_x;
  int64_t in_y;
};

// The same tile, in the form that indices are compared with.
inline constexpr int kIndexBoundsBytes = 3 * kChunkBytes;

// Where the parts of shared memory begin, in bytes. The first starts as zeros: a box, the rivals'
// notes or the table of slots.
struct SharedParts {
  int loaded = 0;  // a box of x, the windows' values, or the count of claims
  int notes = 0;   // of a box
  int tile = 0;
  int bounds = 0;
  int spares = 0;  // a box has a spare cell for each thread
};

// Each extent is the largest that any tile has.
struct PlaceTiling {
  Extent cells{};  // zeros if the tiles are of y
  Extent shift{};  // moves every tile back, so that it starts where a window does
  Extent windows{};
  Extent box{};    // the cells and, if x is searched, all others under their windows
  Extent pitch{};  // of the box in shared memory, or of x
  double blocks = 1;
  Seating::Walk walk;
  SharedParts parts;
  bool has_whole_planes = false;
  bool has_whole_slices = false;  // only the outer axis is cut
  // Whether strays are left to a second launch. Otherwise a block that meets one has its plane.
  bool needs_repair = false;
  bool prefetches_y = false;
  int threads = 0;
  int shared_bytes = 0;
  double microseconds = 0;
};

// The one that promises the least time. Nothing if no tile fits.
std::optional<PlaceTiling> best_tiling(const PlaceProblem& problem, const DeviceLimits& limits);

}  // namespace pyops::cuda
