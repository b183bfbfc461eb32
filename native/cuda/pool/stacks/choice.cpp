// Which stacks take a problem, if any.
#include <algorithm>
#include <cmath>

#include "cuda/pool/stacks/costs.h"

namespace pyops::cuda::stacks {
namespace {

Extent tile_within(const Stacking& stack, int shared_bytes) {
  const auto price = [&](const Extent& tile) {
    const Boxes boxes = stack.boxes_of(tile);
    return TilePrice{stack.lay_out(boxes).end - kStackHeaderBytes,
                     price_of_tile(stack, tile, boxes)};
  };
  return fit_tile(stack.whole, stack.granule, shared_bytes - kStackHeaderBytes, price);
}

// For a march, with at most a vector a thread.
Extent slice_within(const Stacking& stack, int threads) {
  constexpr int kUsualLength = 32;
  const int along = stack.march_axis;
  const int length = lesser(stack.whole[along], round_up(kUsualLength, stack.granule[along]));
  return fit_tile(stack.held(stack.whole), stack.granule, threads, [&](Extent tile) {
    tile[along] = length;
    const Boxes boxes = stack.boxes_of(tile);
    return TilePrice{std::ranges::max(stack.vectors_of(boxes)), price_of_tile(stack, tile, boxes)};
  });
}

// Long marches repeat few slices, and short ones fill the GPU.
int march_length(const Stacking& stack, Extent tile, double resident) {
  const int along = stack.march_axis;
  const int slices = stack.whole[along];
  const int steps_to_start = 2 * stack.lines[along].axis.kernel + 2;
  tile[along] = slices;
  const double waves_per_part = stack.blocks(tile) / resident;
  int best = slices;
  double least = INFINITY;
  for (int parts = 1; parts <= slices; parts += ceil_div(parts, 4)) {
    const int length = lesser(slices, round_up(ceil_div(slices, parts), stack.granule[along]));
    const double waves = waves_per_part * ceil_div(slices, length);
    const double steps = (waves < 4 ? std::ceil(waves) : waves + 0.5) * (length + steps_to_start);
    if (steps < least) {
      least = steps;
      best = length;
    }
  }
  return best;
}

struct Offer {
  Form form;
  Extent tile;
  int threads = 0;
  double time = INFINITY;
};

// Of stacks that leave room for at least so many blocks on a multiprocessor.
Offer offer_of(const Stacking& stack, int blocks, const DeviceLimits& limits) {
  const int most_threads = stack.most_threads() / blocks;
  int room = limits.shared_bytes_per_block;
  if (!stack.marches)
    room = lesser(room, limits.shared_bytes_per_multiprocessor / blocks - kReservedBytes);
  Extent tile = stack.marches ? slice_within(stack, most_threads) : tile_within(stack, room);
  const Boxes boxes = stack.boxes_of(tile);
  if (stack.lay_out(boxes).end > room) return {};
  int threads = most_threads;
  if (stack.marches) {
    threads = round_up(static_cast<int>(std::ranges::max(stack.vectors_of(boxes))), kWarpSize);
    if (threads > most_threads) return {};
    tile[stack.march_axis] = march_length(
        stack, tile, limits.multiprocessors * stack.resident_blocks(boxes, threads, limits));
  }
  if (stack.blocks(tile) > INT32_MAX) return {};
  return {{stack.lane_axis, stack.has_channel_vectors, stack.marches},
          tile,
          threads,
          time_of_stacks(stack, tile, threads, limits)};
}

// Larger blocks have thinner halos. They grow while that pays.
Offer best_size_of(const Stacking& stack, const DeviceLimits& limits) {
  if (!stack.is_possible()) return {};
  Offer best;
  for (int blocks = stack.marches ? 4 : 8; blocks > 0; blocks /= 2) {
    const Offer offer = offer_of(stack, blocks, limits);
    if (offer.time > 1.1 * best.time) break;
    if (offer.time < best.time) best = offer;
  }
  return best;
}

// Codes have seven bits, and coordinates need room for a stack past the end.
bool suits(const SmallAxis& axis) {
  return greater(axis.kernel, axis.stride) <= StackPlan::kLastCode && axis.dilation <= 1 << 10 &&
         axis.input <= 1 << 30;
}

bool overlaps(const SmallAxis& axis) { return axis.kernel > axis.stride; }

}  // namespace

std::optional<StackPlans> choose_plans(const PoolProblem& problem, IndexOrder order,
                                       double rival_microseconds, const DeviceLimits& limits) {
  constexpr double kLeastTime = 1.2 * kStartOfStacks;
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small || problem.adaptive() || !std::ranges::all_of(small->axis, suits) ||
      std::ranges::none_of(small->axis, overlaps) || greater(small->outer, small->inner) > 1 << 30)
    return std::nullopt;
  const double time_to_beat = rival_microseconds * kMicrosecond;
  if (time_to_beat < kLeastTime) return std::nullopt;

  const auto stacking = [&](Form form) { return Stacking(*small, problem.dtype, order, form); };
  const auto improve = [&](Offer& best, int lane_axis, bool has_channel_vectors) {
    for (const bool marches : {false, true}) {
      const Offer offer = best_size_of(stacking({lane_axis, has_channel_vectors, marches}), limits);
      if (offer.time < best.time) best = offer;
    }
  };
  Offer any;
  for (int a = 0; a < kBoxAxes; ++a) {
    if (small->input()[a] > 1) improve(any, a, false);
  }
  Offer aligned = any;
  improve(aligned, kInnerAxis, true);
  // Other addresses stay with stacks even where that is slower, since they must add in one order.
  if (any.threads == 0 || aligned.time > time_to_beat) return std::nullopt;

  const auto plan_of = [&](const Offer& offer) {
    return make_plan(stacking(offer.form), offer.tile, offer.threads);
  };
  const std::optional<StackPlan> for_any = plan_of(any);
  const auto for_aligned = aligned.form.has_channel_vectors ? plan_of(aligned) : for_any;
  if (!for_any || !for_aligned) return std::nullopt;
  return StackPlans{*for_aligned, *for_any};
}

}  // namespace pyops::cuda::stacks
