// How a strided copy is cut into tiles.
//
// A tile is a box of the copy's axes; the last along an axis overlaps the one before, so all are
// whole. On either side it is a set of equal runs of adjacent bytes, which move between global and
// shared memory in aligned chunks. That works at any alignment because a run's place in shared
// memory is congruent to its address, modulo the chunk.
//
// A run normally ends with the first axis that is cropped or padded. Where that is short and whole
// in a tile, its bound is folded: runs span what is kept of it, and the walk leaves out the rest.
#pragma once

#include "common/copy_problem.h"
#include "cuda/chunks.h"
#include "cuda/fast_divide.h"

namespace pyops::cuda {

inline constexpr int kMostCopyThreads = 160;

// Where one run of one tile lies. The block computes these into shared memory.
struct alignas(kChunkBytes) Run {
  int64_t offset;   // of its first chunk, from the operand's address
  uint32_t shared;  // of its first byte
  // The bytes that exist, from the start of the first chunk.
  uint16_t begin;
  uint16_t end;
};

template <class Entry>
struct AxisList {
  int size;
  Entry entries[CopyProblem::kMaxRank];

  void add(const Entry& entry) { entries[size++] = entry; }

  // Unrolled, since parameters are cheapest to read at fixed places.
  template <class Visit>
  PYOPS_HD void for_each(const Visit& visit) const {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
    for (int a = 0; a < CopyProblem::kMaxRank; ++a) {
      if (a == size) break;
      visit(entries[a]);
    }
  }
};

// What a step along an axis adds to each bounded coordinate.
struct Weights {
  int of[CopyProblem::kBounds];

  Weights() = default;

  explicit Weights(const CopyAxis& axis) : of{} {
    if (axis.bound != kUnbounded) of[axis.bound] = static_cast<int>(axis.weight);
  }
};

struct TileSide {
  struct TileAxis {
    FastDivisor tiles;
    int extent;
    int64_t last_start;
    int64_t stride;
    Weights weights;
  };

  struct RunAxis {
    FastDivisor runs;
    int shared_stride;
    int64_t stride;
    Weights weights;
  };

  int runs;
  int run_bytes;
  int run_start;       // relative to its first element, which flipped axes put later
  int origin;          // the tile's element 0 in shared memory, from its first run
  FastDivisor chunks;  // per run
  int table;           // where the Runs are in shared memory
  int buffer;          // where the data is
  bool bounded;        // whether any element is missing on this side
  int run_bound;       // the bound whose coordinate grows along a run, or kUnbounded
  int run_bound_stride;
  int64_t offset;
  AxisList<TileAxis> tile_axes;  // from tile to tile
  AxisList<RunAxis> run_axes;    // from run to run within a tile
};

// The folded coordinates share a word. Each has a field, whose top bit a margin sets from the first
// coordinate that is kept, or from the first after those.
inline constexpr int kFoldedBits = 10;
inline constexpr int kFoldedLimit = 1 << (kFoldedBits - 1);

struct FoldedBounds {
  uint32_t margin_before;
  uint32_t margin_after;
  uint32_t top_bits;

  [[nodiscard]] PYOPS_HD bool hold(uint32_t coordinates) const {
    return ((~(coordinates + margin_before) | (coordinates + margin_after)) & top_bits) == 0;
  }
};

// How threads share the elements of a tile. Each takes points of a pattern, and from each point
// walks along one axis in equal steps, once for each index of the repeated axis. Strides are in
// shared memory.
struct TileWalk {
  struct Axis {
    FastDivisor extent;
    int source_stride;
    int destination_stride;
    int is_walked;  // if so, its extent in the pattern is the step
    uint32_t folded_weights;
  };

  int threads;
  int points;
  int length;
  int step;
  int source_step;
  int destination_step;
  int repeats;
  int source_repeat;
  int destination_repeat;
  AxisList<Axis> pattern;
};

struct CopyTiling {
  int shared_bytes;
  int64_t tiles;
  Range<int64_t> bounds[CopyProblem::kBounds];
  Range<int64_t> source_span;
  bool pads;
  FoldedBounds folded;
  TileWalk walk;
  TileSide source;
  TileSide destination;
};

// Usable only if the tiles and the problem's weights fit an int.
CopyTiling tile_copy(const CopyProblem& problem, int multiprocessors);

}  // namespace pyops::cuda
