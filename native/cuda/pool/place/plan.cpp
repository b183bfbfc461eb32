#include "cuda/pool/place/plan.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/dtype.h"
#include "cuda/pool/place/tile_time.h"

namespace pyops::cuda {
namespace {

constexpr int kMostPhases = 1024;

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
  plan.is_signed = contains(kSigned, problem.dtype);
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

void lay_out_tiles(const PlaceProblem& problem, const PlaceTiling& tiling, PlacePlan& plan) {
  if (!problem.has_tiles_of_x()) {
    plan.grid = TileGrid(problem.output, tiling.windows);
    return;
  }
  Extent shifted = problem.input;
  for (int a = 0; a < kBoxAxes; ++a) shifted[a] += tiling.shift[a];
  plan.grid = TileGrid(shifted, tiling.cells);
  plan.shift = tiling.shift;
  plan.outer = problem.input[kOuterAxis];
  if (tiling.has_whole_slices) plan.whole_slices = tiling.cells;
}

void seat_windows(const PlaceProblem& problem, const PlaceTiling& tiling, PlacePlan& plan) {
  for (int a = 0; a < kBoxAxes; ++a)
    plan.y_pitch[a] = tiling.windows[a] > 1 ? static_cast<int>(plan.y_stride[a]) : 0;
  plan.windows = Seating(tiling.windows, tiling.walk.axis, tiling.walk.spacing);
  plan.step_in_y = dot(plan.windows.step, plan.y_pitch);
  const Extent& step = plan.windows.step;
  plan.step_in_box = step[kOuterAxis] * plan.pitch[kOuterAxis] + step[kInnerAxis];

  plan.ranks = static_cast<int>(volume(tiling.windows));
  Extent ranked = tiling.windows;
  // A rank that shares a word with its value only has to order the windows of one plane.
  const bool is_packed = packs_ranks(problem);
  if (is_packed) ranked[kOuterAxis] = ranked[kInnerAxis] = 1;
  plan.rank_pitch = rank_pitch_of(problem, ranked);
  if (is_packed) {
    plan.rank_pitch[kOuterAxis] = plan.rank_pitch[kInnerAxis] = 0;
  } else if (problem.method == Method::kBox && !stages_values(problem) &&
             !problem.renumbering.is_needed()) {
    plan.rank_pitch = plan.y_pitch;
  }
  plan.step_in_rank = dot(step, plan.rank_pitch);
  for (int a = 0; a < kBoxAxes; ++a) plan.rank_digits[a] = FastDivisor(tiling.windows[a]);
}

bool plan_box(const PlaceProblem& problem, const PlaceTiling& tiling, PlacePlan& plan) {
  if (problem.has_phases()) {
    plan.phase_count = static_cast<int>(volume(problem.phases));
    for (int a = 0; a < kBoxAxes; ++a) plan.phases[a] = FastDivisor(problem.phases[a]);
  }
  if (problem.loads_x()) {
    plan.loaded = Runs(problem.input, tiling.box, plan.pitch, kChunkBytes / problem.bytes,
                       plan.threads, /*rounded_out=*/true);
  }
  if (problem.writes_x()) {
    plan.stored = Runs(problem.input, tiling.cells, plan.pitch,
                       stored_lanes(problem.clash, problem.bytes), plan.threads);
  }
  return !problem.searches() || plan_search(problem, plan);
}

// An offset may also lead round a tile's edge. That does no harm, since it leads to a later window.
void list_rivals(const PlaceProblem& problem, const Extent& windows, PlacePlan& plan) {
  std::vector<int> offsets{0};
  for (int a = 1; a <= kSpatialAxes; ++a) {
    const auto [apart, rivals] = problem.rivalry[a - 1];
    const size_t so_far = offsets.size();
    for (int n = 1; n <= lesser(rivals, (windows[a] - 1) / apart); ++n) {
      const int step = n * apart * plan.rank_pitch[a];
      for (size_t i = 0; i < so_far; ++i)
        offsets.insert(offsets.end(), {offsets[i] - step, offsets[i] + step});
    }
  }
  std::erase_if(offsets, [](int offset) { return offset <= 0; });
  std::ranges::sort(offsets);
  const auto end = std::ranges::unique_copy(offsets, plan.rivals.begin()).out;
  plan.rival_count = static_cast<int>(end - plan.rivals.begin());
}

bool plan_rivals(const PlaceProblem& problem, const PlaceTiling& tiling, PlacePlan& plan) {
  list_rivals(problem, tiling.windows, plan);
  if (problem.writes_x()) {
    plan.stored =
        Runs(problem.input, tiling.cells, plan.pitch, kChunkBytes / problem.bytes, plan.threads);
  }
  return !plan.index.has_wide_marks;
}

bool plan_marks(const PlaceProblem& problem, const PlaceTiling& /*tiling*/, PlacePlan& plan) {
  plan.x_elements = volume(problem.input);
  if (greater(plan.x_elements, volume(problem.output)) > INT32_MAX) return false;
  plan.mark_pitch = rank_pitch_of(problem, problem.output);
  for (int a = 0; a < kBoxAxes; ++a) plan.rank_digits[a] = FastDivisor(problem.output[a]);
  return true;
}

bool plan_direct(const PlaceProblem& /*problem*/, const PlaceTiling& /*tiling*/, PlacePlan& plan) {
  return plan.x_stride[kOuterAxis] <= INT32_MAX;
}

std::optional<PlacePlan> plan_of(const PlaceProblem& problem, const PlaceTiling& tiling) {
  constexpr std::array kByMethod{plan_box, plan_rivals, plan_marks, plan_direct};
  PlacePlan plan;
  plan.method = problem.method;
  plan.clash = problem.clash;
  plan.dtype = problem.dtype;
  plan.bytes = problem.bytes;
  plan.adds = problem.job == PlaceJob::kAdd;
  plan.needs_repair = tiling.needs_repair;
  plan.sees_planes = problem.sees_planes;
  plan.stages_values = stages_values(problem);
  plan.prefetches_y = tiling.prefetches_y;
  plan.axis = problem.spans.axis;
  plan.x_stride = dense_strides(problem.input);
  plan.y_stride = dense_strides(problem.output);
  plan.pitch = tiling.pitch;
  plan.parts = tiling.parts;
  plan.shared_bytes = tiling.shared_bytes;
  plan.threads = tiling.threads;
  lay_out_tiles(problem, tiling, plan);
  seat_windows(problem, tiling, plan);
  if (!problem.searches()) plan.index = IndexRule(problem, tiling, plan.windows);
  if (tiling.blocks > INT32_MAX ||
      !kByMethod[static_cast<int>(problem.method)](problem, tiling, plan))
    return std::nullopt;
  return plan;
}

std::vector<Method> methods_for(const PlaceProblem& problem) {
  if (problem.job == PlaceJob::kTake) return {Method::kDirect};
  constexpr double kFewestCellsPerPatch = 8;
  const bool has_few_rivals = problem.rivals <= kMostRivals;
  std::vector<Method> methods;
  if (!problem.has_phases() || product(problem.phases) <= kMostPhases)
    methods.push_back(Method::kBox);
  if (problem.writes_x()) {
    const bool is_sparse = product(problem.input) >= kFewestCellsPerPatch * product(problem.output);
    if (is_sparse && has_few_rivals && !problem.searches()) methods.push_back(Method::kRivals);
  } else {
    if (problem.clash == Clash::kImpossible) methods.push_back(Method::kDirect);
    methods.push_back(has_few_rivals ? Method::kRivals : Method::kMarks);
  }
  return methods;
}

// Among disjoint windows, comparing cells is only worth it to save the repair.
bool compares_in_vain(const PlaceProblem& problem, const PlaceTiling& tiling) {
  return problem.method == Method::kRivals && !problem.writes_x() &&
         problem.clash == Clash::kImpossible && (tiling.needs_repair || !problem.can_stray);
}

// Argmax and a gradient from its index are then faster.
bool repeats_searches(const PlaceProblem& problem, const PlaceTiling& tiling) {
  constexpr double kMostSearchesPerWindow = 1.6;
  return problem.searches() &&
         tiling.blocks * product(tiling.windows) > kMostSearchesPerWindow * product(problem.output);
}

}  // namespace

std::variant<PlacePlan, Refusal> plan_place(const PoolProblem& whole, PlaceJob job,
                                            IndexOrder order, const DeviceLimits& limits) {
  if (job != PlaceJob::kAddFromInput && !whole.compact() && whole.input_plane() > INT32_MAX)
    return Refusal{"a plane has 2^31 cells or more"};
  const std::optional<SpanProblem> spans = SpanProblem::of(whole);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  std::variant<PlacePlan, Refusal> best = Refusal{"no tile of these windows fits in a block"};
  double least = INFINITY;
  // Tells whether a way without a repair might do better.
  const auto consider = [&](const PlaceProblem& way) {
    const std::optional<PlaceTiling> tiling = best_tiling(way, limits);
    if (!tiling) return false;
    if (tiling->microseconds < least && !repeats_searches(way, *tiling) &&
        !compares_in_vain(way, *tiling)) {
      if (const std::optional<PlacePlan> plan = plan_of(way, *tiling)) {
        best = *plan;
        least = tiling->microseconds;
      }
    }
    return tiling->needs_repair && way.has_tiles_of_x() &&
           tiling->microseconds - second_launch_microseconds() < least;
  };
  const PlaceProblem problem(whole, *spans, job, order);
  for (const Method method : methods_for(problem)) {
    const PlaceProblem way = problem.by(method);
    if (consider(way)) consider(way.seeing_planes());
  }
  return best;
}

}  // namespace pyops::cuda
