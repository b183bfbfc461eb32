// A thread works on several results at once, one in each lane. Lanes lie evenly spaced along one
// axis, where their windows are alike, so the thread finds its taps once for all of them, whatever
// the array's widths and address. Near the ends of that axis all lanes do the same.
#pragma once

#include "cuda/pool/lanes/shapes.h"

namespace pyops::cuda {

// From one lane to the next.
struct LanePitch {
  uint32_t source;  // in bytes
  uint32_t target;  // in elements
  uint32_t index;   // in a plane index
};

inline constexpr int kMostLaneTaps = 1 << 14;

// Divides in one instruction. Exact while dividend times divisor is within 2^28.
struct CodeDivisor {
  CodeDivisor() = default;
  explicit CodeDivisor(int64_t divisor)
      : multiplier(static_cast<uint32_t>(ceil_div(int64_t{1} << 32, divisor * kChunkBytes))) {}

  uint32_t multiplier = 0;
};

// A code counts a window's taps, in the order of the index. Its first digit is the slowest.
struct IndexForm {
  int bytes;
  bool is_reversed;
  std::array<uint32_t, kSpatialAxes> per_cell;
  std::array<int, kSpatialAxes> per_tap;
  // A tap's distance from the first is the dot product of the steps and the whole slices, rows and
  // taps before it. They may wrap.
  std::array<CodeDivisor, 2> codes_after;
  std::array<uint32_t, kSpatialAxes> step;
};

// The evenly spaced windows of a plain axis, cut to [0, end).
struct alignas(kChunkBytes) Spans {
  [[nodiscard]] PYOPS_HD Taps at(int window) const {
    const int from = start + window * stride;
    const int first = greater(from, 0);
    return {first, lesser(from + kernel, end) - first, first - from};
  }

  int start;
  int stride;
  int kernel;
  int end;
};

struct LanePlan {
  LanePlan() = default;
  LanePlan(const PoolProblem& problem, const LaneShapes& shapes, double cycles);

  // Of lanes this many results apart. Nothing if that is too far for 32 bits.
  [[nodiscard]] std::optional<LanePitch> pitch_of(const LaneShapes& shapes, int results) const;

  [[nodiscard]] uint32_t index_pitch_of(int b, int64_t items) const {
    return is_spatial(b) ? static_cast<uint32_t>(items) * index.per_cell[b - 1] : 0;
  }

  // What an axis adds to the plane index of a window's first tap. It wraps in the padding.
  [[nodiscard]] PYOPS_HD uint32_t start_along(int a, int window) const {
    return rules[a].start_of(window) * index.per_cell[a];
  }

  // Whether lanes could be neighbouring channels, which move as vectors from these addresses.
  [[nodiscard]] bool can_adjoin(const void* source, const void* target, const void* indices) const;

  double cycles = 0;  // see costs.h
  int threads = 0;
  int shared_bytes = 0;
  int64_t blocks = 0;
  Strides source_stride{};
  Strides target_stride{};
  int vector_lanes = 0;   // 0 unless lanes lie along channels that they divide
  int bytes = 0;          // of an element
  bool adjoin = false;    // in this launch
  bool is_plain = false;  // every rule
  bool count_include_pad = false;
  int uniform_terms = 0;  // of every average, or 0 if they differ
  std::array<AxisRule, kSpatialAxes> rules{};
  IndexForm index{};
};

template <class Plan>
Plan for_addresses(Plan plan, const void* source, const void* target, const void* indices) {
  plan.adjoin = plan.can_adjoin(source, target, indices);
  return plan;
}

// Nothing if a coordinate or a code would overflow.
std::optional<SmallProblem> narrowed_for_lanes(const PoolProblem& problem);

}  // namespace pyops::cuda
