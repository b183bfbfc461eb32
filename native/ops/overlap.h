// Whether strided arrays share memory. None of them may be empty.
#pragma once

#include "ops/tensor.h"

namespace pyops {

// The bytes from the lowest element to the end of the highest, relative to element [0, ..., 0].
Range<int64_t> byte_span(const Tensor& tensor);
bool overlaps_itself(const Tensor& tensor);
// Whether a byte of `a` is one of `b`, which starts `distance` bytes later.
bool overlap(const Tensor& a, const Tensor& b, int64_t distance);

}  // namespace pyops
