#include "cuda/pool/lanes/direct.h"

#include <cmath>

#include "cuda/pool/lanes/costs.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 128;

// On the axis where the fewest lanes repeat the work of others.
LaneShapes with_best_lanes(LaneShapes shapes) {
  constexpr std::array<double, kBoxAxes> kHandicaps{1, 1.05, 1.05, 1.05, 1.1};
  const Strides strides = dense_strides(shapes.target);
  LaneShapes best = shapes;
  double least = INFINITY;
  for (int b = 0; b < kBoxAxes; ++b) {
    if (!shapes.put_lanes_along(b)) continue;
    if (shapes.has_vectors()) return shapes;
    // A lane's runs must be long enough for a warp.
    const double run =
        static_cast<double>(strides[b]) * shapes.target[b] * shapes.bytes / shapes.form.lanes;
    shapes.waste *= 1 + kSectorBytes / run;
    if (shapes.waste * kHandicaps[b] >= least) continue;
    least = shapes.waste * kHandicaps[b];
    best = shapes;
  }
  return best;
}

// False if the lanes are too far apart, or too many.
bool plan_threads(const LaneShapes& shapes, DirectWalkPlan& plan) {
  const int lanes = shapes.form.lanes;
  const auto [begin, end] = shapes.grouped;
  const int far_steps = (end - begin) / lanes;
  const int far_end = begin + far_steps;
  const int near_end = far_end + ((end - begin) % lanes != 0 ? 1 : 0);
  Extent threads = shapes.target;
  threads[shapes.lane_axis] -= end - near_end;
  if (!plan.pitch_of(shapes, far_steps) || volume(threads) > INT32_MAX) return false;
  plan.lane_axis = shapes.lane_axis;
  plan.stretch_ends = {begin, far_end, near_end};
  plan.skipped = {end - lanes - far_end, lanes + far_end - near_end};
  plan.far_steps = far_steps;
  plan.step = plan.pitch_of(shapes, 1).value_or(LanePitch{});
  for (int b = 0; b < kBoxAxes; ++b) plan.threads_along[b] = FastDivisor(threads[b]);
  plan.thread_count = static_cast<uint32_t>(volume(threads));
  plan.threads = kThreads;
  plan.blocks = ceil_div<int64_t>(plan.thread_count, kThreads);
  return true;
}

// False if a stride, or the span of a window, is too long.
bool plan_addresses(const LaneShapes& shapes, DirectWalkPlan& plan) {
  for (int b = 0; b < kInnerAxis; ++b) {
    const bool moves = greater(shapes.source[b], shapes.target[b]) > 1;
    if (moves && greater(plan.source_stride[b], plan.target_stride[b]) > UINT32_MAX) return false;
    plan.source_pitch[b] = static_cast<uint32_t>(plan.source_stride[b]);
    plan.target_pitch[b] = static_cast<uint32_t>(plan.target_stride[b]);
  }
  int64_t span = 0;
  for (int digit = 0; digit < kSpatialAxes; ++digit) {
    const int a = axis_at(shapes.order, digit);
    const SmallAxis& axis = plan.rules[a].axis;
    const int64_t pitch = plan.source_stride[a + 1] * shapes.bytes;
    span += (shapes.items_of(a + 1, 1) - 1) * pitch;
    plan.tap_pitch[digit] = static_cast<uint32_t>(pitch) * axis.dilation;
    plan.tap_codes[digit] = plan.index.per_tap[a];
    plan.taps[a] = {axis.start(0), axis.stride, axis.kernel, axis.input};
  }
  return span <= UINT32_MAX;
}

}  // namespace

std::optional<DirectWalkPlan> plan_direct(const PoolProblem& problem, const LaneJob& job,
                                          const DeviceLimits& limits) {
  const std::optional<SmallProblem> small = narrowed_for_lanes(problem);
  if (!small) return std::nullopt;
  const LaneShapes shapes = with_best_lanes({problem, *small, job});
  const double cycles = direct_cycles(problem, shapes, limits);
  if (std::isinf(cycles)) return std::nullopt;
  DirectWalkPlan plan{};
  static_cast<LanePlan&>(plan) = LanePlan(problem, shapes, cycles);
  if (!plan_threads(shapes, plan) || !plan_addresses(shapes, plan)) return std::nullopt;
  return plan;
}

}  // namespace pyops::cuda
