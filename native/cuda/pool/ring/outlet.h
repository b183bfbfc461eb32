// How a stage's rows of dx lie in shared memory, where they leave through it.
#pragma once

#include "cuda/pool/ring/course.h"

namespace pyops::cuda {

struct OutletLayout {
  // Nothing unless the section's runs are evenly spaced.
  static std::optional<OutletLayout> of(const RingCourse& course, const RingMarch& march,
                                        const Extent& cells, int threads);

  RingOutlet outlet;  // without its room
  int64_t bytes;
  int64_t instructions;  // of a thread, to copy a stage out
};

}  // namespace pyops::cuda
