#include "cpu/pool/matcher.h"

#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {
namespace {

Dims tap_weights(const PoolProblem& problem, IndexOrder order) {
  Dims weights = index_weights(problem, order);
  for (int a = 0; a < kSpatialAxes && !problem.compact(); ++a) {
    if (problem.axis[a].kernel > 1) weights[dim_of(a)] *= problem.axis[a].dilation;
  }
  return weights;
}

// How many windows from this one on have the same taps on these cells.
int64_t alike_within(const Axis& axis, int64_t window, int64_t most, Range<int64_t> cells) {
  const int64_t room = cells.end - axis.extent() - axis.start(window);
  if (axis.start(window) < cells.begin || room < 0) return 1;
  return lesser(room / axis.stride + 1, most);
}

}  // namespace

bool gains_by_matching(const PoolProblem& problem, const Adder& adder, int64_t channels) {
  if (adder.match == nullptr || adder.aim.by_columns || problem.adaptive() ||
      problem.index_bytes == sizeof(uint16_t) || problem.tap_count() > Matching::kMostTaps ||
      problem.input_plane() > INT32_MAX / 2) {
    return false;
  }
  // An index is compared in a lane as wide as a sum, and counts from the window's first tap.
  const Dims weights = index_weights(problem, adder.aim.order);
  double last = 0;
  for (int a = 0; a < kSpatialAxes; ++a) {
    const Axis& axis = problem.axis[a];
    last += static_cast<double>((problem.compact() ? axis.kernel : axis.extent()) - 1) *
            static_cast<double>(weights[dim_of(a)]);
  }
  if (last >= std::ldexp(1, lesser(8 * adder.sum_bytes, 30)) - 1) return false;
  // Sums that straddle cache lines are slow to load again.
  return channels % adder.finished_lanes == 0 &&
         problem.tap_count() <= kMostMatchedTapsPerLane * adder.finished_lanes &&
         channels * problem.axis[2].output >= kLeastMatchedRow / (adder.sum_bytes == 1 ? 2 : 1);
}

Matcher::Matcher(const PoolProblem& problem, const Adder& adder, const Dims& held, const Call& call,
                 void* sums)
    : problem_(problem),
      adder_(adder),
      ring_(held[kDepth]),
      sums_pitch_(dense_pitches(held)),
      dy_pitch_(dense_pitches(output_shape(problem))),
      weights_(tap_weights(problem, adder.aim.order)),
      job_{call.data[0], call.data[1], problem.index_bytes, sums, 0, {}, {}} {}

int64_t Matcher::add(const Box& windows, const Box& open, int64_t ring_slot,
                     Prefetcher& prefetcher) {
  if (product(windows.count) == 0) return 0;
  const Dims cell_weights = problem_.compact() ? Dims{} : index_weights(problem_, adder_.aim.order);
  const auto open_along = [&](int a) {
    return Range<int64_t>{open.first[dim_of(a)], open.first[dim_of(a)] + open.count[dim_of(a)]};
  };
  // From one window to the next.
  const auto step = [&](int a, int64_t count) {
    const int dim = dim_of(a);
    const int64_t stride = count > 1 ? problem_.axis[a].stride : 0;
    return Place{stride * sums_pitch_[dim], dy_pitch_[dim], 0, stride * cell_weights[dim]};
  };
  int64_t hits = 0;
  const auto add_alike = [&](const Dims& first, int64_t rows, int64_t columns) {
    Block block{.origin = {(first[kPlane] - open.first[kPlane]) * sums_pitch_[kPlane],
                           dot(first, dy_pitch_)},
                .groups = {rows, step(1, rows)},
                .rows = {columns, step(2, columns)},
                .run = windows.count[kChannel]};
    job_.taps = 1;
    job_.keys[0] = job_.offsets[0] = 0;
    for (int a = 0; a < kSpatialAxes; ++a) {
      const Axis& axis = problem_.axis[a];
      const int dim = dim_of(a);
      const Range<int64_t> cells = open_along(a);
      const int64_t start = axis.start(first[dim]);
      if (start >= cells.end) return;
      const Range<int64_t> taps = axis.taps_within(first[dim], cells.begin, cells.end);
      if (taps.begin >= taps.end) return;
      block.origin.cell += start * cell_weights[dim];
      // Backwards, because the first tap's entries overwrite those that all are made from.
      for (int64_t tap = taps.end - 1; tap >= taps.begin; --tap) {
        int64_t at = start + tap * axis.dilation - cells.begin;
        if (dim == kDepth) at += at + ring_slot < ring_ ? ring_slot : ring_slot - ring_;
        for (int64_t i = 0, to = (tap - taps.begin) * job_.taps; i < job_.taps; ++i, ++to) {
          job_.keys[to] = static_cast<uint32_t>(job_.keys[i] + tap * weights_[dim]);
          job_.offsets[to] = job_.offsets[i] + at * sums_pitch_[dim];
        }
      }
      job_.taps *= taps.end - taps.begin;
    }
    block.ahead = prefetcher.take(block.vectors(adder_.finished_lanes) * job_.taps);
    hits += adder_.match(job_, block);
  };
  Dims at = windows.first;
  const auto end = [&](int dim) { return windows.first[dim] + windows.count[dim]; };
  const auto alike = [&](int a, int64_t window) {
    return alike_within(problem_.axis[a], window, end(dim_of(a)) - window, open_along(a));
  };
  // Rows may be cut into columns only where that keeps the order of each cell's windows.
  const bool rows_meet = problem_.axis[1].extent() > problem_.axis[1].stride;
  const bool is_one_run = alike(2, windows.first[kColumn]) == windows.count[kColumn];
  for (; at[kPlane] < end(kPlane); ++at[kPlane]) {
    for (at[kRow] = windows.first[kRow]; at[kRow] < end(kRow);) {
      const int64_t rows = rows_meet && !is_one_run ? 1 : alike(1, at[kRow]);
      for (at[kColumn] = windows.first[kColumn]; at[kColumn] < end(kColumn);) {
        const int64_t columns = alike(2, at[kColumn]);
        add_alike(at, rows, columns);
        at[kColumn] += columns;
      }
      at[kRow] += rows;
    }
  }
  return hits;
}

}  // namespace pyops::cpu::pool
