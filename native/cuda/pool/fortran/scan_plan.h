// How the windows of a scan are shared out. A thread takes a batch of them, side by side along the
// channels where there are many, and else along the slowest axis.
#pragma once

#include <optional>

#include "cuda/pool/index_order.h"
#include "cuda/pool/span_axis.h"

namespace pyops::cuda {

// Offsets and channels count words. Trivial axes come last.
struct Scan {
  struct Axis {
    SpanAxis span;
    FastDivisor seats;
    int x_stride;
    uint32_t tap_stride;
    int y_stride;
    int shift;             // of its digit in a code, which counts from the first tap on the input
    uint32_t code_weight;  // in the index, of the code without the digits below this one
    uint32_t cell_weight;
    uint32_t tap_weight;
  };

  uint32_t threads;
  int channels;
  // Channels are cut into slabs, so that overlapping windows meet in the cache.
  FastDivisor lanes;
  FastDivisor slabs;
  int slab_channels;
  // From one window of a batch to the next: along the channels, or else along the first axis.
  int channel_step;
  // Along the first axis: the batches whose windows are alike and evenly spaced, and their steps.
  Range<int> even_batches;
  uint32_t x_step;
  uint32_t index_step;
  std::array<Axis, kSpatialAxes> axis;
  bool is_flat;  // whether the last axis is trivial
  int x_slice;
  int y_slice;
  int index_bytes;
};

// A word holds `per_word` channels. Nothing if 16 bits can't number a window's taps.
std::optional<Scan> plan_scan(const PoolProblem& problem, const IndexWeights& weights, int per_word,
                              int batch);

}  // namespace pyops::cuda
