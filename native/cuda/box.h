// A box of a dense five-axis array, and its place in shared memory.
#pragma once

#include <array>
#include <optional>

#include "cuda/chunks.h"
#include "cuda/fast_divide.h"

namespace pyops::cuda {

// The axes of a tile: outer, three spatial ones, inner.
inline constexpr int kBoxAxes = 5;
inline constexpr int kOuterAxis = 0;
inline constexpr int kInnerAxis = 4;
using Extent = std::array<int, kBoxAxes>;
using Strides = std::array<int64_t, kBoxAxes>;

Strides dense_strides(const Extent& shape);
int64_t volume(const Extent& extent);

// A box is a list of runs that are contiguous in the array. Each run keeps its offset from a chunk
// boundary in shared memory, so that whole chunks move whatever the array's widths and address.
struct BoxShape {
  // `chunk` elements make a chunk. With `spaced`, runs can be rounded out to whole chunks.
  BoxShape(const Extent& array, const Extent& box, int chunk, bool spaced);

  Strides pitch{};   // in shared memory, in elements
  int run_axis = 0;  // a run spans this axis and those after it
  int64_t run_length = 0;
  int64_t runs = 1;
  int64_t elements = 0;  // of shared memory, a whole number of chunks
};

// A BoxShape that fits, in the form that a block copies it by.
struct BoxLayout {
  BoxLayout() = default;
  BoxLayout(const Extent& array, const Extent& box, int chunk, bool spaced, int threads);

  // For a box that is read where it is: only `stride` and `pitch` are set, and they agree. Nothing
  // if the box spans 2^31 bytes or more.
  static std::optional<BoxLayout> in_place(const Extent& array, const Extent& box, int bytes);

  Strides stride{};  // in the array, in elements
  int64_t array_elements = 0;
  Extent pitch{};
  Extent run_weight{};  // a run's length is the dot product of these and the box's extent
  std::array<FastDivisor, kInnerAxis> runs_along{};
  int runs = 0;
  FastDivisor team;  // the threads that share a run
  int teams = 0;
  int elements = 0;
};

template <class Int, class Weight>
PYOPS_HD Weight dot(const std::array<Int, kBoxAxes>& place,
                    const std::array<Weight, kBoxAxes>& weight) {
  Weight sum = 0;
  for (int a = 0; a < kBoxAxes; ++a) sum += place[a] * weight[a];
  return sum;
}

}  // namespace pyops::cuda
