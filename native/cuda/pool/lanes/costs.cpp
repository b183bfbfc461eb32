#include "cuda/pool/lanes/costs.h"

#include <cmath>
#include <numeric>
#include <ranges>

#include "common/dtype.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// Work is counted in the instructions of one thread, or in what takes as long.
constexpr double kWorkPerCycle = 128;
constexpr double kPerIndex = 14;

// The limits overlap only in part.
double combined(double first, double second, double third = 0) {
  return std::sqrt(first * first + second * second + third * third);
}

// The cache lines that one tap of a warp's windows lies in, for one lane.
double lines_per_load(const LaneShapes& shapes) {
  if (shapes.has_vectors()) return static_cast<double>(kWarpSize) * shapes.bytes / kLineBytes;
  const Strides strides = dense_strides(shapes.source);
  double lines = kWarpSize;
  double together = 1;
  for (int b = kInnerAxis; b >= 0; --b) {
    const double windows = lesser<double>(shapes.target[b], kWarpSize / together);
    const double span = windows * shapes.source[b] / shapes.target[b] *
                        static_cast<double>(strides[b]) * shapes.bytes;
    together *= windows;
    lines = lesser(lines, kWarpSize / together * (1 + span / kLineBytes));
  }
  return lines;
}

// Of the input, where windows pass whole sectors by.
double share_read(const PoolProblem& problem) {
  double share = 1;
  int64_t step = problem.inner * bytes_of(problem.dtype);
  for (const Axis& axis : problem.axis | std::views::reverse) {
    if (step >= kSectorBytes && !axis.adaptive) {
      share *= lesser(static_cast<double>(axis.kernel) / static_cast<double>(axis.stride),
                      1 / static_cast<double>(std::gcd(axis.stride, axis.dilation)));
    }
    step *= axis.input;
  }
  return share;
}

// The stretches of memory that a cross-section's items, or its results, lie in.
double runs_of(const LaneShapes& shapes, const SlideShape& shape, bool of_results) {
  const Extent& array = of_results ? shapes.target : shapes.source;
  const int vector = shapes.has_vectors() ? shapes.form.lanes : 1;
  int run = vector;
  for (int b = kInnerAxis; b >= 0; --b) {
    const SlideSide& side = shape.sides[b];
    const int count = b == 1 ? 1 : of_results ? side.results : side.items;
    const int64_t step = of_results ? side.result_step : side.item_step;
    if (step > 1 && step * run * shapes.bytes > kSectorBytes) break;
    run *= count;
    if (count * step * (b == kInnerAxis ? vector : 1) < array[b]) break;
  }
  return static_cast<double>(shape.places()[of_results ? 2 : 0]) * shapes.form.lanes / run;
}

// Of one block.
struct SlideWork {
  SlideWork(const PoolProblem& problem, const LaneShapes& shapes, const SlideShape& shape) {
    constexpr double kPerThread = 190;
    constexpr double kPerThreadAndStep = 16;
    constexpr double kPerBarrier = 7;
    constexpr double kPerLoad = 6;
    constexpr double kPerValue = 11;
    constexpr double kPerRunOfItems = 40;
    constexpr double kPerRunOfResults = 380;  // its ends are partial sectors
    const bool has_index = problem.index_bytes > 0;
    const double per_tap = shapes.form.bytes * (has_index ? 1 : 0.64);
    const double threads = shape.threads();
    const int lanes = shapes.form.lanes;
    const auto places = [&](int stage) { return round_up(shape.places()[stage], kWarpSize); };
    set_up = kPerThread * threads;
    slice = ((shapes.has_vectors() ? 0 : kPerLoad) + shapes.work_to_lift) * places(0) * lanes +
            per_tap * places(1) * shapes.taps_along(3) +
            kPerRunOfItems * runs_of(shapes, shape, false);
    if (!has_no_windows(shapes.axis_at(2)))
      slice += kPerBarrier * threads + per_tap * places(2) * shapes.taps_along(2);
    step = kPerThreadAndStep * threads + kPerRunOfResults * runs_of(shapes, shape, true) +
           places(2) *
               ((kPerValue + (has_index ? kPerIndex : 0)) * lanes + per_tap * shape.ring_slots);
  }

  double set_up;
  double slice;
  double step;
};

}  // namespace

