// The max gradient from x for stride 1, without indices.
//
// A window's maximum is the maximum of one of its rows. So passes along W, H and D each note which
// tap won, and dy then goes back through those choices, one axis at a time and all in vectors.
#pragma once

#include "cpu/pool/reducer.h"

namespace pyops::cpu::pool {

// One axis's pass over the elements [begin, end) of scratch, in place and in whole vectors.
struct Leg {
  int64_t taps;
  int64_t tap_pitch;
  int64_t begin;
  int64_t end;
  Lookahead ahead;
};

// Vector loops over cells that hold keys as wide as the dtype on the way there, and float32 sums on
// the way back. Their beats are vectors.
struct Retracer {
  int vector_bytes = 0;
  // Every key is above zero, which stands for padding.
  void (*load_keys)(const KeyOrder&, const Block&, const void* x, void* cells) = nullptr;
  void (*choose)(const Leg&, void* cells, uint8_t* winners) = nullptr;
  void (*load_sums)(const Block&, const void* dy, uint32_t* cells) = nullptr;
  void (*route)(const Leg&, uint32_t* cells, const uint8_t* winners) = nullptr;
  void (*finish)(const Block&, const uint32_t* cells, void* dx) = nullptr;
};

// Without loops for a dtype that isn't summed in float32.
template <SimdLevel>
Retracer retracer_for(pyops_dtype dtype);

Prepared prepare_retrace(const PoolProblem& problem, const Retracer& retracer);

}  // namespace pyops::cpu::pool
