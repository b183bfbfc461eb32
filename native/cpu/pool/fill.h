// The gradient of a global average: each slice of dx is one pixel, over and over.
#pragma once

#include "cpu/pool/outlet.h"
#include "cpu/pool/spreader.h"

namespace pyops::cpu::pool {

// Writes each of some adjacent pixels so many times in a row.
struct Repeat {
  const char* pixels;
  int64_t pixel_bytes;  // an even number
  int64_t count;
  int64_t copies;
};

struct Filler {
  void (*repeat)(const Repeat&, char* to);
  Streaming streaming;
};

template <SimdLevel>
Filler filler();

// None for other windows, and for more channels than its buffers hold.
std::optional<Launch> prepare_fill(const PoolProblem& problem, const Spreader& spreader,
                                   const Filler& filler);

}  // namespace pyops::cpu::pool
