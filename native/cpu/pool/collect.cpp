#include "cpu/pool/collect.h"

#include <atomic>
#include <cstring>

#include "common/pool_plain.h"
#include "cpu/pool/aimer.h"
#include "cpu/pool/take.h"
#include "cpu/pool/tile_loop.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

struct CollectPlan {
  PoolProblem problem;
  Collector collector;
  TileGrid grid;  // of x
  AimingPlan aiming;
  int64_t moved_bytes;
};

// Returns how many windows found their cells.
int64_t collect(const CollectPlan& plan, const Call& call, Range<int64_t> tiles) {
  const PoolProblem& problem = plan.problem;
  const Collector& loops = plan.collector;
  const int bytes = bytes_of(problem.dtype);
  const Dims pitch = dense_pitches(plan.aiming.held);
  alignas(64) std::array<char, kScratchBytes> cells;
  std::memset(&cells[product(plan.aiming.held) * bytes], 0, kSpareCells * bytes);
  TileLoop loop;
  Aimer aimer(problem, plan.aiming, call.data[1]);
  const auto prefetch = [&](Prefetcher& prefetcher, const Box& tile) {
    const Box windows = windows_over(problem, tile);
    prefetcher.add(call.data[0], bytes, input_shape(problem), tile);
    prefetcher.add(call.data[1], problem.index_bytes, output_shape(problem), windows);
    prefetcher.add(call.data[2], bytes, output_shape(problem), windows);
  };
  loop.run(plan.grid, tiles, plan.moved_bytes, prefetch, [&](const Box& tile) {
    loop.transfer(input_shape(problem), tile, 0, pitch, loops.loaded_lanes,
                  [&](const Block& block) { loops.load(block, call.data[0], cells.data()); });
    aimer.open(tile);
    aimer.for_each_batch(windows_over(problem, tile), Direction::kBackwards, loop.prefetcher(),
                         [&](const Aimed& aimed) {
                           loops.collect(aimed.batch, aimed.targets, aimed.spare_cell,
                                         &cells[aimed.origin * bytes], call.data[2]);
                         });
  });
  return aimer.hits();
}

Estimate estimate(const PoolProblem& problem, const Dims& tile) {
  const Dims windows = most_windows_over(problem, tile);
  const int bytes = bytes_of(problem.dtype);
  const auto tile_bytes = static_cast<double>(product(tile) * bytes);
  double visits = 1;
  for (const int64_t count : windows) visits *= static_cast<double>(count);
  const bool fits = can_aim_into(problem, tile, bytes);
  double cycles = cost::kTile + visits * cost::kScatteredWindow +
                  2 * tile_bytes * cost::far_share(tile_bytes) * cost::kFarByte +
                  cost::of_traffic(tile_bytes + visits * (bytes + problem.index_bytes)) +
                  cost::of_runs(tile, input_shape(problem), bytes);
  for (const int each : {bytes, problem.index_bytes}) {
    cycles += cost::of_runs(windows, output_shape(problem), each);
  }
  return {cycles, fits};
}

// Whether `take.h`, which reads x in place, is likely the slower.
bool gains_by_tiles(const PoolProblem& problem, Reading reading) {
  const int64_t cells_per_window = problem.input_plane() / problem.output_plane();
  const bool is_dense = cells_per_window <= kMostCollectedBytes / bytes_of(problem.dtype);
  if (reading == Reading::kKeeps || !may_share_cells(problem)) return is_dense && problem.compact();
  // With stride 1, most windows meet a mark that has just been set, and wait for it.
  const bool crowds = cells_per_window < 2 && !has_disjoint_windows(problem);
  if (has_marks_in_bands(problem)) return is_dense && (problem.compact() || crowds);
  // Its marks give threads only whole outer slices to share.
  const bool is_large = problem.input_count() * bytes_of(problem.dtype) >= kLeastPrefetchedBytes;
  return is_dense || (is_large && problem.outer < kMarkedSlices / 4);
}

// For column-major indices that are bad or outside their windows.
Launch collect_plainly(const PoolProblem& problem, Reading reading) {
  constexpr IndexOrder kOrder = IndexOrder::kColumnMajor;
  const int64_t cells = problem.input_plane() * problem.inner;
  const int64_t mark_bytes = reading == Reading::kClears ? cells : 0;
  const auto run = [=](const Call& call) {
    const int bytes = bytes_of(problem.dtype);
    auto* is_read = static_cast<bool*>(call.workspace);
    for (int64_t outer = 0; outer < problem.outer; ++outer) {
      const char* x = static_cast<const char*>(call.data[0]) + outer * cells * bytes;
      std::fill_n(is_read, mark_bytes, false);
      for (int64_t item = problem.output_plane() * problem.inner - 1; item >= 0; --item) {
        const int64_t pixel = pixel_at(problem, kOrder, item / problem.inner);
        const int64_t channel = item % problem.inner;
        const int64_t position = (outer * problem.output_plane() + pixel) * problem.inner + channel;
        const int64_t index = load_index(call.data[1], problem.index_bytes, position);
        const int64_t cell =
            cell_of(problem, problem.window_at(pixel), to_row_major(problem, kOrder, index));
        const int64_t target = cell * problem.inner + channel;
        char* y = static_cast<char*>(call.data[2]) + position * bytes;
        if (cell == kBadIndex) {
          call.fault.record(index);
        } else if (mark_bytes > 0 && std::exchange(is_read[target], true)) {
          std::memset(y, 0, bytes);
        } else {
          std::memcpy(y, x + target * bytes, bytes);
        }
      }
    }
  };
  return {run, mark_bytes};
}

// `anywhere` takes over if an index is bad, or far from its window.
Prepared prepare_tiles(const PoolProblem& problem, const Collector& collector, Launch anywhere) {
  const int bytes = bytes_of(problem.dtype);
  const auto choice = cheapest_tile(input_shape(problem), 64 / bytes,
                                    [&](const Dims& tile) { return estimate(problem, tile); });
  if (!choice) return Refusal{"a window spans too many cells"};
  CollectPlan plan{
      problem, collector, TileGrid(input_shape(problem), choice->tile, TileGrid::kMemoryOrder),
      plan_aiming(problem, choice->tile, collector.aim),
      problem.input_count() * bytes + problem.output_count() * (bytes + problem.index_bytes)};
  const int64_t workspace_bytes = anywhere.workspace_bytes;
  auto run = [plan = std::move(plan), anywhere = std::move(anywhere)](const Call& call) {
    std::atomic<int64_t> found = 0;
    parallel_for(call.threads, plan.grid.size(), plan.moved_bytes,
                 [&](int64_t begin, int64_t end) { found += collect(plan, call, {begin, end}); });
    if (found != plan.problem.output_count()) anywhere.run(call);
  };
  return Launch{std::move(run), workspace_bytes};
}

}  // namespace

Prepared prepare_collect(const PoolProblem& problem, const Collector& collector) {
  if (!gains_by_tiles(problem, collector.reading)) return Refusal{"reading x in place is faster"};
  const auto in_place =
      collector.reading == Reading::kKeeps ? prepare_take : prepare_unpool_gradient;
  return prepare_tiles(problem, collector, std::get<Launch>(in_place(problem, {})));
}

Prepared prepare_column_major_collect(const PoolProblem& problem, Collector collector) {
  if (auto refusal =
          make_column_major(problem, collector.reading == Reading::kClears, collector.aim))
    return *refusal;
  return prepare_tiles(problem, collector, collect_plainly(problem, collector.reading));
}

}  // namespace pyops::cpu::pool
