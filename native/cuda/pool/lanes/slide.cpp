#include "cuda/pool/lanes/slide.h"

#include <bit>

#include "cuda/pool/lanes/slide_shape.h"

namespace pyops::cuda {
namespace {

// False if there are too many blocks.
bool plan_cuts(const LaneShapes& shapes, const SlideShape& shape, SlidePlan& plan) {
  plan.blocks = 1;
  for (int b = kInnerAxis; b >= 0; --b) {
    const SlideSide& side = shape.sides[b];
    const auto [before, groups, after] = shape.tiles_along(shapes, b);
    const int64_t tiles = int64_t{before + groups + after} * side.result_step;
    if (tiles > INT32_MAX / plan.blocks) return false;
    plan.cuts[b] = {.tiles = FastDivisor(tiles),
                    .later_tiles = FastDivisor(plan.blocks),
                    .result_step = FastDivisor(side.result_step),
                    .item_step = FastDivisor(side.item_step),
                    .length = shapes.target[b],
                    .reach = side.reach(),
                    .span = shape.group_span(shapes, b),
                    .lone_before = before,
                    .groups = groups,
                    .grouped = shape.grouped_along(shapes, b)};
    plan.blocks *= tiles;
  }
  return true;
}

void plan_passes(const LaneShapes& shapes, const SlideShape& shape, SlidePlan& plan) {
  plan.channels = FastDivisor(shape.sides[kInnerAxis].results);
  int item_pitch = shape.sides[kInnerAxis].results;
  for (int b = kSpatialAxes; b > 1; --b) {
    const SlideSide& side = shape.sides[b];
    plan.passes[b - 2] = {FastDivisor(side.items), FastDivisor(side.results),
                          shapes.rules[b - 1].tap_step / side.item_step * item_pitch};
    item_pitch *= side.results;
  }
  plan.crosses_rows = !has_no_windows(shapes.axis_at(2));
}

// False if a block slides too far for 32-bit offsets, or its lanes lie too far apart.
bool plan_pitches(const LaneShapes& shapes, const SlideShape& shape, SlidePlan& plan) {
  plan.lane_axis = shapes.lane_axis;
  plan.slide_axis = shape.slide_axis(shapes);
  plan.rounds = shape.rounds;
  const SlideSide& side = shape.sides[plan.slide_axis];
  const int results = shape.rounds > 0 ? side.reach() : side.result_step;
  const int64_t items =
      shape.rounds > 0 ? shapes.items_between(plan.slide_axis, results) : side.item_step;
  const int64_t slice = items * plan.source_stride[plan.slide_axis] * shapes.bytes;
  const int64_t step = results * plan.target_stride[plan.slide_axis];
  if (shape.slices() - 1 > UINT32_MAX / slice || shape.steps() - 1 > UINT32_MAX / step)
    return false;
  plan.slide = {static_cast<uint32_t>(slice), static_cast<uint32_t>(step),
                plan.index_pitch_of(plan.slide_axis, items)};
  if (shapes.grouped.begin == shapes.grouped.end) return true;
  const std::optional<LanePitch> lanes =
      plan.pitch_of(shapes, shape.lane_span(shapes, plan.lane_axis));
  plan.lanes = lanes.value_or(LanePitch{});
  return lanes.has_value();
}

void plan_room(const LaneForm& form, const SlideShape& shape, SlidePlan& plan) {
  const SlideRoom room = shape.room(form);
  plan.threads = shape.threads();
  plan.shared_bytes = static_cast<int>(room.end);
  plan.buffers = room.buffers;
  plan.chunk_pitch = room.chunk_pitch;
  plan.gap_shift = shape.leaves_gaps ? std::countr_zero(unsigned{kPlacesPerGap}) : 31;
  plan.rings = room.rings;
  plan.ring_bytes = shape.ring_slots * kWarpSize * form.bytes;
}

}  // namespace

std::optional<SlidePlan> plan_slide(const PoolProblem& problem, const LaneJob& job,
                                    const DeviceLimits& limits) {
  const std::optional<SmallProblem> small = narrowed_for_lanes(problem);
  if (!small) return std::nullopt;
  const std::optional<ChosenSlide> chosen = choose_slide(problem, *small, job, limits);
  if (!chosen) return std::nullopt;
  const auto& [shapes, shape, cycles] = *chosen;
  SlidePlan plan{};
  static_cast<LanePlan&>(plan) = LanePlan(problem, shapes, cycles);
  plan_passes(shapes, shape, plan);
  plan_room(job.form, shape, plan);
  if (!plan_cuts(shapes, shape, plan) || !plan_pitches(shapes, shape, plan)) return std::nullopt;
  return plan;
}

}  // namespace pyops::cuda
