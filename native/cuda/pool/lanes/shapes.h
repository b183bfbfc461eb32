// A problem's shapes, the axis that its lanes lie along, and the shapes of a tile on its way.
#pragma once

#include "common/index_order.h"
#include "cuda/pool/lanes/rule.h"

namespace pyops::cuda {

// What a kernel keeps in a place.
struct LaneForm {
  int lanes;
  int bytes;
};

struct LaneJob {
  LaneForm form;
  bool spreads = false;  // the results are cells, as of the average's gradient
  IndexOrder order = IndexOrder::kRowMajor;
};

constexpr bool is_spatial(int b) { return b != kOuterAxis && b != kInnerAxis; }

// Axes are numbered as in a box.
struct LaneShapes : LaneJob {
  LaneShapes(const PoolProblem& problem, SmallProblem small, const LaneJob& job,
             double channel_handicap);

  [[nodiscard]] const SmallAxis& axis_at(int b) const { return rules[b - 1].axis; }
  // The source's steps for one of the target's, or the other way round if it spreads.
  [[nodiscard]] int stride_at(int b) const { return is_spatial(b) ? axis_at(b).stride : 1; }
  // The most that a tile reads.
  [[nodiscard]] Extent box_of(Extent tile) const;
  // What all lanes read.
  [[nodiscard]] Extent boxes_of(Extent tile) const;
  // Of each pass's results. Zeros for a pass that is left out.
  [[nodiscard]] std::array<Extent, kSpatialAxes> results_of(const Extent& tile) const;

  int bytes;  // of an element
  Extent source;
  Extent target;
  std::array<AxisRule, kSpatialAxes> rules;
  int lane_axis = kInnerAxis;
  Range<int> grouped{0, 0};  // the results along that axis that lanes share out
  double waste = 1;          // the lanes' work over the results'

 private:
  void choose_lane_axis(double channel_handicap);
};

struct ChosenTile {
  Extent tile;
  int threads;
};

// Nothing if none fits in shared memory.
std::optional<ChosenTile> choose_tile(const LaneShapes& shapes, const DeviceLimits& limits);

}  // namespace pyops::cuda
