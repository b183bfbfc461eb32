#include "cuda/pool/pieces/walk_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/dtype.h"

namespace pyops::cuda {
namespace {

// Six blocks share a multiprocessor, and planes of a power of two fill most of a tile.
constexpr int kTileBytes = 36 << 10;
constexpr int kMostSharedBytes = 47 << 10;
// A team doesn't share a row.
constexpr int kLongestRow = 64;
constexpr int kMostTaps = 4096;
// Beyond this, teams that share their rows are faster.
constexpr int kMostConflicts = 8;
// Fewer channels than this aren't cut, which would leave only short runs.
constexpr int kUncutChannelBytes = 256;
// Fewer threads on a multiprocessor can't hide the latency of shared memory.
constexpr int kEnoughThreads = 900;
// In instructions, for a bundle.
constexpr int kCostOfTap = 10;
constexpr int kCostOfConflict = 6;
constexpr int kCostOfScattering = 16;

bool lies_inside(const SpanAxis& axis) {
  const int last = axis.output - 1;
  return axis.period().windows > 1 ||
         (axis.start(0) == 0 && axis.cells(last).end - axis.start(last) == axis.kernel);
}

// How a tile's windows are dealt to threads.
struct Seating {
  int bundled;  // the axis along which a bundle lies
  int walked;
  int slice_bits;
  int row_bits;
  Extent seats{};
  int steps = 1;
  int threads = 0;
  int conflicts = 1;
  double cost = INFINITY;  // in instructions
};

// Picks a seating by what it costs in instructions.
class SeatingChoice {
 public:
  SeatingChoice(const WideJob& job, const Extent& tile, const BoxShape& box, int64_t blocks)
      : spans_(job.spans),
        tile_(tile),
        pitch_(box.pitch),
        bytes_(bytes_of(job.problem.dtype)),
        has_index_(job.problem.index_bytes > 0),
        resident_(lesser(job.limits.shared_bytes_per_block / (box.elements * bytes_ + 1024),
                         ceil_div<int64_t>(blocks, job.limits.multiprocessors))) {}

  [[nodiscard]] Seating best() const {
    Seating best{};
    for (int walked = kOuterAxis; walked < kSpatialAxes; ++walked) {
      if (walked != kOuterAxis && tile_[walked] == 1) continue;
      try_teams(kSpatialAxes, walked, best);
      if (tile_[kOuterAxis] > 1) try_teams(kOuterAxis, walked, best);
    }
    return best;
  }

 private:
  void try_teams(int bundled, int walked, Seating& best) const {
    for (int slices = 0; 1 << slices < 2 * spans_.axis[0].kernel; ++slices) {
      for (int rows = 0; 1 << rows < 2 * spans_.axis[1].kernel; ++rows) {
        if (slices + rows > kWarpBits) break;
        for (const int threads : {kMostWalkThreads / 2, kMostWalkThreads}) {
          Seating offer = seated({bundled, walked, slices, rows}, threads);
          if (cost(offer) >= best.cost) continue;
          offer.conflicts = first_conflicts(offer);
          offer.cost = cost(offer);
          if (offer.cost < best.cost) best = offer;
        }
      }
    }
  }

  [[nodiscard]] Seating seated(Seating seating, int most_threads) const {
    const int bits = seating.slice_bits + seating.row_bits;
    Extent& seats = seating.seats = tile_;
    seats[seating.bundled] = ceil_div(tile_[seating.bundled], kBundle);
    int& walkers = seats[seating.walked];
    const auto across = static_cast<int>(volume(seats) / walkers);
    seating.steps = ceil_div(walkers, greater((most_threads >> bits) / across, 1));
    walkers = ceil_div(walkers, seating.steps);
    seating.threads = threads_for(walkers * across << bits, most_threads);
    return seating;
  }

  // Of the first warp's first load.
  [[nodiscard]] int first_conflicts(const Seating& seating) const {
    const int bits = seating.slice_bits + seating.row_bits;
    std::array<int, kWarpSize> offsets{};
    Extent place{};
    for (int lane = 0; lane < kWarpSize;) {
      Extent cell = place;
      for (int a = 0; a < kSpatialAxes; ++a) cell[a + 1] = spans_.axis[a].start(place[a + 1]);
      const int64_t first = dot(cell, pitch_);
      for (int member = 0; member < 1 << bits; ++member, ++lane) {
        const int row = member & ((1 << seating.row_bits) - 1);
        offsets[lane] = static_cast<int>(
            (first + (member >> seating.row_bits) * pitch_[1] + row * pitch_[2]) * bytes_);
      }
      for (int a = kInnerAxis; a >= 0 && ++place[a] == seating.seats[a]; --a) place[a] = 0;
    }
    return bank_conflicts(offsets);
  }

