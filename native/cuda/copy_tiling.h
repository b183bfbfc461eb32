// How a strided copy is cut into tiles.
//
// A tile is a box of the copy's axes. On either side it is a set of equal runs of adjacent bytes,
// which move between global and shared memory in aligned chunks. That works at any alignment
// because a run's place in shared memory is congruent to its address, modulo the chunk.
#pragma once

#include "common/copy_problem.h"
#include "cuda/fast_divide.h"
#include "cuda/knob.h"

namespace pyops::cuda {

inline constexpr int kChunkBytes = 16;

// Where one run of one tile lies. The block computes these into shared memory.
struct alignas(kChunkBytes) Run {
  int64_t offset;   // of its first chunk, from the operand's address
  uint16_t shared;  // of its first byte
  // The bytes that exist, from the start of the first chunk.
  uint16_t begin;
  uint16_t end;
  uint16_t at_edge;  // whether its chunks reach outside the source
};

struct TileSide {
  struct Axis {
    FastDivisor runs;  // how many a tile has along this axis: 1 if it lies within the run
    int shared_stride;
    int64_t stride;
  };

  int runs;
  int run_bytes;
  int run_start;       // relative to its first element, which flipped axes put later
  FastDivisor chunks;  // per run
  int table;           // where the Runs are in shared memory
  int buffer;          // where the data is
  int cut_axis;        // the axis whose end may cut a run short, or -1
  bool bounded;        // whether elements outside the bounds are missing on this side
  int run_bound;       // the bound whose coordinate grows along a run, or kUnbounded
  int run_bound_stride;
  int64_t offset;
  Axis axes[CopyProblem::kMaxRank];
};

// How threads share the elements of a tile. Each takes points of a pattern, and from each point
// walks along one axis in equal steps.
struct TileWalk {
  struct Axis {
    FastDivisor extent;
    int source_stride;  // in shared memory
    int destination_stride;
  };

  int points;
  int rank;
  int walked_axis;  // its extent in the pattern is the step
  int walked_extent;
  Axis axes[CopyProblem::kMaxRank];
};

struct CopyTiling {
  struct Axis {
    FastDivisor tiles;
    int extent;
    int bound;
    int64_t size;
    int64_t weight;
  };

  int rank;
  int threads;
  int shared_bytes;
  bool fills_zeros;
  int64_t tiles;
  Range<int64_t> bounds[CopyProblem::kBounds];
  Range<int64_t> source_span;
  Axis axes[CopyProblem::kMaxRank];
  TileSide source;
  TileSide destination;
  TileWalk walk;
};

CopyTiling tile_copy(const CopyProblem& problem, int multiprocessors);

}  // namespace pyops::cuda
