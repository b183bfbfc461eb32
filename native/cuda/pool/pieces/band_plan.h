// How a block shares out bands. A band is the input rows under one row of windows.
#pragma once

#include "common/index_order.h"
#include "cuda/pool/pieces/plan.h"

namespace pyops::cuda {

inline constexpr int kMostBandThreads = 256;
inline constexpr int kMostBandTaps = 4096;
// Rows are read in aligned pieces of this size.
inline constexpr int kHalfChunk = kChunkBytes / 2;
// The bands in which a thread folds the same window together.
inline constexpr int kBandsTogether = 4;

// The part of a band that is in a tile. The block computes these into shared memory.
struct alignas(kChunkBytes) Band {
  const char* aligned;  // the half chunk that holds its first byte
  int skew;
  int lap_rows;
  int all_rows;
  int skipped_bytes;  // from a lap's last row to the next one's first
  // The halves round other chunks of its first row and of its last reach outside the array.
  uint16_t first_safe_chunk;
  uint16_t safe_chunks;
  int tag;  // what these rows give an average's divisor, or an index
};

// What a step along an axis of a band adds to an address, and to a code.
struct BandStep {
  int bytes;
  int codes;
};

// A tile is some windows of some bands. Shared memory has their Bands, and then a line for each.
struct BandPlan {
  WideProblem problem;
  int bands;
  FastDivisor band_rows;  // the windows along the second axis
  FastDivisor band_slices;
  FastDivisor row_tiles;
  int tile_bands;
  int tile_windows;
  FastDivisor chunks;   // of a row in a tile
  FastDivisor results;  // of a band in a tile
  FastDivisor channels;
  // The threads that take turns at the same chunk of the bands, and at the same result.
  int readers;
  int writers;
  int row_bytes;
  bool has_whole_chunks;  // in a row. Tiles then start with one.

  // Rows are taken in the order of their indices, in laps along one of the first two axes.
  int fastest_axis;  // of an index
  BandStep row;
  BandStep lap;
  int cell_codes;
  int64_t input_bytes;
  int64_t blocks;
  int threads;
  int shared_bytes;
};

bool is_unpadded(const PoolProblem& problem);
// Whether bands take this problem, and are its fastest traversal.
bool suits_bands(const PoolProblem& problem, const DeviceLimits& limits);
// A line keeps `held_bytes` for each element.
std::optional<BandPlan> plan_bands(const WideJob& job, IndexOrder order, int held_bytes);
std::optional<Launch> prepare_bands(const PoolProblem& problem, pyops_device device,
                                    IndexOrder order = IndexOrder::kRowMajor);

}  // namespace pyops::cuda
