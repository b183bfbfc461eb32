#include "cuda/pool/place/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/dtype.h"

namespace pyops::cuda {
namespace {

// Tiles follow strides up to this. Longer ones leave so few windows that their halo costs nothing.
constexpr int kLongestFollowedStride = 8;
// In instructions.
constexpr double kPerWindow = 40;
constexpr double kPerAddedFloat = 15;
constexpr double kPerTap = 4;
constexpr double kPerByte = 4;
constexpr double kPerRun = 200;
constexpr double kPerBlock = 30000;
constexpr double kSlowdownOfRuns = 1.5;

Extent shape_by(const SpanProblem& spans, int SpanAxis::* size) {
  return {spans.outer, spans.axis[0].*size, spans.axis[1].*size, spans.axis[2].*size, spans.inner};
}

double product(const Extent& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies{});
}

// Unless windows keep to their taps, they may name any cell within their extent.
int phases_of(const SpanAxis& axis, bool keeps_to_taps) {
  const auto dilation = static_cast<int>(axis.dilation.divisor());
  if (dilation == 1 || !keeps_to_taps) return axis.most_windows_anywhere_over(1);
  // Dilated windows share a cell only if they are up to `most` times `apart` apart.
  const int common = std::gcd(dilation, axis.period().cells);
  const int apart = dilation / common;
  const int most =
      lesser((axis.kernel - 1) / (axis.period().cells / common), (axis.output - 1) / apart);
  int phases = most + 1;
  while (phases / std::gcd(phases, apart) <= most) ++phases;
  return phases;
}

Clash clash_of(const PlaceProblem& problem) {
  if (problem.job == PlaceJob::kUnpool || problem.job == PlaceJob::kUnpoolGradient)
    return Clash::kLastWins;
  return problem.is_float ? Clash::kAddsFloats : Clash::kAddsIntegers;
}

class CellTiler {
 public:
  explicit CellTiler(const PlaceProblem& problem) : problem_(problem), array_(problem.input) {
    granule_[kInnerAxis] = kSectorBytes / problem.bytes;
    for (int a = 0; a < kSpatialAxes; ++a) {
      const SpanAxis& axis = problem.spans.axis[a];
      const int stride = axis.period().cells;
      if (problem.keeps_planes) {
        granule_[a + 1] = axis.input;
        continue;
      }
      if (axis.period().windows > 1 || (stride > kLongestFollowedStride && !searches())) continue;
      granule_[a + 1] = stride;
      shift_[a + 1] = axis.output > 1 ? -axis.start(0) % stride : 0;
      array_[a + 1] += shift_[a + 1];
    }
  }

  [[nodiscard]] std::optional<CellTiling> tile(const DeviceLimits& limits) const {
    constexpr int kReservedBytes = 2 << 10;
    constexpr int kMostBlocks = 14;
    constexpr double kClearGain = 1.03;
    constexpr double kWorthwhileGain = 1.15;
    constexpr double kMostSearchesPerWindow = 1.6;
    const auto budget_for = [&](int blocks) {
      return limits.shared_bytes_per_multiprocessor / blocks - kReservedBytes;
    };
    // The best of the tiles that fill the GPU.
    const auto whole = static_cast<int64_t>(footprint(tiling_of(problem_.input)));
    double budget = tile_budget(whole, budget_for(kMostBlocks), limits);
    CellTiling best = fitted(budget);
    for (const int blocks : {8, 5, 3, 2}) {
      const double wider = tile_budget(whole, budget_for(blocks), limits);
      if (wider <= budget) continue;
      budget = wider;
      const CellTiling larger = fitted(budget);
      if (slowness(larger) * kClearGain < slowness(best)) best = larger;
    }
    // Fewer tiles are better still if they save enough halo.
    while (overwork(best) > kWorthwhileGain &&
           (budget = 2 * budget + kReservedBytes / 2.0) <= budget_for(2)) {
      const CellTiling larger = fitted(budget);
      if (overwork(larger) * kWorthwhileGain > overwork(best)) break;
      best = larger;
    }
    if (footprint(best) > limits.shared_bytes_per_block ||
        (searches() &&
         count(best) * product(best.windows) > kMostSearchesPerWindow * product(problem_.output)))
      return std::nullopt;
    return best;
  }

