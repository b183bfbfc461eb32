// Searches for the slide that takes the least time.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cuda/pool/lanes/costs.h"

namespace pyops::cuda {
namespace {

constexpr SlideSide kNoSide{.results = 0};

// The results along an axis that one lane has.
int share_of(const LaneShapes& shapes, int b) {
  const int grouped = shapes.grouped.end - shapes.grouped.begin;
  return b == shapes.lane_axis && grouped > 0 ? grouped / shapes.form.lanes : shapes.target[b];
}

// A side of one result. If `spaced`, the results of dilated windows are several apart.
SlideSide steps_along(const LaneShapes& shapes, int b, bool spaced) {
  if (!is_spatial(b) || shapes.axis_at(b).dilation == 1) return {};
  const SmallAxis& axis = shapes.axis_at(b);
  const int common = std::gcd(axis.stride, axis.dilation);
  if (!spaced) return {1, shapes.spreads ? 1 : common};
  const int windows = axis.dilation / common;
  return shapes.spreads ? SlideSide{axis.dilation, windows} : SlideSide{windows, axis.dilation};
}

// The axis cut evenly into tiles of at most `most` results.
SlideSide even_side(const LaneShapes& shapes, int b, int most, bool spaced) {
  SlideSide side = steps_along(shapes, b, spaced);
  const int grouped = shapes.grouped.end - shapes.grouped.begin;
  if (b == shapes.lane_axis && grouped > 0) {
    // Steps of whole strides keep a cell's windows alike.
    const int unit = shapes.spreads ? shapes.stride_at(b) : 1;
    const int per_unit = unit * side.result_step * shapes.form.lanes;
    const int units = lesser(greater(most / unit, b == 1 ? 1 : 0), grouped / per_unit);
    if (units == 0) return kNoSide;
    const int all_units = ceil_div(grouped, per_unit);
    side.results = ceil_div(all_units, ceil_div(all_units, units)) * unit;
  } else {
    const int all = ceil_div(shapes.target[b], side.result_step);
    side.results = ceil_div(all, ceil_div(all, most));
  }
  side.items = ceil_div(shapes.items_of(b, side.reach() - side.result_step + 1), side.item_step);
  return side;
}

// The largest side with at most `room` results and items, spaced only if it is cut.
SlideSide fitted_side(const LaneShapes& shapes, int b, int room, bool may_space) {
  if (room == 0) return kNoSide;
  const SlideSide whole = even_side(shapes, b, room, false);
  if (whole.results == shapes.target[b] && whole.items <= room) return whole;
  const SlideSide steps = steps_along(shapes, b, may_space);
  const int results = shapes.results_within(b, room * steps.item_step);
  if (results == 0) return kNoSide;
  return even_side(shapes, b, lesser(ceil_div(results, steps.result_step), room), may_space);
}

class Search {
 public:
  Search(const PoolProblem& problem, const DeviceLimits& limits)
      : problem_(problem), limits_(limits) {}

  // The faster axes have halos, so lanes lie along them only if the others have no room.
  void try_lanes(LaneShapes shapes, bool in_rounds) {
    constexpr double kLittleWaste = 1.3;
    double least_waste = INFINITY;
    for (const int b : {kOuterAxis, 1, kInnerAxis, 2, 3}) {
      if (b == 2 && least_waste < kLittleWaste) break;
      if (!shapes.put_lanes_along(b) || shapes.grouped.begin == shapes.grouped.end) continue;
      least_waste = lesser(least_waste, shapes.waste);
      try_blocks(shapes, in_rounds);
    }
    if (std::isinf(least_waste) && shapes.put_lanes_along(kInnerAxis))
      try_blocks(shapes, in_rounds);
  }

  [[nodiscard]] const std::optional<ChosenSlide>& best() const { return best_; }

 private:
  void try_blocks(const LaneShapes& shapes, bool in_rounds) {
    constexpr int kLongRun = 16;
    const int least_run = shapes.has_vectors() ? 1 : greater(8 / shapes.bytes, 2);
    for (const int blocks : {1, 2, 3, 4, 7, 28}) {
      const int threads = shapes.form.threads / blocks / kWarpSize * kWarpSize;
      if (threads == kWarpSize && best_) break;
      for (int run = lesser(share_of(shapes, kInnerAxis), threads); run > 0;
           run = greater(run / 4, lesser(run / 2, kLongRun))) {
        try_sections(shapes, in_rounds, even_side(shapes, kInnerAxis, run, false), threads);
        if (run <= least_run && best_) break;
      }
    }
  }

