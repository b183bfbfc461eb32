// The ways to reduce a tile of windows: their passes, and what they are likely to cost.
#pragma once

#include <bit>

#include "common/dtype.h"
#include "cpu/pool/forward_plan.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {

// One pass along an axis, over scratch seen as [lines][items][item_bytes].
struct PassShape {
  int axis;
  int64_t taps;
  int64_t spacing;  // in taps of the window
  int64_t stride;
  int64_t item_bytes;
  int64_t lines;
  int64_t items_in;
  int64_t items_out;   // computed in each line
  int64_t items_held;  // from line to line in the result
  int64_t picked = 0;  // items that one vector yields, if more than one and there is a stride
  bool halves = false;

  [[nodiscard]] int64_t steps() const { return ceil_div(items_out, greater<int64_t>(picked, 1)); }

  [[nodiscard]] double cycles(int64_t vector_bytes, double store) const {
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    if (halves) {
      const double vectors = real(ceil_div(taps * item_bytes, vector_bytes));
      return real(lines * items_out) * (cost::kHalvedWindow + vectors * cost::kHalvedVector);
    }
    int64_t vectors = items_out * ceil_div(item_bytes, vector_bytes);
    if (picked > 0) {
      vectors = steps();
    } else if (stride == 1) {
      vectors = ceil_div(items_out * item_bytes, vector_bytes);
    }
    return real(lines * vectors) * (real(taps) * cost::kScratchTap + store);
  }
};

// The scratch that lists an adaptive pass's windows: its spans, and then its picks.
inline int64_t listed_bytes(const PassShape& pass) {
  const int64_t picks = pass.picked > 0 ? pass.steps() * pass.picked * pass.item_bytes : 0;
  return round_up<int64_t>(pass.steps() * int64_t{sizeof(Span)} + picks + Pass::kMostPicks, 64);
}

// A table of divisors or of cells spans the last axes, where a tile has all their windows. These
// are the others.
inline int untabled_axes(const PoolProblem& problem, const Dims& tile) {
  int axes = kSpatialAxes;
  while (axes > 0 && tile[dim_of(axes - 1)] == problem.axis[axes - 1].output &&
         product(tile, dim_of(axes - 1)) <= kLongestTable) {
    --axes;
  }
  return axes;
}

// One way to reduce the axes: so many by gathering, and the rest by passes.
class Route {
 public:
  Route(const PoolProblem& problem, const Reducer& reducer, int gathered_axes)
      : problem_(problem),
        reducer_(reducer),
        gathered_axes_(gathered_axes),
        halves_rows_(gains_by_halving()) {}

  [[nodiscard]] bool is_possible() const {
    double taps = 1;
    double chain = 0;
    double footprint = 1;
    for (int a = 0; a < kSpatialAxes; ++a) {
      const Axis& axis = problem_.axis[a];
      if (a < gathered_axes_) {
        taps *= static_cast<double>(axis.kernel);
      } else {
        // A pass works in place, so it can't have more windows than cells.
        if (axis.adaptive && axis.output > axis.input) return false;
        chain += static_cast<double>(a == kSpatialAxes - 1 && halves_rows_ ? halved_chain()
                                                                           : axis.kernel - 1);
        footprint *= static_cast<double>(greater(axis.extent(), axis.stride));
      }
    }
    return taps <= kMostGatheredTaps && footprint <= kScratchBytes &&
           taps + chain <= static_cast<double>(reducer_.longest_chain);
  }

  [[nodiscard]] Dims gathered_shape(Dims tile) const {
    for (int a = gathered_axes_; a < kSpatialAxes; ++a) {
      tile[dim_of(a)] = span_of(problem_.axis[a], tile[dim_of(a)]);
    }
    if (problem_.axis[2].adaptive || halves_rows_) return tile;
    // Rows of whole strides let one loop run on from row to row.
    const Axis& width = problem_.axis[2];
    if (gathered_axes_ < kSpatialAxes &&
        items_per_pick(width, tile[kChannel] * reducer_.accumulator_bytes, width.stride) > 0) {
      tile[kColumn] = round_up(tile[kColumn], width.stride);
    }
    return tile;
  }

  // Returns the shape of scratch after the last pass.
  template <class Visit>
  Dims for_each_pass(const Dims& tile, const Visit& visit) const {
    Dims held = gathered_shape(tile);
    for (int a = gathered_axes_; a < kSpatialAxes; ++a) {
      const Axis& axis = problem_.axis[a];
      if (axis.kernel == 1 && axis.stride == 1) continue;
      int64_t covered = 1;
      do {
        const auto [taps, spacing] = next_round(a, covered);
        covered += (taps - 1) * spacing;
        const int64_t stride = covered == axis.kernel ? axis.stride : 1;
        const int64_t items_out =
            covered == axis.kernel ? tile[dim_of(a)]
                                   : span_of(axis, tile[dim_of(a)]) - (covered - 1) * axis.dilation;
        const PassShape pass = shape_pass(held, a, taps, spacing, stride, items_out);
        held[dim_of(a)] = pass.items_held;
        visit(pass);
      } while (covered < axis.kernel);
    }
    return held;
  }

