#include "cuda/pool/place/plan.h"

#include <algorithm>
#include <cmath>

#include "common/dtype.h"

namespace pyops::cuda {
namespace {

// Six blocks share a multiprocessor.
constexpr int kTileBytes = 37 << 10;
constexpr int kLeastRunBytes = 2 * kSectorBytes;
// What a window, a run of cells and a block cost, in bytes moved.
constexpr double kWindowCost = 16;
constexpr double kRunCost = 32;
constexpr double kBlockCost = 1024;
constexpr int kWindowsOfOneTurn = kPlaceThreads * kPlaceBatch;
// To clear and store a tile that few windows write to.
constexpr int kFewestThreads = 128;
constexpr int kMostRounds = 3;
constexpr int kLeastBlocksPerMultiprocessor = 16;

Extent shape_by(const SpanProblem& spans, int SpanAxis::* size) {
  return {spans.outer, spans.axis[0].*size, spans.axis[1].*size, spans.axis[2].*size, spans.inner};
}

Extent windows_over(const SpanProblem& spans, Extent cells) {
  for (int a = 0; a < kSpatialAxes; ++a)
    cells[a + 1] = spans.axis[a].most_windows_over(cells[a + 1]);
  return cells;
}

// The size, at most `most`, that cuts an axis into the fewest and most equal tiles.
int even_cut(int array, int most, int granule = 1) {
  if (most >= array) return array;
  return round_up(ceil_div(array, ceil_div(array, most / granule * granule)), granule);
}

// A tile of x that grows until it has enough cells or windows.
class GrowingTile {
 public:
  GrowingTile(const SpanProblem& spans, int least_run)
      : spans_(spans), array_(shape_by(spans, &SpanAxis::input)) {
    granule_[kInnerAxis] = least_run;
    for (int a = 0; a < kSpatialAxes; ++a) granule_[a + 1] = spans.axis[a].short_period();
    for (int a = kInnerAxis; a > 0; --a) {
      resize(a, lesser(round_up(least_run, granule_[a]), array_[a]));
      least_run = ceil_div(least_run, cells_[a]);
    }
  }

  Extent grown(int most_cells, int most_windows) {
    const auto room = [&] {
      return lesser(most_cells / product(cells_), most_windows / product(windows_));
    };
    // Whole planes have no halo.
    const double plane = product(array_) / array_[kInnerAxis];
    if (plane * cells_[kInnerAxis] <= most_cells && spans_.most_windows_over_a_cell() > 1) {
      for (int a = 1; a < kInnerAxis; ++a) resize(a, array_[a]);
    }
    while (grow(lesser(room(), 2.0))) {
    }
    if (std::equal(cells_.begin() + 1, cells_.end(), array_.begin() + 1))
      cells_[kOuterAxis] = even_cut(array_[kOuterAxis], greater(static_cast<int>(room()), 1));
    return cells_;
  }

 private:
  static double product(const Extent& sizes) {
    return static_cast<double>(int64_t{sizes[1]} * sizes[2]) * sizes[3] * sizes[kInnerAxis];
  }

  void resize(int a, int size) {
    cells_[a] = size;
    windows_[a] = a == kInnerAxis ? size : spans_.axis[a - 1].most_windows_over(size);
  }

  [[nodiscard]] double cost_per_cell() const {
    double runs = 1;
    bool is_cut = false;
    for (int a = kInnerAxis; a > 0; --a) {
      if (is_cut) runs *= cells_[a];
      is_cut = is_cut || cells_[a] < array_[a];
    }
    return (product(windows_) * kWindowCost + runs * kRunCost + kBlockCost) / product(cells_);
  }

  // By at most this factor, along the axis where that saves most.
  bool grow(double factor) {
    const Extent cells = cells_;
    const Extent windows = windows_;
    double least = INFINITY;
    int best = 0;
    int best_size = 0;
    for (int a = kInnerAxis; a > 0 && factor > 1; --a) {
      if (cells[a] == array_[a]) continue;
      const int size = even_cut(array_[a], static_cast<int>(cells[a] * factor), granule_[a]);
      if (size <= cells[a]) continue;
      resize(a, size);
      if (const double cost = cost_per_cell(); cost < least) {
        least = cost;
        best = a;
        best_size = size;
      }
      cells_[a] = cells[a];
      windows_[a] = windows[a];
    }
    if (best > 0) resize(best, best_size);
    return best > 0;
  }