  [[nodiscard]] double cost(const Seating& seating) const {
    const int bits = seating.slice_bits + seating.row_bits;
    const auto turns = [&](int a, int shift) { return ((spans_.axis[a].kernel - 1) >> shift) + 1; };
    const double per_tap = greater(kCostOfTap, kCostOfConflict * seating.conflicts);
    const double per_row = 15 + (has_index_ ? 15 : 0) + per_tap * turns(2, 0);
    double per_step = 90 + 20 * bits + (has_index_ ? 2 * per_row : 0) +
                      turns(0, seating.slice_bits) * (10 + turns(1, seating.row_bits) * per_row);
    // Neighbouring threads should write neighbouring results.
    const int last_cut = greater(seating.bundled, seating.steps > 1 ? seating.walked : 0);
    const int64_t neighbours = seating.seats[last_cut] * dense_strides(tile_)[last_cut];
    per_step +=
        kCostOfScattering * kWarpSize / static_cast<double>(lesser<int64_t>(neighbours, kWarpSize));
    const auto rounds = ceil_div<int64_t>(volume(seating.seats) << bits, seating.threads);
    const double per_thread = 300 + static_cast<double>(rounds) * (200 + seating.steps * per_step);
    return per_thread *
           greater<double>(seating.threads, kEnoughThreads / static_cast<double>(resident_));
  }