double memory_cycles(const PoolProblem& problem, const DeviceLimits& limits) {
  constexpr double kBytesPerCycle = 11.6;
  const int bytes = bytes_of(problem.dtype);
  const double moved = static_cast<double>(problem.input_count()) * bytes * share_read(problem) +
                       static_cast<double>(problem.output_count()) * (bytes + problem.index_bytes);
  return moved / kBytesPerCycle / limits.multiprocessors;
}

double pieces_cycles(const PoolProblem& problem, const LaneJob& job, const DeviceLimits& limits) {
  constexpr double kWait = 6600;
  constexpr double kPerTap = 12.5;
  constexpr double kPerCode = 6.4;
  constexpr double kPerWindow = 60;
  const double taps = overlap_of(problem) * static_cast<double>(problem.input_count());
  // They scale their powers.
  const double per_tap = kPerTap + (problem.index_bytes > 0 ? kPerCode : 0) + 2 * job.work_to_lift;
  const double work = taps * per_tap + kPerWindow * static_cast<double>(problem.output_count());
  const double rounds = job.order == IndexOrder::kColumnMajor ? 2 : 1;
  return rounds * (kWait + combined(memory_cycles(problem, limits),
                                    work / kWorkPerCycle / limits.multiprocessors));
}

double direct_cycles(const PoolProblem& problem, const LaneShapes& shapes,
                     const DeviceLimits& limits) {
  constexpr double kPerLoad = 5.5;
  constexpr double kPerCode = 3;
  constexpr double kPerTap = 17;
  constexpr double kPerThread = 75;
  constexpr double kPerLine = 2.2;
  constexpr double kWaitPerTap = 200;
  constexpr double kMostTaps = 128;
  constexpr double kMostLines = 330;
  const auto taps = static_cast<double>(problem.tap_count());
  const double lines = taps * lines_per_load(shapes);
  if (taps > kMostTaps || lines > kMostLines) return INFINITY;
  const double per_window = taps * (kPerLoad + shapes.work_to_lift) +
                            (taps * kPerTap + kPerThread) / shapes.form.lanes +
                            (problem.index_bytes > 0 ? taps * kPerCode + kPerIndex : 0);
  const double windows = static_cast<double>(problem.output_count()) * shapes.waste /
                         kWorkPerCycle / limits.multiprocessors;
  return taps * (kWaitPerTap + 2 * shapes.work_to_lift * shapes.form.lanes) +
         combined(windows * per_window, windows * lines * kPerLine, memory_cycles(problem, limits));
}

double slide_cycles(const PoolProblem& problem, const LaneShapes& shapes, const SlideShape& shape,
                    const DeviceLimits& limits) {
  constexpr double kFullSpeedThreads = 1024;
  constexpr double kLossToBarriers = 0.28;  // of a block that is alone
  constexpr double kWaitPerBlock = 2900;
  constexpr double kWaitPerSlice = 340;
  constexpr double kWaitPerTap = 90;
  const SlideWork work(problem, shapes, shape);
  const double slices = shape.slices();
  const double steps = shape.steps();
  const double block = work.set_up + slices * work.slice + steps * work.step;

  // Lone tiles along the slide are short.
  const int along = shape.slide_axis(shapes);
  const double sections = shape.count_sections(shapes);
  const auto [before, groups, after] = shape.tiles_along(shapes, along);
  double lone = 0;
  if (groups > 0) {
    const int results = shapes.target[along] - shapes.grouped.end + shapes.grouped.begin;
    lone = (before + after) * (work.set_up + shape.ring_slots * work.slice) +
           (shape.rounds > 0 ? before + after : results) * (work.slice + work.step);
  }
  const double in_turn =
      std::ceil(sections * (groups > 0 ? groups : after) / limits.multiprocessors);
  const double resident = lesser<double>(in_turn, shape.resident_blocks(shapes.form, limits));
  const double speed = kWorkPerCycle * std::sqrt(resident * shape.threads() / kFullSpeedThreads) *
                       (1 - kLossToBarriers / resident);
  const double taps =
      slices * (shapes.taps_along(2) + shapes.taps_along(3)) + steps * shape.ring_slots;
  return combined(
      (in_turn * block + sections * lone / limits.multiprocessors) / speed,
      std::ceil(in_turn / resident) * (kWaitPerBlock + slices * kWaitPerSlice + taps * kWaitPerTap),
      memory_cycles(problem, limits));
}

}  // namespace pyops::cuda