  void try_sections(const LaneShapes& shapes, bool in_rounds, const SlideSide& channels,
                    int threads) {
    const int room = threads / channels.results;
    const int vector = shapes.has_vectors() ? shapes.form.lanes : 1;
    // Results that are several apart along a row would leave in partial sectors.
    const bool spaces_row = channels.results * vector * shapes.bytes >= kSectorBytes / 2;
    const bool has_rows = !has_no_windows(shapes.axis_at(2));
    int last_width = 0;
    for (const double aspect : {64.0, 2.5, 1.3}) {
      const int width = lesser(has_rows ? static_cast<int>(aspect * std::sqrt(room)) : room,
                               room / shapes.taps_along(2));
      SlideSide row = fitted_side(shapes, 3, width, spaces_row);
      if (row.results == 0) row = fitted_side(shapes, 3, width, true);
      if (row.results == 0 || std::exchange(last_width, row.results) == row.results) continue;
      const int lines = room / greater(row.items, row.results);
      const SlideSide rows = fitted_side(shapes, 2, lines, true);
      if (rows.results == 0) continue;
      const SlideSide planes =
          even_side(shapes, kOuterAxis, lines / greater(rows.items, rows.results), false);
      const bool skips_places = !shapes.spreads && !shapes.axis_at(3).adaptive &&
                                shapes.stride_at(3) * row.result_step / row.item_step % 2 == 0;
      try_length(shapes, {.sides = {planes, steps_along(shapes, 1, true), rows, row, channels},
                          .rounds = in_rounds ? 1 : 0,
                          .ring_slots = shapes.taps_along(1) - 1,
                          .leaves_gaps = skips_places && channels.results == 1});
    }
  }

  // As many steps as repay a block's set-up and halo, or fewer to fill the last wave of blocks.
  void try_length(const LaneShapes& shapes, SlideShape shape) {
    constexpr double kUsualSlices = 24;
    constexpr double kSlicesPerHalo = 16;
    constexpr double kMostSteps = 128;
    const double wave = shape.resident_blocks(shapes.form, limits_) * limits_.multiprocessors;
    if (wave == 0) return;
    const int along = shape.slide_axis(shapes);
    const int reach = shape.sides[along].reach();
    // The last group overlaps the one before, so the steps are rounded up.
    const int whole = share_of(shapes, along);
    const auto [begin, end] = shape.grouped_along(shapes, along);
    const int length = begin < end ? ceil_div(end - begin, shape.group_span(shapes, along))
                                   : ceil_div(whole, reach);
    const double per_step = static_cast<double>(shapes.source[1]) / shapes.target[1];
    const double slices = greater(kUsualSlices, kSlicesPerHalo * (shape.ring_slots + 1 - per_step));
    const double sections = shape.count_sections(shapes);
    const double waves = std::ceil(
        sections * std::ceil(length / std::clamp(slices / per_step, 1.0, kMostSteps)) / wave);
    const auto steps = static_cast<int>(std::ceil(length / std::floor(waves * wave / sections)));
    if (shape.rounds > 0) {
      shape.rounds = ceil_div(length, ceil_div(length, lesser(steps, whole / reach)));
    } else {
      shape.sides[1] = even_side(shapes, 1, steps, true);
    }
    if (shape.sides[1].results == 0 || shape.resident_blocks(shapes.form, limits_) == 0) return;
    const double cycles = slide_cycles(problem_, shapes, shape, limits_);
    if (!best_ || cycles < best_->cycles) best_ = {shapes, shape, cycles};
  }

  const PoolProblem& problem_;
  const DeviceLimits& limits_;
  std::optional<ChosenSlide> best_;
};

}  // namespace

std::optional<ChosenSlide> choose_slide(const PoolProblem& problem, const SmallProblem& small,
                                        const LaneJob& job, const DeviceLimits& limits) {
  Search search(problem, limits);
  SmallProblem turned = small;
  if (has_no_windows(small.axis[0])) {
    search.try_lanes(LaneShapes(problem, small, job), /*in_rounds=*/true);
    std::swap(turned.axis[0], turned.axis[has_no_windows(small.axis[1]) ? 2 : 1]);
  }
  search.try_lanes(LaneShapes(problem, turned, job), /*in_rounds=*/false);
  return search.best();
}

}  // namespace pyops::cuda