  const SpanProblem& spans_;
  Extent tile_;
  Strides pitch_;
  int bytes_;
  bool has_index_;
  int64_t resident_;  // blocks on a multiprocessor
};

WalkAxis walk_axis(const SpanAxis& axis) {
  const int64_t numerator = axis.period().cells;
  const int64_t denominator = axis.period().windows;
  const int64_t threshold = denominator > 1 ? (axis.kernel - 1) * denominator - numerator + 1 : 0;
  WalkAxis walked{};
  walked.start = {numerator, 0, denominator};
  walked.numerator = static_cast<uint32_t>(numerator);
  walked.denominator = static_cast<uint32_t>(denominator);
  walked.threshold = static_cast<uint32_t>(greater<int64_t>(threshold, 0));
  walked.longest = axis.kernel;
  walked.is_trivial = axis.input == 1 && axis.output == 1;
  return walked;
}

WalkStep step_along(const WalkAxis& axis, int windows) {
  const int64_t distance = int64_t{windows} * axis.numerator;
  return {windows,
          static_cast<int>(distance / axis.denominator),
          static_cast<uint32_t>(distance % axis.denominator),
          axis.denominator,
          axis.pitch,
          axis.index_per_start,
          axis.output_stride * windows};
}

WalkTurns turns_along(const WalkAxis& axis, int bits, int code_bits) {
  return {bits, axis.pitch << bits, 1 << bits << code_bits, axis.longest << code_bits};
}

}  // namespace

int WalkPlan::terms(int shape) const {
  int count = 1;
  for (int a = kSpatialAxes; a > 0; --a, shape /= 2)
    count *= greater(axis[a].longest - shape % 2, 1);
  return count;
}

std::optional<WalkPlan> plan_walk(const WideJob& job) {
  const auto& [problem, spans, limits, keeps_sums] = job;
  const auto& [depth, height, width] = spans.axis;
  if (problem.reduction == Reduction::kLp || problem.input_plane() > INT32_MAX ||
      !std::ranges::all_of(spans.axis, lies_inside) || width.kernel > kLongestRow ||
      greater(depth.kernel, height.kernel) >= 1 << kRowCodeBits || problem.tap_count() > kMostTaps)
    return std::nullopt;

  const int bytes = bytes_of(problem.dtype);
  const int chunk = kChunkBytes / bytes;
  const Extent input{spans.outer, depth.input, height.input, width.input, spans.inner};
  const Extent output{spans.outer, depth.output, height.output, width.output, spans.inner};
  // With the cells after the last window, so that several planes are one run.
  const auto cells_under = [&spans = spans](Extent tile) {
    for (int a = 0; a < kSpatialAxes; ++a) {
      const SpanAxis& axis = spans.axis[a];
      tile[a + 1] = tile[a + 1] == axis.output ? axis.input : axis.span_of(tile[a + 1]);
    }
    return tile;
  };
  const auto price = [&](const Extent& tile) {
    const BoxShape shape(input, cells_under(tile), chunk, /*spaced=*/true);
    const double footprint =
        greater(static_cast<double>(shape.elements * bytes), static_cast<double>(volume(tile)) * 2);
    return TilePrice{footprint, footprint + static_cast<double>(shape.runs) * 2 * kSectorBytes};
  };
  const int channels =
      problem.inner * bytes <= kUncutChannelBytes ? spans.inner : 2 * kSectorBytes / bytes;
  const Extent tile =
      fit_tile(output, {1, 1, 1, kBundle, channels},
               tile_budget(problem.input_count() * bytes, kTileBytes, limits), price);
  const double footprint = price(tile).footprint;
  const TileGrid grid(output, tile);
  if (footprint > kMostSharedBytes || grid.count() > INT32_MAX) return std::nullopt;

  const Seating seating =
      SeatingChoice(job, tile, BoxShape(input, cells_under(tile), chunk, /*spaced=*/true),
                    grid.count())
          .best();
  if (seating.conflicts > kMostConflicts) return std::nullopt;
  const int walked = seating.walked;
  WalkPlan plan{};
  plan.grid = grid;
  plan.input = BoxLayout(input, cells_under(tile), chunk, /*spaced=*/true, seating.threads);
  plan.output_stride = dense_strides(output);
  Extent last_cell = cells_under(tile);
  Extent last_window = tile;
  for (int a = 0; a < kBoxAxes; ++a) --last_cell[a], --last_window[a];
  if (dot(last_window, plan.output_stride) > INT32_MAX / 4) return std::nullopt;
  for (int a = kSpatialAxes, index_step = 1; a >= 0; --a) {
    const SpanAxis along = a == kOuterAxis
                               ? SpanAxis({.input = spans.outer, .output = spans.outer}, false, 1)
                               : spans.axis[a - 1];
    WalkAxis& axis = plan.axis[a] = walk_axis(along);
    axis.is_walked = a == walked;
    axis.seats = FastDivisor(seating.seats[a]);
    axis.pitch = last_cell[a] > 0 || a == kSpatialAxes ? plan.input.pitch[a] * bytes : 0;
    axis.output_stride = tile[a] > 1 ? static_cast<int>(plan.output_stride[a]) : 0;
    if (a == kOuterAxis) break;
    axis.index_per_tap = index_step;
    axis.index_per_start = problem.compact() ? 0 : index_step;
    index_step *= problem.compact() ? along.kernel : along.input;
  }
  plan.channels = FastDivisor(tile[kInnerAxis]);
  plan.step = step_along(plan.axis[walked], seating.seats[walked]);
  plan.step_count = seating.steps;
  plan.seat_count = static_cast<int>(volume(seating.seats));
  const int spacing = ceil_div(tile[seating.bundled], kBundle);
  if (seating.bundled == kOuterAxis) {
    plan.bundle_planes = walked == kOuterAxis ? seating.seats[walked] * seating.steps : spacing;
  } else {
    plan.bundle_columns = spacing;
  }
  plan.bundle_output = plan.bundle_planes * plan.axis[kOuterAxis].output_stride +
                       plan.bundle_columns * plan.axis[3].output_stride;
  plan.slices = turns_along(plan.axis[1], seating.slice_bits, kRowCodeBits);
  plan.rows = turns_along(plan.axis[2], seating.row_bits, 0);
  plan.team_bits = seating.slice_bits + seating.row_bits;
  // A row of one tap counts as a short one of two.
  if (WalkAxis& row = plan.axis[3]; row.longest == 1) {
    row.longest = 2;
    row.threshold = UINT32_MAX;
  }
  plan.last_tap = (plan.axis[3].longest - 1) * plan.axis[3].pitch;
  plan.threads = seating.threads;
  plan.shared_bytes = plan.input.elements * bytes;
  return plan;
}

}  // namespace pyops::cuda