 private:
  [[nodiscard]] bool searches() const { return problem_.job == PlaceJob::kAddFromInput; }

  [[nodiscard]] CellTiling fitted(double budget) const {
    Extent cells = fit_tile(array_, granule_, budget, [&](const Extent& cut) {
      const CellTiling tiling = tiling_of(cut);
      return TilePrice{footprint(tiling), cost(tiling) + kPerBlock};
    });
    // Batches along the outer axis are then full.
    if (cells[kOuterAxis] > 3 * kPlaceBatch && cells[kOuterAxis] < array_[kOuterAxis])
      cells[kOuterAxis] -= cells[kOuterAxis] % kPlaceBatch;
    return tiling_of(cells);
  }

  [[nodiscard]] CellTiling tiling_of(const Extent& cells) const {
    CellTiling tiling{cells, {}, cells, cells};
    for (int a = 1; a <= kSpatialAxes; ++a) {
      const SpanAxis& axis = problem_.spans.axis[a - 1];
      const int stride = axis.period().cells;
      if (cells[a] >= axis.input) {
        tiling.cells[a] = tiling.box[a] = axis.input;
        tiling.windows[a] = axis.output;
      } else if (granule_[a] == stride && cells[a] % stride == 0) {
        const int reaching_in = (axis.extent - 1) / stride;
        tiling.shift[a] = shift_[a];
        tiling.windows[a] = lesser(cells[a] / stride + reaching_in, axis.output);
        if (searches()) {
          const int64_t halo = int64_t{reaching_in} * stride + greater(axis.extent - stride, 0);
          tiling.box[a] = static_cast<int>(lesser<int64_t>(cells[a] + halo, axis.input));
        }
      } else {
        tiling.windows[a] = axis.most_windows_anywhere_over(cells[a]);
        if (searches()) {
          tiling.box[a] =
              static_cast<int>(lesser<int64_t>(cells[a] + 2 * int64_t{axis.extent}, axis.input));
        }
      }
    }
    return tiling;
  }

  [[nodiscard]] double footprint(const CellTiling& tiling) const {
    const int bytes = problem_.bytes;
    const BoxShape box = shape_of_box(problem_, tiling.box);
    // Runs are padded to suit the array's strides.
    const double cells = box.runs > 1 ? static_cast<double>(box.elements) : product(tiling.box);
    double used = cells * (held_bytes(problem_.clash, bytes) + (problem_.loads_x() ? bytes : 0));
    if (problem_.job == PlaceJob::kUnpoolGradient) used += 3.5 * product(tiling.windows);
    // However little they hold, windows take time.
    constexpr double kHeldPerWindowByte = 0.5;
    return greater(used, kHeldPerWindowByte * (bytes + greater(problem_.index_bytes, 2)) *
                             product(tiling.windows));
  }

  [[nodiscard]] double cost(const CellTiling& tiling) const {
    double per_window = kPerWindow + (problem_.clash == Clash::kAddsFloats ? kPerAddedFloat : 0);
    if (searches()) per_window += kPerTap * product(shape_by(problem_.spans, &SpanAxis::kernel));
    const auto moving = [&](const Extent& array, const Extent& box, int bytes) {
      const auto runs = static_cast<double>(BoxShape(array, box, 1, /*spaced=*/false).runs);
      return product(box) * bytes * kPerByte * (runs > 1 ? kSlowdownOfRuns : 1) + runs * kPerRun;
    };
    return product(tiling.windows) * per_window +
           moving(problem_.output, tiling.windows, problem_.bytes + problem_.index_bytes) +
           moving(problem_.input, tiling.cells, problem_.bytes) +
           (searches() ? moving(problem_.input, tiling.box, problem_.bytes) : 0);
  }

  [[nodiscard]] double count(const CellTiling& tiling) const {
    double tiles = 1;
    for (int a = 0; a < kBoxAxes; ++a)
      tiles *= ceil_div(problem_.input[a] + tiling.shift[a], tiling.cells[a]);
    return tiles;
  }

  // The cost of all tiles, over that of the array as one.
  [[nodiscard]] double overwork(const CellTiling& tiling) const {
    return count(tiling) * cost(tiling) / cost(tiling_of(problem_.input));
  }