  const SpanProblem& spans_;
  Extent array_;
  Extent granule_{1, 1, 1, 1, 1};
  Extent cells_{1, 1, 1, 1, 1};
  Extent windows_{1, 1, 1, 1, 1};
};

Clash clash_of(const PoolProblem& problem, const SpanProblem& spans, PlaceJob job) {
  if (job == PlaceJob::kTake || (spans.most_windows_over_a_cell() == 1 && !problem.adaptive()))
    return Clash::kImpossible;
  return job == PlaceJob::kAdd ? Clash::kAdds : Clash::kLastWins;
}

}  // namespace

IndexAxis::IndexAxis(const SpanAxis& axis, bool compact)
    : digits(compact ? axis.kernel : axis.input) {
  const auto [cells, windows] = axis.period();
  if (compact) {
    scale = axis.dilation.divisor();
    slope = cells;
    bias = axis.start(0);
    limit = axis.input;
    return;
  }
  // Cell c is in adaptive window j if (c + 1) * output > j * input and c * output < (j + 1) *
  // input.
  scale = windows;
  slope = -cells;
  bias = windows > 1 ? windows - 1 : -axis.start(0);
  limit = windows > 1 ? static_cast<uint32_t>(cells) + windows - 1 : axis.extent;
}

PlacePlan::PlacePlan(const PoolProblem& whole, const SpanProblem& spans, PlaceJob job,
                     const DeviceLimits& limits)
    : problem(spans),
      clash(clash_of(whole, spans, job)),
      index_bytes(whole.index_bytes),
      compact(whole.compact()),
      is_flat(greater(spans.axis[0].input, spans.axis[0].extent) == 1),
      input_slice(static_cast<int>(whole.input_plane() * whole.inner)) {
  for (int a = 0; a < kSpatialAxes; ++a) {
    index_axis[a] = IndexAxis(spans.axis[a], compact);
    index_limit *= index_axis[a].digits.divisor();
    if (int64_t{spans.axis[a].input} * spans.axis[a].period().windows > INT32_MAX) is_flat = false;
    if (clash == Clash::kAdds) phases[a + 1] = FastDivisor(spans.axis[a].most_windows_over(1));
    phase_count *= static_cast<int>(phases[a + 1].divisor());
  }
  std::ranges::copy(dense_strides(shape_by(spans, &SpanAxis::output)), window_stride.begin());
  const bool writes_x = job == PlaceJob::kAdd || job == PlaceJob::kUnpool;
  if (writes_x || clash == Clash::kLastWins) {
    tile_cells(whole, job, limits);
  } else {
    tile_windows(limits);
  }
}

void PlacePlan::seat(const Extent& tile) {
  windows = Seating(tile, kPlaceBatch);
  threads = threads_for(windows.count, kPlaceThreads);
  const Extent& step = windows.step;
  step_in_y = dot(step, window_stride);
  step_in_x = int64_t{step[kOuterAxis]} * input_slice + step[kInnerAxis];
  for (int a = 0; a < kSpatialAxes; ++a)
    index_axis[a].step = int64_t{step[a + 1]} * index_axis[a].slope;
}

void PlacePlan::tile_cells(const PoolProblem& whole, PlaceJob job, const DeviceLimits& limits) {
  const int bytes = bytes_of(whole.dtype);
  int held_bytes = clash == Clash::kAdds ? greater<int>(bytes, sizeof(float)) : bytes;
  if (job == PlaceJob::kUnpoolGradient) held_bytes = 0;
  const int cell_bytes = held_bytes + (clash == Clash::kLastWins ? int{sizeof(int)} : 0);
  const Extent array = shape_by(problem, &SpanAxis::input);
  const auto budget = static_cast<int>(tile_budget(volume(array) * cell_bytes, kTileBytes, limits));
  // Overlapping windows take as many turns as they need, since a smaller tile has more halo. Only
  // adaptive ones can be many without overlapping much.
  int most_windows = clash == Clash::kImpossible ? kWindowsOfOneTurn : INT32_MAX;
  if (whole.adaptive()) most_windows = budget;
  Extent tile =
      GrowingTile(problem, kLeastRunBytes / bytes).grown(budget / cell_bytes, most_windows);
  seat(windows_over(problem, tile));
  threads = greater(threads, kFewestThreads);
  cells = BoxLayout(array, tile, kChunkBytes / bytes, /*spaced=*/false, threads);
  step_in_box = windows.step[kOuterAxis] * cells.pitch[kOuterAxis] + windows.step[kInnerAxis];
  writers_offset = cells.elements * held_bytes;
  shared_bytes = round_up(cells.elements * cell_bytes, kClearedTogether);
  if (held_bytes > 0 && tile[kInnerAxis] < problem.inner &&
      problem.inner * bytes % kChunkBytes == 0) {
    Extent in_vectors = tile;
    in_vectors[kInnerAxis] /= kChunkBytes / held_bytes;
    vectors = Seating(in_vectors, ceil_div(static_cast<int>(volume(in_vectors)), threads));
  }
  // A box of widened sums holds few bytes of x, so a thread keeps its one seat for several.
  if (tile[kOuterAxis] == 1 && windows.count <= threads && held_bytes > bytes) {
    const int64_t spare =
        TileGrid(array, tile).count() / (limits.multiprocessors * kLeastBlocksPerMultiprocessor);
    tile[kOuterAxis] = rounds = static_cast<int>(std::clamp<int64_t>(spare, 1, kMostRounds));
  }
  grid = TileGrid(array, tile);
}

// A tile is one contiguous run of windows.
void PlacePlan::tile_windows(const DeviceLimits& limits) {
  const Extent array = shape_by(problem, &SpanAxis::output);
  Extent tile{};
  int room = static_cast<int>(std::clamp<int64_t>(volume(array) / limits.multiprocessors,
                                                  kFewestThreads, kWindowsOfOneTurn));
  for (int a = kInnerAxis; a >= 0; --a) {
    tile[a] = even_cut(array[a], room, room >= kPlaceBatch ? kPlaceBatch : 1);
    room = tile[a] == array[a] ? room / tile[a] : 1;
  }
  grid = TileGrid(array, tile);
  seat(tile);
}

}  // namespace pyops::cuda
