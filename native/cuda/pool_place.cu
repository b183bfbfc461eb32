#include "cuda/pool_long.h"
#include "cuda/pool_place.cuh"
#include "cuda/scatter_plain.h"
#include "cuda/unpool_plain.h"

namespace pyops::cuda {
namespace {

constexpr int kTileBytes = 36 << 10;
// Each window over a cell costs a phase, or a comparison of indices.
constexpr int kMostRivals = 128;
// What finding a window or a run of cells costs, in bytes moved.
constexpr int kWindowCost = 16;
constexpr int kRunCost = 128;

enum class Job : uint8_t { kAdd, kUnpool, kUnpoolGradient, kTake };

using PlaceKernel = void (*)(PlacePlan, PlaceOperands);

Extent shape_by(const SpanProblem& spans, int SpanAxis::* size) {
  return {spans.outer, spans.axis[0].*size, spans.axis[1].*size, spans.axis[2].*size, spans.inner};
}

Extent windows_over(const SpanProblem& spans, Extent cells) {
  for (int a = 0; a < kSpatialAxes; ++a)
    cells[a + 1] = spans.axis[a].most_windows_over(cells[a + 1]);
  return cells;
}

void set_seats(PlacePlan& plan, const Extent& windows) {
  for (int a = 1; a < kBoxAxes; ++a) plan.seats[a - 1] = FastDivisor(windows[a]);
  plan.seat_count = static_cast<int>(volume(windows));
}

int threads_of(const PlacePlan& plan) {
  constexpr int kFewestToFill = 128;  // to clear and store a tile that few windows write to
  return greater(threads_for(ceil_div(plan.seat_count, kPlaceBatch), kPlaceThreads),
                 plan.shared_bytes > 0 ? kFewestToFill : 0);
}

void tile_cells(PlacePlan& plan, int bytes, Clash clash, const DeviceLimits& limits) {
  const int held_bytes = clash == Clash::kAdds ? greater<int>(bytes, sizeof(float)) : bytes;
  const int cell_bytes = held_bytes + (clash == Clash::kLastWins ? int{sizeof(int)} : 0);
  const SpanProblem& spans = plan.problem;
  const Extent array = shape_by(spans, &SpanAxis::input);
  Extent granule{1, 1, 1, 1, 2 * kSectorBytes / bytes};
  for (int a = 0; a < kSpatialAxes; ++a) granule[a + 1] = spans.axis[a].short_period();
  const auto price = [&](const Extent& tile) {
    const BoxShape shape(array, tile, kChunkBytes / bytes, /*spaced=*/false);
    const auto windows = static_cast<double>(volume(windows_over(spans, tile)));
    const auto staged = static_cast<double>(shape.elements * cell_bytes);
    return TilePrice{greater(staged, windows),
                     staged + windows * kWindowCost + static_cast<double>(shape.runs) * kRunCost};
  };
  const Extent tile =
      fit_tile(array, granule, tile_budget(volume(array) * cell_bytes, kTileBytes, limits), price);
  plan.grid = TileGrid(array, tile);
  set_seats(plan, windows_over(spans, tile));
  const auto elements =
      static_cast<int>(BoxShape(array, tile, kChunkBytes / bytes, /*spaced=*/false).elements);
  plan.writers_offset = elements * held_bytes;
  plan.shared_bytes = round_up(elements * cell_bytes, kChunkBytes);
  plan.cells = BoxLayout(array, tile, kChunkBytes / bytes, /*spaced=*/false, threads_of(plan));
}

// A tile is one contiguous batch of windows.
void tile_windows(PlacePlan& plan) {
  const Extent array = shape_by(plan.problem, &SpanAxis::output);
  Extent tile{};
  int room = kPlaceThreads * kPlaceBatch;
  for (int a = kInnerAxis; a >= 0; --a) {
    tile[a] = ceil_div(array[a], ceil_div(array[a], room));
    room = tile[a] == array[a] ? room / tile[a] : 1;
  }
  plan.grid = TileGrid(array, tile);
  set_seats(plan, tile);
}

PlacePlan untiled_plan(const PoolProblem& problem, const SpanProblem& spans) {
  PlacePlan plan{};
  plan.problem = spans;
  plan.index_bytes = problem.index_bytes;
  plan.compact = problem.compact();
  plan.input_slice = static_cast<int>(problem.input_plane() * problem.inner);
  plan.index_limit = 1;
  for (int a = 0; a < kSpatialAxes; ++a) {
    plan.digits[a] = FastDivisor(plan.compact ? spans.axis[a].kernel : spans.axis[a].input);
    plan.phases[a] = FastDivisor(spans.axis[a].most_windows_over(1));
    plan.index_limit *= plan.digits[a].divisor();
  }
  std::ranges::copy(dense_strides(shape_by(spans, &SpanAxis::output)), plan.window_stride.begin());
  return plan;
}

PlaceKernel kernel_of(const PoolProblem& problem, bool writes_x, Clash clash) {
  if (clash == Clash::kAdds) {
    return visit_summable(problem.dtype, []<class Stored>(Stored) -> PlaceKernel {
      return place_values<Native<Stored>, Clash::kAdds>;
    });
  }
  return visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) -> PlaceKernel {
    if (clash == Clash::kLastWins)
      return writes_x ? place_values<T, Clash::kLastWins> : take_values<T, true>;
    return writes_x ? place_values<T, Clash::kImpossible> : take_values<T, false>;
  });
}