  // About the job's time over that of its bytes. Large tiles save instructions, but few of them
  // share a multiprocessor, and so its loads and stores overlap less.
  [[nodiscard]] double slowness(const CellTiling& tiling) const {
    constexpr double kInstructionsPerByte = 10;
    constexpr double kLossPerHeldByte = 0.9e-6;
    constexpr double kLossPerWindowByte = 1.7e-6;
    const int window_bytes = problem_.bytes + problem_.index_bytes;
    const double moved = product(problem_.input) * problem_.bytes * (searches() ? 2 : 1) +
                         product(problem_.output) * window_bytes;
    const double busy = count(tiling) * (cost(tiling) + kPerBlock) / kInstructionsPerByte / moved;
    return std::hypot(1, busy) * (1 + kLossPerHeldByte * footprint(tiling) +
                                  kLossPerWindowByte * product(tiling.windows) * window_bytes);
  }

  const PlaceProblem& problem_;
  Extent array_;  // shifted
  Extent granule_{1, 1, 1, 1, 1};
  Extent shift_{};
};

}  // namespace

PlaceProblem::PlaceProblem(const PoolProblem& whole, const SpanProblem& spans, PlaceJob job,
                           IndexOrder order)
    : spans(spans),
      job(job),
      input(shape_by(spans, &SpanAxis::input)),
      output(shape_by(spans, &SpanAxis::output)),
      bytes(bytes_of(whole.dtype)),
      index_bytes(job == PlaceJob::kAddFromInput ? 0 : whole.index_bytes),
      is_signed(contains(kSigned, whole.dtype)),
      compact(whole.compact()),
      is_float(contains(kFloats, whole.dtype)) {
  if (order != IndexOrder::kRowMajor) renumbering = Renumbering(whole, order);
  if (job == PlaceJob::kTake) return;
  for (int a = 0; a < kSpatialAxes; ++a)
    phases[a + 1] = phases_of(spans.axis[a], compact || index_bytes == 0);
  if (product(phases) > 1 || whole.adaptive()) clash = clash_of(*this);
}

bool PlaceProblem::can_stray() const {
  const auto is_covered = [](const SpanAxis& axis) {
    return axis.start(axis.output - 1) <= 0 && axis.cells(0).end == axis.input;
  };
  return index_bytes > 0 && !compact && job != PlaceJob::kTake &&
         !std::ranges::all_of(spans.axis, is_covered);
}

PlaceProblem PlaceProblem::in_whole_planes() const {
  PlaceProblem changed = *this;
  changed.clash = clash_of(*this);
  changed.keeps_planes = true;
  return changed;
}

std::optional<CellTiling> tile_cells(const PlaceProblem& problem, const DeviceLimits& limits) {
  return CellTiler(problem).tile(limits);
}

BoxShape shape_of_box(const PlaceProblem& problem, const Extent& box) {
  const int lanes =
      problem.loads_x() ? kChunkBytes / problem.bytes : stored_lanes(problem.clash, problem.bytes);
  return {problem.input, box, lanes, /*spaced=*/false};
}

double count_phases(const PoolProblem& problem) {
  double phases = 1;
  if (const std::optional<SpanProblem> spans = SpanProblem::of(problem)) {
    for (const SpanAxis& axis : spans->axis) phases *= phases_of(axis, problem.compact());
  }
  return phases;
}

Extent tile_windows(const PlaceProblem& problem, const DeviceLimits& limits) {
  constexpr int64_t kFewest = 128;
  constexpr int64_t kMost = 256 * kPlaceBatch;
  const Extent& array = problem.output;
  Extent tile{};
  auto room =
      static_cast<int>(lesser(greater(volume(array) / limits.multiprocessors, kFewest), kMost));
  for (int a = kInnerAxis; a >= 0; --a) {
    // Offsets in x have 31 bits.
    if (a == kOuterAxis)
      room = static_cast<int>(lesser<int64_t>(room, INT32_MAX / dense_strides(problem.input)[a]));
    const int granule = room >= kPlaceBatch ? kPlaceBatch : 1;
    const int cuts = ceil_div(array[a], room / granule * granule);
    tile[a] = room >= array[a] ? array[a] : round_up(ceil_div(array[a], cuts), granule);
    room = tile[a] == array[a] ? room / tile[a] : 1;
  }
  return tile;
}

}  // namespace pyops::cuda