  [[nodiscard]] Estimate estimate(const Dims& tile) const {
    if (halves_rows_ && tile[kChannel] < problem_.inner) return {kNever, false};
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const int64_t scratch_bytes = product(gathered_shape(tile)) * reducer_.accumulator_bytes;
    const double far_share = cost::far_share(real(scratch_bytes));
    const double store = cost::kStore + 2 * far_share * cost::kFarByte * reducer_.vector_bytes;

    Dims cells = tile;
    Dims gathered = tile;
    int64_t taps = 1;
    int64_t parts = 1;
    for (int a = 0; a < kSpatialAxes; ++a) {
      const Axis& axis = problem_.axis[a];
      const int dim = dim_of(a);
      cells[dim] = lesser(span_of(axis, tile[dim]), axis.input);
      if (a < gathered_axes_) {
        cells[dim] = lesser(cells[dim], tile[dim] * axis.kernel);
        taps *= axis.kernel;
        if (axis.adaptive) parts *= tile[dim];
      } else {
        gathered[dim] = cells[dim];
      }
    }
    const auto loop = [&](const Dims& box, bool by_pixel, double per_vector) {
      const int outside = by_pixel || tile[kChannel] < problem_.inner ? kChannel : kColumn;
      const int64_t vectors = ceil_div<int64_t>(product(box, outside), reducer_.gathered_lanes);
      return real(product(box, 0, outside)) * (cost::kRun + real(vectors) * per_vector);
    };
    const double widening =
        real(reducer_.gathered_lanes * int64_t{reducer_.accumulator_bytes}) / reducer_.vector_bytes;
    const double tap_cycles =
        (cost::kGatheredTap + reducer_.tap_cycles) * (taps > reducer_.most_quick_taps ? 2 : 1);
    double cycles = cost::kTile + real(parts - 1) * cost::kPart;
    cycles += loop(gathered, gathered_axes_ == kSpatialAxes && problem_.axis[2].stride > 1,
                   widening * (real(taps) * tap_cycles + store));
    cycles += loop(tile, false, widening * store);
    int64_t margin = kOverrunBytes + row_table_bytes(tile);
    for_each_pass(tile, [&](const PassShape& pass) {
      cycles += pass.cycles(reducer_.vector_bytes, store);
      margin += kPassSlideBytes;
      if (!problem_.axis[pass.axis].adaptive) return;
      margin += listed_bytes(pass);
      const bool is_cut = pass.items_out < problem_.axis[pass.axis].output;
      cycles += real(pass.lines * pass.steps()) * cost::kSpan +
                (is_cut ? real(pass.items_out) * cost::kListedWindow : 0);
    });
    cycles += real(finished_parts(tile) - 1) * cost::kPart;

    const int element_bytes = bytes_of(problem_.dtype);
    const double traffic = real(product(cells)) * element_bytes +
                           real(product(tile)) * (element_bytes + problem_.index_bytes);
    cycles += cost::of_traffic(traffic);
    if (taps >= cost::kLeastUnfollowedTaps && scratch_bytes <= kScratchBytes) {
      cycles += greater(traffic - cost::kMostTraffic, 0.0) * cost::kUnfollowedByte;
    }
    // Slices shared with the tile before are in a cache.
    cells[kDepth] = lesser(cells[kDepth], tile[kDepth] * problem_.axis[0].stride);
    cycles += cost::of_runs(cells, input_shape(problem_), element_bytes) +
              cost::of_runs(tile, output_shape(problem_), element_bytes + problem_.index_bytes);
    return {cycles, scratch_bytes + margin <= kScratchBytes};
  }

  // Whether each window has a divisor or an index that depends on where it lies.
  [[nodiscard]] bool has_table() const {
    return problem_.reduction == Reduction::kAverage ||
           (reducer_.locate != nullptr && !problem_.compact());
  }

  // A tile with part of an adaptive row lists that table itself, in this much scratch.
  [[nodiscard]] int64_t row_table_bytes(const Dims& tile) const {
    const Axis& width = problem_.axis[2];
    if (!has_table() || gathered_axes_ == kSpatialAxes || !width.adaptive ||
        tile[kColumn] == width.output) {
      return 0;
    }
    return round_up<int64_t>(product(tile, kColumn) * 4, 64) + kOverrunBytes;
  }

