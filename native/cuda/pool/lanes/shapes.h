// A problem's shapes, and the axis that its lanes lie along.
#pragma once

#include "common/index_order.h"
#include "cuda/pool/lanes/rule.h"

namespace pyops::cuda {

// What a kernel keeps in a place.
struct LaneForm {
  int lanes;
  int bytes;
  int threads;  // of a slide, on a multiprocessor
};

enum class WalkKind : uint8_t { kAny, kDirect, kSlide };

struct LaneJob {
  LaneForm form{};
  bool spreads = false;  // the results are cells, as of the average's gradient
  IndexOrder order = IndexOrder::kRowMajor;
  int work_to_lift = 0;  // an element, beyond the usual: see costs.cpp
  bool is_misaligned = false;
  WalkKind walk = WalkKind::kAny;
};

constexpr bool is_spatial(int b) { return b != kOuterAxis && b != kInnerAxis; }

// Axes are numbered as in a box.
struct LaneShapes : LaneJob {
  LaneShapes(const PoolProblem& problem, const SmallProblem& small, const LaneJob& job);

  // False if they would be too far apart.
  bool put_lanes_along(int b);

  [[nodiscard]] bool has_vectors() const {
    return !is_misaligned && lane_axis == kInnerAxis && target[kInnerAxis] % form.lanes == 0;
  }

  [[nodiscard]] const SmallAxis& axis_at(int b) const { return rules[b - 1].axis; }
  // The source's steps for one of the target's, or the other way round if it spreads.
  [[nodiscard]] int stride_at(int b) const { return is_spatial(b) ? axis_at(b).stride : 1; }
  // Between the first items of two results that are alike.
  [[nodiscard]] int64_t items_between(int b, int results) const {
    return spreads ? results / stride_at(b) : int64_t{results} * stride_at(b);
  }
  // The most items of the source that this many neighbouring results span, and the reverse.
  [[nodiscard]] int items_of(int b, int results) const;
  [[nodiscard]] int results_within(int b, int items) const;
  // The most items that one result takes.
  [[nodiscard]] int taps_along(int b) const;

  int bytes;  // of an element
  Extent source;
  Extent target;
  std::array<AxisRule, kSpatialAxes> rules;
  int lane_axis = kInnerAxis;
  Range<int> grouped{0, 0};  // the results along that axis that lanes share out
  double waste = 1;          // the lanes' work over the results'
};

}  // namespace pyops::cuda
