// A box as the runs that are contiguous in its array. They move in vectors whatever their length
// and address, and the elements at their ends move one by one.
#pragma once

#include "cuda/pool/place/seating.h"

namespace pyops::cuda {

struct Runs {
  // From one place of a seat to the next.
  struct Step {
    int in_array = 0;
    int in_box = 0;
  };

  Runs() = default;
  // In shared memory the box has these pitches, which equal the array's modulo `lanes`.
  Runs(const Extent& array, const Extent& box, const Extent& box_pitch, int lanes, int threads,
       bool rounded_out = false);

  Extent stride{};  // in the array; 0 along the axes within a run
  Extent pitch{};
  Extent weight{};  // a run's length is the dot product of these and the box's extent
  // A box that starts before this position in the array ends over a vector before the array does.
  int64_t first_near_end = 0;
  int64_t array_elements = 0;
  int run_axis = 0;
  bool are_several = false;
  bool are_alike = true;  // in their distance from a vector boundary
  // In both, the inner axis counts along a run. The runs of one seat are alike.
  Seating vectors;
  Seating ends;
  Step vector_step;
  Step end_step;  // leaves out the place within a run
};

}  // namespace pyops::cuda
