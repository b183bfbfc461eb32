// The copy that brings an operand into the layout that a kernel reads, or back.
#pragma once

#include "common/copy_problem.h"
#include "ops/overlap.h"

namespace pyops {

// Between two layouts of one shape and dtype, which isn't empty.
inline CopyProblem copy_between(const Tensor& source, const Tensor& destination) {
  CopyProblem problem;
  problem.element_bytes = bytes_of(source.dtype);
  problem.source_span = byte_span(source);
  for (int a = 0; a < source.rank; ++a) {
    problem.add({source.shape[a], source.strides[a], destination.strides[a]});
  }
  return simplified(problem, is_aligned(source) && is_aligned(destination));
}

}  // namespace pyops
