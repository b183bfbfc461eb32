// Cuts a plane of x into runs of cells, for traversals that work on an operand in place.
//
// Each band visits all the windows that may reach it, and passes over those that name a cell of
// another. If the bands' hits don't add up to the windows, an index is bad or far from its window.
#pragma once

#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

struct Band {
  Range<int64_t> cells;
  Range<int64_t> pixels;  // of y
};

class Bands {
 public:
  // They are longer than `wanted_cells` where too many visits would otherwise be wasted.
  Bands(const PoolProblem& problem, int64_t wanted_cells);

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t most_cells() const { return most_cells_; }
  [[nodiscard]] Band at(int64_t number) const;

 private:
  [[nodiscard]] int64_t first_cell(int64_t number) const;

  Axis axis_;  // the slowest; a layer is one step along it
  int64_t layer_cells_;
  int64_t layer_pixels_;
  int64_t windows_;  // along the axis from one band to the next; 0 if bands ignore them
  int64_t count_;
  int64_t most_cells_;
};

}  // namespace pyops::cpu::pool
