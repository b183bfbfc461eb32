// Adds windows with many channels and few taps in whole vectors: each tap takes the lanes whose
// index names it. That is quicker than aiming, and adds in the same order.
#pragma once

#include "cpu/pool/adder.h"
#include "cpu/pool/prefetcher.h"

namespace pyops::cpu::pool {

bool gains_by_matching(const PoolProblem& problem, const Adder& adder, int64_t channels);

class Matcher {
 public:
  // `held` is the shape of the sums, which are a ring of slices for each plane.
  Matcher(const PoolProblem& problem, const Adder& adder, const Dims& held, const Call& call,
          void* sums);

  // Returns how many windows named an open cell. The first open slice is so many into the ring.
  int64_t add(const Box& windows, const Box& open, int64_t ring_slot, Prefetcher& prefetcher);

 private:
  const PoolProblem& problem_;
  const Adder& adder_;
  int64_t ring_;
  Dims sums_pitch_;
  Dims dy_pitch_;
  Dims weights_;  // of an index, from tap to tap
  Matching job_;
};

}  // namespace pyops::cpu::pool
