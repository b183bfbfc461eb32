#include "cpu/pool/scatter_plan.h"

#include "common/dtype.h"
#include "cpu/pool/matcher.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {
namespace {

Estimate estimate(const PoolProblem& problem, int sum_bytes, int64_t ring, const Dims& tile) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  Dims windows = most_windows_over(problem, tile);
  windows[kDepth] = 1;
  const Axis& depth = problem.axis[0];
  const double steps = real(depth.output) / real(depth.input);
  const double visits = steps * real(windows[kPlane] * windows[kChannel]) * real(windows[kRow]) *
                        real(windows[kColumn]);
  const double slice_bytes = real(product(tile) * sum_bytes);
  const double far_share = cost::far_share(slice_bytes * real(ring));
  const int element_bytes = bytes_of(problem.dtype);
  const double traffic =
      real(product(tile) * element_bytes) + visits * (element_bytes + problem.index_bytes);

  double cycles = cost::kTile + visits * cost::kScatteredWindow;
  cycles += 3 * slice_bytes * far_share * cost::kFarByte;
  cycles += cost::of_traffic(traffic) + cost::of_runs(tile, input_shape(problem), element_bytes);
  for (const int bytes : {element_bytes, problem.index_bytes}) {
    cycles += steps * cost::of_runs(windows, output_shape(problem), bytes);
  }
  Dims held = tile;
  held[kDepth] = ring;
  return {cycles, can_aim_into(problem, held, sum_bytes)};
}

}  // namespace

std::optional<ScatterPlan> plan_scatter(const PoolProblem& problem, const Adder& adder) {
  const int64_t ring = lesser(problem.axis[0].extent(), problem.axis[0].input);
  Dims slice = input_shape(problem);
  slice[kDepth] = 1;
  const auto choice = cheapest_tile(slice, 64 / bytes_of(problem.dtype), [&](const Dims& tile) {
    return estimate(problem, adder.sum_bytes, ring, tile);
  });
  if (!choice) return std::nullopt;

  ScatterPlan plan;
  plan.problem = problem;
  plan.adder = adder;
  plan.grid = TileGrid(slice, choice->tile, TileGrid::kMemoryOrder);
  plan.sums_shape = choice->tile;
  plan.sums_shape[kDepth] = ring;
  plan.matches = gains_by_matching(problem, adder, choice->tile[kChannel]);
  if (!plan.matches) plan.aiming = plan_aiming(problem, plan.sums_shape, adder.aim);
  plan.moved_bytes = (problem.input_count() + problem.output_count()) * bytes_of(problem.dtype) +
                     problem.output_count() * problem.index_bytes;
  plan.streams = should_stream(
      plan.moved_bytes, run_length(choice->tile, input_shape(problem)) * bytes_of(problem.dtype));
  return plan;
}

}  // namespace pyops::cpu::pool
