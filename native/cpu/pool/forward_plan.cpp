#include "cpu/pool/forward_plan.h"

#include <algorithm>

#include "common/dtype.h"
#include "cpu/pool/fold.h"
#include "cpu/pool/route.h"
#include "cpu/pool/tuning.h"

namespace pyops::cpu::pool {
namespace {

PlannedPass plan_pass(const PoolProblem& problem, const Reducer& reducer, const PassShape& shape) {
  const Axis& axis = problem.axis[shape.axis];
  const int64_t item = shape.item_bytes;
  const int64_t run = greater<int64_t>(shape.picked, 1) * item;
  PlannedPass planned{
      .pass = {.taps = shape.taps,
               .tap_pitch = shape.spacing * axis.dilation * item,
               .item_bytes = item,
               .halves = shape.halves,
               .picked_items = shape.picked,
               .pick_bytes = reducer.pick_bytes},
      .walk = Walk({}, run),
      .beats = shape.halves ? ceil_div<int64_t>(shape.taps * item, reducer.vector_bytes) : 1,
      .axis = shape.axis};
  if (reducer.locate != nullptr) {
    planned.pass.tag_step =
        static_cast<uint32_t>(shape.spacing << tag_shift(problem, reducer.ties, shape.axis));
  }
  const int64_t lanes = shape.picked > 0 ? item / reducer.pick_bytes : 0;
  if (axis.adaptive) {
    planned.listed_steps = shape.steps();
    planned.walk.repeat(
        {shape.steps(), {.scratch = run, .table = shape.picked * lanes, .cell = 1}});
  } else {
    for (int64_t lane = 0; lane < shape.picked * lanes; ++lane) {
      planned.picks[lane] =
          static_cast<uint8_t>(lane / lanes * shape.stride * lanes + lane % lanes);
    }
    // Only the plainest pass may take its steps as one run.
    const int64_t table = shape.picked > 0 || shape.halves ? 0 : run;
    planned.walk.repeat({shape.steps(), {run, run * shape.stride, table}});
  }
  planned.walk.repeat({shape.lines, {shape.items_held * item, shape.items_in * item}});
  return planned;
}

// False if one window doesn't fit in scratch, or if tiles cost more than `to_beat`.
bool plan_tiles(ForwardPlan& plan, double to_beat) {
  const PoolProblem& problem = plan.problem;
  const Reducer& reducer = plan.reducer;
  std::optional<TileChoice> best;
  for (int gathered_axes = kSpatialAxes; gathered_axes >= 0; --gathered_axes) {
    const Route route(problem, reducer, gathered_axes);
    // An axis that isn't pooled is the same whether it is gathered or not.
    const bool repeats = gathered_axes < kSpatialAxes - 1 &&
                         problem.axis[gathered_axes].input == 1 &&
                         problem.axis[gathered_axes].kernel == 1;
    if (repeats || !route.is_possible()) continue;
    const auto choice = cheapest_tile(
        output_shape(problem), reducer.gathered_lanes,
        [&](const Dims& tile) { return route.estimate(tile); }, to_beat);
    if (choice && choice->cycles < to_beat) {
      to_beat = choice->cycles;
      best = choice;
      plan.gathered_axes = gathered_axes;
    }
  }
  if (!best) return false;

  const Route route(problem, reducer, plan.gathered_axes);
  plan.tile = best->tile;
  plan.cycles = best->cycles;
  // Slices that windows share are read again while they are still in a cache.
  const bool shares_slices = problem.axis[0].extent() > problem.axis[0].stride;
  plan.grid = TileGrid(output_shape(problem), plan.tile,
                       shares_slices ? TileGrid::kDepthFirst : TileGrid::kMemoryOrder);
  plan.gathered_shape = route.gathered_shape(plan.tile);
  int64_t listed_at = kScratchBytes;
  plan.reduced_pitch = dense_pitches(route.for_each_pass(plan.tile, [&](const PassShape& shape) {
    PlannedPass& planned = plan.passes.emplace_back(plan_pass(problem, reducer, shape));
    if (planned.listed_steps > 0) planned.listed_at = listed_at -= listed_bytes(shape);
  }));
  if (const int64_t bytes = route.row_table_bytes(plan.tile)) plan.row_table_at = listed_at - bytes;
  return true;
}

void plan_folding(ForwardPlan& plan) {
  const PoolProblem& problem = plan.problem;
  plan.gathered_axes = kSpatialAxes;
  plan.tile = {1, 1, 1, 1,
               lesser(problem.inner, kMostFoldedBytes / plan.reducer.accumulator_bytes)};
  plan.grid = TileGrid(output_shape(problem), plan.tile, TileGrid::kMemoryOrder);
  plan.reduced_pitch = dense_pitches(plan.tile);
  int64_t window_bytes = plan.tile[kChannel] * bytes_of(problem.dtype);
  for (const Axis& axis : problem.axis) window_bytes *= lesser(axis.kernel, axis.input);
  const int64_t least_bytes = greater(
      kLeastPieceBytes, kLeastPiecePixels * plan.tile[kChannel] * plan.reducer.accumulator_bytes);
  plan.pieces =
      std::clamp<int64_t>(window_bytes / least_bytes, 1, ceil_div(kFoldedPieces, plan.grid.size()));
  plan.piece_bytes =
      round_up(plan.tile[kChannel] * plan.reducer.accumulator_bytes, kPassSlideBytes);
}

// A table of `entry(coordinates)` for a tile's dimensions after `axes`, and some to spare. It
// always has a row.
template <class T, class Entry>
std::vector<T> plan_table(ForwardPlan& plan, int axes, const Entry& entry) {
  Dims shape = plan.tile;
  const int first_dim = lesser<int>(dim_of(axes), kColumn);
  std::fill_n(shape.begin(), first_dim, 1);
  plan.table_pitch = dense_pitches(shape);
  std::fill_n(plan.table_pitch.begin(), first_dim, 0);
  if (plan.row_table_at != 0) return {};

  const int64_t size = product(shape);
  const int64_t planes = axes == 0 ? lesser(kShortestTable / size, plan.tile[kPlane]) : 0;
  std::vector<T> table(size * greater<int64_t>(planes, 1) + kOverrunBytes / sizeof(T), 1);
  Dims pixels = shape;
  pixels[kChannel] = 1;
  for_each_element(shape, {{}, pixels}, [&](const Dims& at, int64_t position) {
    std::fill_n(&table[position], shape[kChannel], static_cast<T>(entry(at)));
  });
  if (planes > 1) {
    plan.table_planes = planes;
    plan.table_pitch[kPlane] = size;
    for (int64_t i = size; i < size * planes; ++i) table[i] = table[i - size];
  }
  return table;
}

void plan_divisors(ForwardPlan& plan) {
  const PoolProblem& problem = plan.problem;
  int& axes = plan.parted_axes = kSpatialAxes;
  if (plan.pieces == 0 && problem.tap_count() <= 1 << 24) {
    axes = untabled_axes(problem, plan.tile);
    // The table has a row anyway.
    if (plan.tile[kColumn] == problem.axis[2].output) axes = lesser(axes, kSpatialAxes - 1);
  }
  if (plan.row_table_at != 0) axes = kSpatialAxes - 1;
  plan.divisors = plan_table<float>(plan, axes, [&](const Dims& at) {
    int64_t divisor = 1;
    for (int a = axes; a < kSpatialAxes; ++a) {
      divisor *= problem.axis[a].divisor(at[dim_of(a)], problem.count_include_pad);
    }
    return divisor;
  });
}

// False if indices within a tile are too far apart for 32-bit lanes.
bool plan_indices(ForwardPlan& plan) {
  const PoolProblem& problem = plan.problem;
  const Dims weights = index_weights(problem, plan.reducer.numbering);
  const int untabled =
      problem.input_plane() <= INT32_MAX / 8 ? untabled_axes(problem, plan.tile) : kSpatialAxes;
  double spread = 0;
  for (int a = 0; a < kSpatialAxes; ++a) {
    const bool is_tabled = a >= lesser(untabled, kSpatialAxes - 1);
    const int64_t span = span_of(problem.axis[a], is_tabled ? plan.tile[dim_of(a)] : 1);
    spread += static_cast<double>(span - 1) * static_cast<double>(weights[dim_of(a)]);
  }
  if (!problem.compact() && spread > INT32_MAX) return false;

  plan.locate.index_bytes = problem.index_bytes;
  uint32_t counted = 0;  // what the next axis's term already adds for each tap of this one
  for (int rank = kSpatialAxes - 1; rank >= 0; --rank) {
    const int a = axis_at(plan.reducer.ties, rank);
    const Axis& axis = problem.axis[a];
    const int dim = dim_of(a);
    const int64_t weight = (problem.compact() ? 1 : axis.dilation) * weights[dim];
    plan.locate.shift[rank] = plan.tag_shift[a] = tag_shift(problem, plan.reducer.ties, a);
    plan.locate.weight[rank] = static_cast<uint32_t>(weight) - counted;
    counted = static_cast<uint32_t>(weight) << tag_bits(axis);
    plan.last_tap_cell += (axis.kernel - 1) * weight;
    if (!problem.compact()) plan.cell_pitch[dim] = weights[dim];
    const bool is_tabled =
        a >= untabled ||
        (dim == kColumn && (plan.tile[dim] == axis.output || plan.row_table_at != 0));
    if (axis.adaptive && !is_tabled) plan.parted_axes = greater(plan.parted_axes, a + 1);
  }
  if (!problem.compact()) {
    plan.window_cells = plan_table<int32_t>(plan, untabled, [&](const Dims& at) {
      int64_t cell = 0;
      for (int a = 0; a < kSpatialAxes; ++a) {
        cell +=
            (problem.axis[a].start(at[dim_of(a)]) - problem.axis[a].start(0)) * weights[dim_of(a)];
      }
      return cell;
    });
  }
  return true;
}

// Blocks of results must each be one run. Finding an index is too slow to wait for a stream too.
bool suits_streaming(const ForwardPlan& plan) {
  const PoolProblem& problem = plan.problem;
  const int parted = plan.parted_axes;
  if (problem.index_bytes > 0 || parted == kSpatialAxes ||
      (parted > 0 && product(plan.tile, 0, dim_of(parted - 1)) > 1))
    return false;
  const int64_t run = run_length(plan.tile, output_shape(problem));
  const int bytes = plan.reducer.result_bytes;
  return (run == product(plan.tile) || 2 * run * plan.reducer.accumulator_bytes > kBurstBytes) &&
         should_stream(problem.output_count() * bytes, run * bytes);
}

std::variant<ForwardPlan, Refusal> plan_with(const PoolProblem& problem, const Reducer& reducer) {
  if (reducer.locate != nullptr && tag_bits(problem) > reducer.most_tag_bits) {
    return Refusal{"the window has too many taps to tag"};
  }
  double taps = 1;
  for (const Axis& axis : problem.axis) taps *= static_cast<double>(axis.kernel);
  if (taps > reducer.most_taps) return Refusal{"the window has too many taps for an exact sum"};
  ForwardPlan plan;
  plan.problem = problem;
  plan.reducer = reducer;
  const double folding = folding_cycles(problem, reducer);
  if (!plan_tiles(plan, folding)) {
    if (folding == kNever) return Refusal{"the window's taps are too far apart for a tile"};
    plan_folding(plan);
    plan.cycles = folding;
  }
  plan.moved_bytes = (problem.input_count() + problem.output_count()) * bytes_of(problem.dtype) +
                     problem.output_count() * problem.index_bytes;
  if (problem.reduction == Reduction::kAverage) plan_divisors(plan);
  if (reducer.locate != nullptr && !plan_indices(plan)) {
    return Refusal{"a window spans 2^31 cells or more"};
  }
  plan.streams = suits_streaming(plan);
  return plan;
}

}  // namespace

std::variant<ForwardPlan, Refusal> plan_forward(const PoolProblem& problem,
                                                const std::vector<Reducer>& reducers) {
  std::variant<ForwardPlan, Refusal> best = Refusal{"its sums lack the range or the accuracy"};
  const auto consider = [&](const PoolProblem& form) {
    for (const Reducer& reducer : reducers) {
      auto planned = plan_with(form, reducer);
      const auto* plan = std::get_if<ForwardPlan>(&planned);
      const auto* rival = std::get_if<ForwardPlan>(&best);
      if (rival == nullptr || (plan != nullptr && plan->cycles < rival->cycles)) {
        best = std::move(planned);
      }
      // Wider sums can fold windows that narrow ones could only tile.
      if (plan != nullptr &&
          (form.tap_count() <= reducer.longest_chain || form.tap_count() < kLeastFoldedTaps))
        return;
    }
  };
  consider(problem);
  const PoolProblem merged = with_whole_axes_merged(problem);
  const auto is_row_major = [](const Reducer& reducer) {
    return reducer.ties == IndexOrder::kRowMajor;
  };
  if (merged.axis[2].input > problem.axis[2].input && std::ranges::all_of(reducers, is_row_major))
    consider(merged);
  return best;
}

}  // namespace pyops::cpu::pool
