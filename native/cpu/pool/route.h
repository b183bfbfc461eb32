// The ways to reduce a tile of windows: their passes, and what they are likely to cost.
#pragma once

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
  int64_t picked;      // items that one vector yields, if more than one and there is a stride

  [[nodiscard]] int64_t vectors(int64_t vector_bytes) const {
    if (picked > 0) return lines * ceil_div(items_out, picked);
    if (stride == 1) return lines * ceil_div(items_out * item_bytes, vector_bytes);
    return lines * items_out * ceil_div(item_bytes, vector_bytes);
  }
};

// One way to reduce the axes: so many by gathering, and the rest by passes.
class Route {
 public:
  Route(const PoolProblem& problem, const Reducer& reducer, int gathered_axes)
      : problem_(problem), reducer_(reducer), gathered_axes_(gathered_axes) {}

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
        if (axis.adaptive && (a < kSpatialAxes - 1 || axis.output > axis.input)) return false;
        chain += static_cast<double>(axis.kernel - 1);
        footprint *= static_cast<double>(greater(axis.extent(), axis.stride));
      }
    }
    return taps <= kMostGatheredTaps && footprint <= kScratchBytes &&
           taps + chain <= static_cast<double>(reducer_.longest_chain);
  }

  [[nodiscard]] Dims gathered_shape(Dims tile) const {
    for (int a = gathered_axes_; a < kSpatialAxes; ++a) {
      const Axis& axis = problem_.axis[a];
      tile[dim_of(a)] = axis.adaptive ? axis.input : span_of(axis, tile[dim_of(a)]);
    }
    if (has_adaptive_pass()) return tile;
    // Rows of whole strides let one loop run on from row to row.
    const int64_t stride = problem_.axis[2].stride;
    if (gathered_axes_ < kSpatialAxes &&
        items_per_pick(tile[kChannel] * reducer_.accumulator_bytes, stride) > 0) {
      tile[kColumn] = round_up(tile[kColumn], stride);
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
      if (axis.adaptive) {
        held[kColumn] = axis.output;
        visit(PassShape{a, axis.kernel, 1, axis.stride, held[kChannel] * reducer_.accumulator_bytes,
                        product(held, 0, kColumn), axis.input, axis.output, axis.output, 0});
        continue;
      }
      int64_t covered = 1;
      do {
        const auto [taps, spacing] = next_round(axis, covered);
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
    if (has_adaptive_pass() &&
        (tile[kColumn] < problem_.axis[2].output || problem_.axis[2].input > kScratchBytes)) {
      return {std::numeric_limits<double>::infinity(), false};
    }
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
    double cycles = cost::kTile + real(parts - 1) * cost::kPart;
    cycles += loop(gathered, gathered_axes_ == kSpatialAxes && problem_.axis[2].stride > 1,
                   widening * (real(taps) * cost::kGatheredTap + store));
    cycles += loop(tile, false, widening * store);
    int64_t margin = kOverrunBytes;
    for_each_pass(tile, [&](const PassShape& pass) {
      cycles +=
          real(pass.vectors(reducer_.vector_bytes)) * (real(pass.taps) * cost::kScratchTap + store);
      margin += kPassSlideBytes;
    });

    const int element_bytes = bytes_of(problem_.dtype);
    const double traffic = real(product(cells)) * element_bytes +
                           real(product(tile)) * (element_bytes + problem_.index_bytes);
    cycles += cost::of_traffic(traffic);
    // Slices shared with the tile before are in a cache.
    cells[kDepth] = lesser(cells[kDepth], tile[kDepth] * problem_.axis[0].stride);
    cycles += cost::of_runs(cells, input_shape(problem_), element_bytes) +
              cost::of_runs(tile, output_shape(problem_), element_bytes + problem_.index_bytes);
    return {cycles, scratch_bytes + margin <= kScratchBytes};
  }

 private:
  // Such a pass takes whole rows.
  [[nodiscard]] bool has_adaptive_pass() const {
    return gathered_axes_ < kSpatialAxes && problem_.axis[2].adaptive;
  }

  // The taps and their spacing that extend a reduction of `covered` taps towards the whole window.
  [[nodiscard]] std::pair<int64_t, int64_t> next_round(const Axis& axis, int64_t covered) const {
    if (!reducer_.idempotent || axis.kernel <= kMostDirectTaps * axis.stride) {
      return {axis.kernel, 1};
    }
    const int64_t missing = axis.kernel - covered;
    for (int64_t more = ceil_div(missing, covered); more < kTapsPerRound; ++more) {
      if (missing % more == 0) return {more + 1, missing / more};
    }
    return {lesser(kTapsPerRound, missing / covered + 1), covered};
  }

  [[nodiscard]] int64_t items_per_pick(int64_t item_bytes, int64_t stride) const {
    if (!reducer_.can_pick || stride == 1) return 0;
    const int64_t room = reducer_.vector_bytes / item_bytes;
    const int64_t items = lesser(ceil_div(room, stride), room / 2);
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
                   items_out,  items_per_pick(item_bytes, stride)};
    // Computing a few useless items between lines is cheaper than starting a loop for each line.
    const int64_t useless = held[dim] - items_out * stride;
    if (held[dim] % stride == 0 && useless * item_bytes < reducer_.vector_bytes) {
      pass.items_held = held[dim] / stride;
      pass.items_out += (pass.lines - 1) * pass.items_held;
      pass.lines = 1;
    }
    return pass;
  }

  const PoolProblem& problem_;
  const Reducer& reducer_;
  int gathered_axes_;
};

}  // namespace pyops::cpu::pool