Prepared prepare_job(const PoolProblem& problem, Job job, pyops_device device) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (greater(problem.input_plane(), problem.output_plane()) * problem.inner > INT32_MAX) {
    return Refusal{"an outer slice has 2^31 elements or more"};
  }
  const int64_t rivals = job == Job::kTake ? 1 : volume(windows_over(*spans, {1, 1, 1, 1, 1}));
  if (rivals > kMostRivals) return Refusal{"over 128 windows share a cell"};

  const DeviceLimits& limits = limits_of(device);
  const int bytes = bytes_of(problem.dtype);
  PlacePlan plan = untiled_plan(problem, *spans);
  plan.phase_count = static_cast<int>(rivals);
  Clash clash = job == Job::kAdd ? Clash::kAdds : Clash::kLastWins;
  if (rivals == 1 && !problem.adaptive()) clash = Clash::kImpossible;
  const bool writes_x = job == Job::kAdd || job == Job::kUnpool;
  if (writes_x) {
    tile_cells(plan, bytes, clash, limits);
  } else {
    tile_windows(plan);
  }
  const Grid grid{plan.grid.count(), threads_of(plan), plan.shared_bytes};
  if (grid.blocks > INT32_MAX) return Refusal{"there are 2^31 tiles or more"};
  const PlaceKernel kernel = kernel_of(problem, writes_x, clash);
  const bool can_stray = job != Job::kTake && !problem.compact();
  const auto run = [=](const Call& call) {
    auto* flags = can_stray ? static_cast<uint8_t*>(call.workspace) : nullptr;
    launch(kernel, grid, call.stream, plan,
           PlaceOperands{call.data[0], call.data[1], call.data[2], flags, call.fault});
    if (!can_stray) return;
    if (job == Job::kAdd) {
      queue_repair_of_strays(problem, grid.blocks, call, limits);
    } else {
      queue_repair_of_unpooling(problem, job == Job::kUnpoolGradient, grid.blocks, call, limits);
    }
  };
  return Launch{run, can_stray ? grid.blocks : 0};
}

}  // namespace

Prepared prepare_placed_gradient(const PoolProblem& problem, pyops_device device) {
  return prepare_job(problem, Job::kAdd, device);
}

Prepared prepare_unpool(const PoolProblem& problem, pyops_device device) {
  return prepare_job(problem, Job::kUnpool, device);
}

Prepared prepare_unpool_gradient(const PoolProblem& problem, pyops_device device) {
  return prepare_job(problem, Job::kUnpoolGradient, device);
}

Prepared prepare_take(const PoolProblem& problem, pyops_device device) {
  return prepare_job(problem, Job::kTake, device);
}

}  // namespace pyops::cuda
