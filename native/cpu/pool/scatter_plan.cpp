#include "cpu/pool/scatter_plan.h"

#include "common/dtype.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {
namespace {

// Coordinates and cells relative to a tile are held in 32-bit lanes.
constexpr int64_t kLargestOffset = int64_t{1} << 30;

// The most windows that reach a tile in one step along the depth.
Dims windows_reaching(const PoolProblem& problem, Dims tile) {
  for (int a = 1; a < kSpatialAxes; ++a) {
    tile[dim_of(a)] = most_windows_over(problem.axis[a], tile[dim_of(a)]);
  }
  return tile;
}

Estimate estimate(const PoolProblem& problem, int sum_bytes, int64_t ring, const Dims& tile) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const Dims windows = windows_reaching(problem, tile);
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
  const double span = real(ring - 1) * real(problem.input_plane() / depth.input) +
                      real(tile[kRow] - 1) * real(problem.axis[2].input);
  return {cycles, slice_bytes * real(ring) + real(kSpareCells * sizeof(double)) <= kScratchBytes &&
                      tile[kChannel] <= kScatterBatch && span < kLargestOffset};
}

// A batch grows outwards for as long as every tile has all the windows on the dimension before, so
// that a smaller batch uses the start of the same tables.
void plan_batch(ScatterPlan& plan, const Dims& tile) {
  const PoolProblem& problem = plan.problem;
  const Dims cells = input_shape(problem);
  const Dims windows = windows_reaching(problem, tile);
  plan.batch = {1, 1, 1, 1, tile[kChannel]};
  if (tile[kChannel] < problem.inner) plan.run_dim = kColumn;
  for (const Dim dim : {kColumn, kRow, kPlane}) {
    plan.batch[dim] = lesser(windows[dim], kScatterBatch / product(plan.batch));
    if (plan.run_dim == dim || tile[dim] < cells[dim]) break;
    if (plan.batch[dim] < output_shape(problem)[dim]) break;
  }

  const int64_t plane_cells = product(plan.sums_shape, kDepth);
  const auto table = [&](const Dims& weights) {
    const int64_t size = product(plan.batch);
    std::vector<uint32_t> entries(size + kSpareCells);
    for_each_element(plan.batch, {{}, plan.batch}, [&](const Dims& at, int64_t position) {
      entries[position] = static_cast<uint32_t>(dot(at, weights));
    });
    for (int64_t spare = 0; spare < kSpareCells; ++spare) entries[size + spare] = entries[spare];
    return entries;
  };
  plan.bases = table({plane_cells, 0, 0, 0, 1});
  if (!problem.compact()) return;
  plan.rows = table({0, 0, problem.axis[1].stride, 0, 0});
  plan.columns = table({0, 0, 0, problem.axis[2].stride, 0});
}

void plan_aim(ScatterPlan& plan) {
  const PoolProblem& problem = plan.problem;
  const auto& [depth, height, width] = problem.axis;
  const Dims& sums = plan.sums_shape;
  Aim& aim = plan.aim;
  aim.slice_pixels = static_cast<uint32_t>(sums[kRow] * sums[kColumn]);
  aim.row_pixels = static_cast<uint32_t>(sums[kColumn]);
  aim.channels = static_cast<uint32_t>(sums[kChannel]);
  aim.ring_cells = static_cast<uint32_t>(product(sums, kDepth));
  if (problem.compact()) {
    aim.splits_slices = depth.kernel > 1;
    aim.slice = Divisor(height.kernel * width.kernel);
    aim.row = Divisor(width.kernel);
    aim.taps = static_cast<uint32_t>(problem.tap_count());
    for (int a = 0; a < kSpatialAxes; ++a) {
      aim.dilation[a] = static_cast<uint32_t>(problem.axis[a].dilation);
    }
  } else {
    aim.splits_slices = sums[kDepth] > 1 && aim.slice_pixels < height.input * width.input;
    aim.splits_rows = sums[kRow] > 1 && sums[kColumn] < width.input;
    aim.slice = Divisor(height.input * width.input);
    aim.row = Divisor(width.input);
  }
}

}  // namespace

std::optional<ScatterPlan> plan_scatter(const PoolProblem& problem, const Adder& adder) {
  for (const Axis& axis : problem.axis) {
    if (problem.compact() && axis.extent() >= kLargestOffset) return std::nullopt;
  }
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
  plan_batch(plan, choice->tile);
  plan_aim(plan);
  plan.moved_bytes = (problem.input_count() + problem.output_count()) * bytes_of(problem.dtype) +
                     problem.output_count() * problem.index_bytes;
  plan.streams = should_stream(
      plan.moved_bytes, run_length(choice->tile, input_shape(problem)) * bytes_of(problem.dtype));
  return plan;
}

}  // namespace pyops::cpu::pool
