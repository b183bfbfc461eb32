// A copy between two strided views, with cropping or zero fill: the block moves, and how plans
// stage awkward operands.
#pragma once

#include "common/dtype.h"
#include "common/kernel.h"

namespace pyops {

// The name that staging kernels are registered under. Operands: (source, destination).
inline constexpr const char* kStridedCopy = "strided_copy";

inline constexpr int kUnbounded = -1;

struct CopyAxis {
  int64_t size = 1;
  int64_t source_stride = 0;  // in bytes
  int64_t destination_stride = 0;
  // A step along this axis adds `weight` to the coordinate that this entry of `bounds` limits.
  int bound = kUnbounded;
  int64_t weight = 0;
};

// An element is inside if each of its coordinates is within its bound. One that is outside has no
// source and is written as zero (`pads`), or has no destination and is dropped.
struct CopyProblem {
  // Each spatial axis splits in two, and an unaligned element is one more axis, of bytes.
  static constexpr int kMaxRank = PYOPS_MAX_RANK + PYOPS_MAX_SPATIAL_AXES + 1;
  static constexpr int kBounds = PYOPS_MAX_SPATIAL_AXES;
  static constexpr int kWidestElement = 16;

  int element_bytes = 1;  // a power of two that divides every stride, offset and address
  int rank = 0;
  CopyAxis axes[kMaxRank];
  // From each operand's address to where element [0, ..., 0] is, or would be if it were inside.
  int64_t source_offset = 0;
  int64_t destination_offset = 0;
  Range<int64_t> bounds[kBounds] = {{0, 1}, {0, 1}, {0, 1}};
  bool pads = false;
  Range<int64_t> source_span{};  // the bytes around its address that may be read

  void add(const CopyAxis& axis) { axes[rank++] = axis; }
  // Makes this index of an axis its index 0.
  void move_origin(int a, int64_t steps);
  // The same copy, with an axis counted from its other end.
  void flip(int a);

  [[nodiscard]] bool has_bounds() const;

  // Those outside too.
  [[nodiscard]] PYOPS_HD int64_t count() const {
    int64_t product = 1;
    for (int a = 0; a < rank; ++a) product *= axes[a].size;
    return product;
  }

  template <class T>
  PYOPS_HD void copy_one(const char* source, char* destination, int64_t position) const {
    int64_t from = source_offset;
    int64_t to = destination_offset;
    int64_t coordinates[kBounds] = {};
    for (int a = 0; a < rank; ++a) {
      const int64_t index = position % axes[a].size;
      position /= axes[a].size;
      from += index * axes[a].source_stride;
      to += index * axes[a].destination_stride;
      if (axes[a].bound != kUnbounded) coordinates[axes[a].bound] += index * axes[a].weight;
    }
    bool inside = true;
    for (int b = 0; b < kBounds; ++b) inside = inside && bounds[b].holds(coordinates[b]);
    if (!inside && !pads) return;
    *reinterpret_cast<T*>(destination + to) =
        inside ? *reinterpret_cast<const T*>(source + from) : T{};
  }
};

// The form that kernels get: no axis of size 1, none that continues another, and destination
// strides that are positive and ascend. Unless both operands are `aligned`, elements become bytes.
CopyProblem simplified(CopyProblem problem, bool aligned);

// The same copy in the widest elements that its strides allow, for addresses aligned to them.
CopyProblem widened(CopyProblem problem);

using PrepareCopy = std::function<Prepared(const CopyProblem&, pyops_device)>;

// Registers a kernel for staging and for each block move.
void add_copy_kernels(KernelList& list, const char* variant, const PrepareCopy& prepare);

struct alignas(CopyProblem::kWidestElement) WidestElement {
  uint64_t halves[2];
};

// Calls `visit(T{})` with a type of this size.
template <class Visit>
auto visit_element(int bytes, const Visit& visit) {
  if (bytes == CopyProblem::kWidestElement) return visit(WidestElement{});
  return visit_unsigned(bytes, visit);
}

}  // namespace pyops
