// A box of an array that each tile holds in shared memory, run by run as in box.h.
#pragma once

#include "cuda/box.h"

namespace pyops::cuda {

// What the tiles cover along one axis. With a step of 0 they all have the whole of it.
struct Stretch {
  int first;  // in the first tile; a box may hang over the array's ends
  int step;
  int size;
};

using Stretches = std::array<Stretch, kBoxAxes>;

Extent sizes_of(const Stretches& stretches);

// How such a box lies in shared memory, and about how many instructions its copy takes.
struct BoxPrice {
  BoxPrice() = default;
  BoxPrice(const Extent& array, const Stretches& stretches, int element_bytes);

  Strides pitch{};
  int64_t bytes = 0;
  double cost = 0;
};

// The array's outer slices have under 2^31 elements.
struct MovingBox {
  MovingBox() = default;
  // `pitch` is that of its BoxPrice, or of a box around it.
  MovingBox(const Extent& array, const Stretches& stretches, int element_bytes,
            const Strides& pitch, int64_t room, int threads);

  Extent array{};
  Extent stride{};  // of the array
  Extent first{};
  Extent step{};
  Extent size{};
  Extent pitch{};
  int64_t array_elements = 0;
  int room = 0;  // in bytes of shared memory

  Extent runs_along{};
  std::array<uint32_t, kInnerAxis> reciprocals{};  // of the runs after each axis, times 2^31
  Extent run_weight{};
  int run_length = 0;
  int runs = 1;
  FastDivisor team;
  int teams = 0;
};

}  // namespace pyops::cuda