 private:
  // The adaptive windows that the table doesn't span are finished one at a time.
  [[nodiscard]] int64_t finished_parts(const Dims& tile) const {
    int64_t parts = 1;
    const int axes = has_table() ? untabled_axes(problem_, tile) : 0;
    for (int a = 0; a < lesser(axes, kSpatialAxes - 1); ++a) {
      if (problem_.axis[a].adaptive) parts *= tile[dim_of(a)];
    }
    return parts;
  }

  [[nodiscard]] int64_t pixel_bytes() const { return problem_.inner * reducer_.accumulator_bytes; }

  [[nodiscard]] int64_t halved_chain() const {
    return ceil_div(problem_.axis[2].kernel, reducer_.vector_bytes / pixel_bytes()) +
           std::countr_zero<uint64_t>(reducer_.vector_bytes / pixel_bytes());
  }

  [[nodiscard]] bool gains_by_halving() const {
    const Axis& width = problem_.axis[2];
    if (gathered_axes_ == kSpatialAxes || width.dilation > 1 || width.kernel > kScratchBytes ||
        problem_.inner > reducer_.vector_bytes / 2 / reducer_.accumulator_bytes ||
        !std::has_single_bit<uint64_t>(pixel_bytes())) {
      return false;
    }
    // Halving tags the lanes outside a window too, for which only the lowest field has room.
    if (reducer_.ties != IndexOrder::kRowMajor) return false;
    // Overlapping maxima are built in rounds.
    if (reducer_.idempotent && width.kernel > kMostDirectTaps * width.stride) return false;
    constexpr int64_t kWindows = 1 << 10;
    const PassShape direct{2,
                           width.kernel,
                           1,
                           width.stride,
                           pixel_bytes(),
                           1,
                           0,
                           kWindows,
                           kWindows,
                           items_per_pick(width, pixel_bytes(), width.stride)};
    PassShape halved = direct;
    halved.halves = true;
    return halved.cycles(reducer_.vector_bytes, cost::kStore) <
           direct.cycles(reducer_.vector_bytes, cost::kStore);
  }

  // The taps and their spacing that extend a reduction of `covered` taps towards the whole window.
  [[nodiscard]] std::pair<int64_t, int64_t> next_round(int a, int64_t covered) const {
    const Axis& axis = problem_.axis[a];
    if (axis.adaptive || (a == kSpatialAxes - 1 && halves_rows_) ||
        axis.kernel <= kMostDirectTaps * axis.stride) {
      return {axis.kernel, 1};
    }
    // A sum counts each tap once, so its rounds are factors of the window.
    if (!reducer_.idempotent) {
      const int64_t parts = axis.kernel / covered;
      for (const int64_t taps : {4, 3, 5, 2}) {
        if (parts > kMostDirectTerms && parts % taps == 0) return {taps, covered};
      }
      return {parts, covered};
    }
    const int64_t missing = axis.kernel - covered;
    for (int64_t more = ceil_div(missing, covered); more < kTapsPerRound; ++more) {
      if (missing % more == 0) return {more + 1, missing / more};
    }
    return {lesser(kTapsPerRound, missing / covered + 1), covered};
  }

  [[nodiscard]] int64_t items_per_pick(const Axis& axis, int64_t item_bytes, int64_t stride) const {
    const int64_t room = reducer_.vector_bytes / item_bytes;
    if (reducer_.pick_bytes == 0 || stride == 1 || room < 4) return 0;
    const int64_t starts = axis.adaptive ? floor_of_ratio(room - 1, axis.output, axis.input) + 1
                                         : ceil_div(room, stride);
    const int64_t items = lesser(starts, room / 2);
    return items > 1 ? items : 0;
  }

  [[nodiscard]] PassShape shape_pass(const Dims& held, int axis, int64_t taps, int64_t spacing,
                                     int64_t stride, int64_t items_out) const {
    const int dim = dim_of(axis);
    const int64_t item_bytes = product(held, dim + 1) * reducer_.accumulator_bytes;
    PassShape pass{axis,       taps,
                   spacing,    stride,
                   item_bytes, product(held, 0, dim),
                   held[dim],  items_out,
                   items_out,  items_per_pick(problem_.axis[axis], item_bytes, stride)};
    const int64_t useless = held[dim] - items_out * stride;
    if (problem_.axis[axis].adaptive || (axis == kSpatialAxes - 1 && halves_rows_)) {
      pass.halves = axis == kSpatialAxes - 1 && halves_rows_;
      if (pass.halves) pass.picked = 0;
    } else if (held[dim] % stride == 0 && useless * item_bytes < reducer_.vector_bytes) {
      // Computing a few useless items between lines is cheaper than starting a loop for each line.
      pass.items_held = held[dim] / stride;
      pass.items_out += (pass.lines - 1) * pass.items_held;
      pass.lines = 1;
    }
    return pass;
  }

  const PoolProblem& problem_;
  const Reducer& reducer_;
  int gathered_axes_;
  bool halves_rows_;
};

}  // namespace pyops::cpu::pool
