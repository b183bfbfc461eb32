// A copy between two strided views of one shape: how plans stage awkward operands.
#pragma once

#include "common/portable.h"
#include "pyops.h"

namespace pyops {

// The name that its kernels are registered under. Operands: (source, destination).
inline constexpr const char* kStridedCopy = "strided_copy";

struct CopyProblem {
  // An unaligned array is copied as bytes, along one more axis.
  static constexpr int kMaxRank = PYOPS_MAX_RANK + 1;

  int element_bytes = 1;  // 1, 2, 4 or 8
  int rank = 0;
  int64_t shape[kMaxRank] = {};
  int64_t source_strides[kMaxRank] = {};  // in elements
  int64_t destination_strides[kMaxRank] = {};

  [[nodiscard]] PYOPS_HD int64_t count() const {
    int64_t product = 1;
    for (int a = 0; a < rank; ++a) product *= shape[a];
    return product;
  }

  template <class T>
  PYOPS_HD void copy_one(const T* source, T* destination, int64_t position) const {
    for (int a = rank - 1; a >= 0; --a) {
      source += position % shape[a] * source_strides[a];
      destination += position % shape[a] * destination_strides[a];
      position /= shape[a];
    }
    *destination = *source;
  }
};

}  // namespace pyops
