#include "cuda/pool/place/plan.h"

#include <algorithm>
#include <utility>

namespace pyops::cuda {
namespace {

// As the kernels' registers allow.
constexpr int kResidentThreads = 1024;
constexpr int kFewestThreads = 128;
constexpr int kMostPhases = 1024;
constexpr int kMostPrefetchedBytes = 14 << 10;
constexpr Extent kRowMajorAxes{kInnerAxis, 3, 2, 1, kOuterAxis};

bool has_whole_planes(const PlaceProblem& problem, const Extent& cells) {
  return std::equal(&cells[1], &cells[kInnerAxis], &problem.input[1]);
}

IndexAxis index_axis_of(const SpanAxis& axis, bool compact) {
  const auto [cells, windows] = axis.period();
  if (compact) {
    return {FastDivisor(axis.kernel), axis.dilation.divisor(), cells, axis.start(0),
            static_cast<uint32_t>(axis.input)};
  }
  if (windows == 1) {
    return {FastDivisor(axis.input), 1, -cells, -axis.start(0), static_cast<uint32_t>(axis.extent)};
  }
  // Cell c is in adaptive window j if (c + 1) * output > j * input and c * output < (j + 1) *
  // input.
  return {FastDivisor(axis.input), static_cast<uint32_t>(windows), -cells, windows - 1,
          static_cast<uint32_t>(cells) + windows - 1};
}

IndexRule index_rule_of(const PlaceProblem& problem, const Seating& windows, bool may_roam) {
  IndexRule rule;
  rule.bytes = problem.index_bytes;
  rule.compact = problem.compact;
  rule.renumbering = problem.renumbering;
  rule.roams = may_roam && !problem.compact;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SpanAxis& axis = problem.spans.axis[a];
    rule.limit *= problem.compact ? axis.kernel : axis.input;
    if (rule.roams) continue;
    rule.axis[a] = index_axis_of(axis, problem.compact);
    rule.axis[a].step = int64_t{windows.step[a + 1]} * rule.axis[a].slope;
    if (greater(axis.input, axis.extent) > 1) rule.first_axis = a;
    if (int64_t{axis.input} * axis.period().windows > INT32_MAX) rule.has_wide_marks = true;
  }
  return rule;
}

// Enters the axis's windows in the table, after `entries` others. Tells whether they fit.
bool list_padding(int a, int first_bit, int& entries, PlacePlan& plan) {
  const SpanAxis& axis = plan.axis[a - 1];
  const int stride = axis.period().cells;
  const int slack = axis.input - axis.start(0) - axis.extent;
  TapAxis& taps = plan.taps[a];
  taps.first_entry = entries;
  taps.low = ceil_div(-axis.start(0), stride);
  taps.high = greater(slack / stride, taps.low);
  for (int window = 0; window < axis.output;
       window = window == taps.low ? taps.high + 1 : window + 1) {
    if (entries == std::ssize(plan.taps_on_padding)) return false;
    uint32_t& bits = plan.taps_on_padding[entries++];
    for (int tap = 0; tap < axis.kernel; ++tap) {
      const int cell = axis.start(window) + tap * static_cast<int>(axis.dilation.divisor());
      if (cell < 0 || cell >= axis.input) bits |= 1U << (first_bit + tap);
    }
  }
  return true;
}

// Whether a word can number the taps, and another say which are on padding.
bool plan_search(const PlaceProblem& problem, PlacePlan& plan) {
  int bits = 0;
  int entries = 1;  // the first is for the outer and inner axes
  int64_t last_tap = 0;
  plan.window_pitch = plan.pitch;
  plan.is_signed = problem.is_signed;
  for (int a = 1; a <= kSpatialAxes; ++a) {
    const SpanAxis& axis = plan.axis[a - 1];
    if (axis.kernel > 32 - bits || !list_padding(a, bits, entries, plan)) return false;
    bits += axis.kernel;
    const int64_t pitch = int64_t{plan.pitch[a]} * axis.dilation.divisor();
    last_tap += (axis.kernel - 1) * pitch;
    plan.taps[a].pitch = static_cast<int>(pitch);
    plan.taps[a].last = static_cast<int>((axis.kernel - 1) * pitch);
    plan.taps[a].last_bit = 1U << (bits - 1);
    plan.window_pitch[a] =
        axis.output > 1 ? static_cast<int>(int64_t{axis.period().cells} * plan.pitch[a]) : 0;
  }
  plan.step_in_box = dot(plan.windows.step, plan.window_pitch);
  return last_tap < kPackedNumbers;
}

// Whether offsets within the tile's windows have 31 bits.
bool seat_windows(const PlaceProblem& problem, const Extent& windows, PlacePlan& plan) {
  const std::optional<BoxLayout> in_y = BoxLayout::in_place(problem.output, windows, 1);
  if (!in_y) return false;
  plan.y_pitch = in_y->pitch;
  // A batch of floats is then all in one phase.
  const Extent granule =
      problem.clash == Clash::kAddsFloats ? problem.phases : Extent{1, 1, 1, 1, 1};
  plan.windows = Seating::in_batches(windows, granule, kPlaceBatch);
  plan.step_in_y = dot(plan.windows.step, plan.y_pitch);
  plan.step_in_box =
      plan.windows.step[kOuterAxis] * plan.pitch[kOuterAxis] + plan.windows.step[kInnerAxis];
  return true;
}

// Whether the ranks fit.
bool rank_windows(const PlaceProblem& problem, const Extent& windows, PlacePlan& plan) {
  const bool is_packed = problem.job == PlaceJob::kUnpool && problem.bytes <= kPackedBytes;
  const bool is_column_major = problem.renumbering.is_needed();
  int ranks = 1;
  for (const int a : is_column_major ? kColumnMajorAxes : kRowMajorAxes) {
    if (is_packed && (a == kOuterAxis || a == kInnerAxis)) continue;
    plan.rank_pitch[a] = std::exchange(ranks, ranks * windows[a]);
    plan.rank_digits[a] = FastDivisor(windows[a]);
  }
  if (!is_packed && !is_column_major) plan.rank_pitch = plan.y_pitch;
  plan.step_in_rank = dot(plan.windows.step, plan.rank_pitch);
  return !is_packed || ranks <= kPackedNumbers;
}

void share_memory(const PlaceProblem& problem, int cells, PlacePlan& plan) {
  const auto reserve = [&](int bytes) {
    return std::exchange(plan.shared_bytes, plan.shared_bytes + round_up(bytes, kChunkBytes));
  };
  reserve(cells * held_bytes(problem.clash, problem.bytes));
  plan.shared_bytes = round_up(plan.shared_bytes, kClearedTogether);
  plan.x_offset = reserve(problem.loads_x() ? cells * problem.bytes : 0);
  plan.notes_offset =
      reserve(problem.job == PlaceJob::kUnpoolGradient ? plan.windows.count * kNoteBytes : 0);
  plan.spares_offset = plan.shared_bytes;
}

// Few blocks, or few that fit, have more threads each.
int threads_of(const PlacePlan& plan, const DeviceLimits& limits) {
  const int64_t resident =
      lesser<int64_t>(limits.shared_bytes_per_multiprocessor / (plan.shared_bytes + 1024),
                      ceil_div<int64_t>(plan.grid.count(), limits.multiprocessors));
  const auto most = static_cast<int>(kResidentThreads / greater<int64_t>(resident, 1)) / 32 * 32;
  return greater(
      threads_for(plan.windows.count, std::clamp(most, kFewestThreads, kMostPlaceThreads)),
      kFewestThreads);
}

bool plan_cells(const PlaceProblem& problem, const DeviceLimits& limits, PlacePlan& plan) {
  const std::optional<CellTiling> tiling = tile_cells(problem, limits);
  if (!tiling || !BoxLayout::in_place(problem.input, tiling->box, 1)) return false;
  const auto& [cells, shift, windows, box] = *tiling;
  Extent shifted = problem.input;
  for (int a = 0; a < kBoxAxes; ++a) shifted[a] += shift[a];
  plan.grid = TileGrid(shifted, cells);
  plan.shift = shift;
  plan.outer = problem.input[kOuterAxis];
  if (has_whole_planes(problem, cells) && cells[kInnerAxis] == problem.input[kInnerAxis])
    plan.whole_slices = cells;
  const BoxShape shape = shape_of_box(problem, box);
  // Along an axis with one cell, the pitch is that of the array and may be too long.
  for (int a = 0; a < kBoxAxes; ++a)
    plan.pitch[a] = static_cast<int>(lesser(shape.pitch[a], shape.elements));
  if (!seat_windows(problem, windows, plan)) return false;
  plan.prefetches = BoxShape(problem.output, windows, 1, /*spaced=*/false).runs == 1 &&
                    volume(windows) * (problem.bytes + problem.index_bytes) <= kMostPrefetchedBytes;

  if (problem.clash == Clash::kLastWins && !rank_windows(problem, windows, plan)) return false;
  if (problem.clash == Clash::kAddsFloats) {
    if (volume(problem.phases) > kMostPhases) return false;
    plan.phase_count = static_cast<int>(volume(problem.phases));
    for (int a = 0; a < kBoxAxes; ++a) plan.phases[a] = FastDivisor(problem.phases[a]);
  }
  if (problem.job == PlaceJob::kAddFromInput) {
    if (!plan_search(problem, plan)) return false;
  } else {
    const bool takes_strays =
        problem.clash != Clash::kImpossible && has_whole_planes(problem, cells);
    if (takes_strays) plan.needs_repair = false;
    // Atomics settle a clash between any two windows, so they need not look for strays at all.
    plan.index =
        index_rule_of(problem, plan.windows, takes_strays && problem.clash != Clash::kAddsFloats);
  }

  share_memory(problem, static_cast<int>(shape.elements), plan);
  plan.threads = threads_of(plan, limits);
  plan.shared_bytes += plan.threads * held_bytes(problem.clash, problem.bytes);
  if (problem.loads_x())
    plan.loaded = Runs(problem.input, box, plan.pitch, kChunkBytes / problem.bytes, plan.threads);
  if (problem.job != PlaceJob::kUnpoolGradient) {
    plan.stored = Runs(problem.input, cells, plan.pitch, stored_lanes(problem.clash, problem.bytes),
                       plan.threads);
  }
  return plan.shared_bytes <= limits.shared_bytes_per_block;
}

bool plan_windows(const PlaceProblem& problem, const DeviceLimits& limits, PlacePlan& plan) {
  if (plan.x_stride[kOuterAxis] > INT32_MAX) return false;
  const Extent windows = tile_windows(problem, limits);
  plan.grid = TileGrid(problem.output, windows);
  std::ranges::copy(plan.x_stride, plan.pitch.begin());
  if (!seat_windows(problem, windows, plan)) return false;
  plan.index = index_rule_of(problem, plan.windows, problem.job == PlaceJob::kTake);
  plan.threads = threads_for(plan.windows.count, kMostPlaceThreads / 2);
  return true;
}

std::optional<PlacePlan> plan_of(const PlaceProblem& problem, const DeviceLimits& limits) {
  PlacePlan plan;
  plan.clash = problem.clash;
  plan.needs_repair = problem.can_stray();
  plan.axis = problem.spans.axis;
  plan.x_stride = dense_strides(problem.input);
  plan.y_stride = dense_strides(problem.output);
  const bool fits = holds_cells(problem.job, problem.clash) ? plan_cells(problem, limits, plan)
                                                            : plan_windows(problem, limits, plan);
  if (!fits || plan.grid.count() > INT32_MAX) return std::nullopt;
  return plan;
}

// In a short job, the launch that repairs strays costs more than tiles of whole planes do.
std::optional<PlacePlan> plan_without_repair(const PlaceProblem& problem,
                                             const DeviceLimits& limits) {
  constexpr int64_t kShortJobBytes = 32 << 20;
  constexpr int kLargestTileBytes = 56 << 10;
  const int64_t plane = volume({1, problem.input[1], problem.input[2], problem.input[3], 1});
  if (plane > kLargestTileBytes ||
      volume(problem.input) * problem.bytes +
              volume(problem.output) * (problem.bytes + problem.index_bytes) >
          kShortJobBytes)
    return std::nullopt;
  const std::optional<PlacePlan> plan = plan_of(problem.in_whole_planes(), limits);
  return plan && plan->shared_bytes <= kLargestTileBytes ? plan : std::nullopt;
}

}  // namespace

std::variant<PlacePlan, Refusal> plan_place(const PoolProblem& whole, PlaceJob job,
                                            IndexOrder order, const DeviceLimits& limits) {
  if (job != PlaceJob::kAddFromInput && !whole.compact() && whole.input_plane() > INT32_MAX)
    return Refusal{"a plane has 2^31 cells or more"};
  const std::optional<SpanProblem> spans = SpanProblem::of(whole);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  const PlaceProblem problem(whole, *spans, job, order);
  const std::optional<PlacePlan> plan = plan_of(problem, limits);
  if (!plan) return Refusal{"no tile of these windows fits in a block"};
  return plan->needs_repair ? plan_without_repair(problem, limits).value_or(*plan) : *plan;
}

}  // namespace pyops::cuda
