#include "cuda/pool/stacks/costs.h"

#include <cmath>

#include "common/dtype.h"
#include "cuda/pool/stacks/stacks.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace stacks {
namespace {

// What a box touches in its array.
struct Footprint {
  double runs;
  double sectors;
};

Footprint footprint_of(const Stacking& stack, const Extent& whole_box, bool of_windows) {
  const Extent box = stack.held(whole_box);
  const Strides& strides = of_windows ? stack.output_stride : stack.input_stride;
  const int item_bytes = stack.bytes * (stack.has_channel_vectors ? stack.lanes : 1);
  double runs = stack.has_channel_vectors ? 1 : stack.lanes;
  double length = item_bytes;
  for (int a = kInnerAxis; a >= 0; --a) {
    const double pitch =
        static_cast<double>(strides[a]) * stack.spacing(a, of_windows) * stack.bytes;
    if (pitch - length < kSectorBytes) {
      length += (box[a] - 1) * pitch;
    } else {
      runs *= box[a];
    }
  }
  if (stack.marches) runs *= whole_box[stack.march_axis];
  return {runs, runs * (length + kSectorBytes - item_bytes) / kSectorBytes};
}

// Where a stride shares a factor with its dilation, some classes have no windows. They only write
// zeros, which is cheap if those fill sectors.
double share_with_windows(const Stacking& stack) {
  if (stack.input[kInnerAxis] * int64_t{stack.bytes} < kSectorBytes) return 1;
  double share = 1;
  for (const Line& line : stack.lines) share /= line.common;
  return share;
}

double traffic_of(const Stacking& stack, const Extent& tile, const Boxes& boxes) {
  constexpr double kPerRunRead = 165;
  constexpr double kPerSectorRead = 20;
  constexpr double kPerSectorWritten = 277;
  const Footprint x = footprint_of(stack, boxes.cells, false);
  const Footprint dy = footprint_of(stack, boxes.windows, true);
  const double reads = kPerRunRead * (x.runs + dy.runs) + kPerSectorRead * (x.sectors + dy.sectors);
  return share_with_windows(stack) * reads +
         kPerSectorWritten * footprint_of(stack, tile, false).sectors;
}

double instructions_of(const Stacking& stack, const Extent& tile, const Boxes& boxes) {
  constexpr double kPerAccess = 28;
  constexpr double kPerLoneLane = 3.8;
  constexpr double kPerVector = 9;
  constexpr double kPerTapSearched = 24;
  constexpr double kPerLaneAdded = 2.3;
  const double per_access =
      kPerAccess + (stack.has_channel_vectors ? 0 : kPerLoneLane * stack.lanes);
  double sum = per_access * (count(boxes.cells) + count(boxes.windows));
  Extent box = boxes.cells;
  for (int n = 0; n < stack.pass_count; ++n) {
    const int a = stack.pass_axes[n];
    const int taps = lesser(stack.lines[a].axis.kernel, box[a]);
    box[a] = tile[a];
    sum += count(n == 0 ? tile : box) *
           (kPerVector + kPerLaneAdded * stack.lanes * ceil_div(taps, stack.lines[a].stride));
    box[a] = boxes.windows[a];
    sum += count(box) * (kPerVector + kPerTapSearched * taps);
  }
  return share_with_windows(stack) * sum + per_access * count(tile);
}

// What even an idle thread spends.
double overhead_of_thread(const Stacking& stack, const Boxes& boxes) {
  constexpr double kToSit = 495;
  constexpr double kPerPassInStep = 114;
  constexpr double kPerTapInStep = 5.5;
  if (!stack.marches) return kToSit;
  double per_step = kPerPassInStep * (stack.pass_count - 1);
  for (int n = 0; n < stack.pass_count && !stack.has_short_windows; ++n) {
    const Line& line = stack.lines[stack.pass_axes[n]];
    per_step += kPerTapInStep * line.axis.kernel * (1 + 1.0 / line.stride);
  }
  return per_step * (boxes.cells[stack.march_axis] + stack.lines[stack.march_axis].axis.kernel);
}

double time_of_copy(double cells, double windows, int bytes, const DeviceLimits& limits) {
  constexpr double kPerByte = 9.6;
  return kPerByte * (2 * cells + windows) * bytes / limits.multiprocessors;
}

}  // namespace

double price_of_tile(const Stacking& stack, const Extent& tile, const Boxes& boxes) {
  constexpr double kPerBlock = 20'000;
  return kPerBlock + instructions_of(stack, tile, boxes) + traffic_of(stack, tile, boxes) / 2;
}

double time_of_stacks(const Stacking& stack, const Extent& tile, int threads,
                      const DeviceLimits& limits) {
  const Boxes boxes = stack.boxes_of(tile);
  const double resident = stack.resident_blocks(boxes, threads, limits);
  const double occupancy = resident * threads / stack.most_threads();
  const double instructions =
      instructions_of(stack, tile, boxes) + threads * overhead_of_thread(stack, boxes);
  // With few blocks on a multiprocessor, nothing fills their waits for loads and barriers.
  const double waits = 1 + (stack.marches ? 0.11 : 0.58) / resident;
  const double per_block =
      std::hypot(instructions / std::sqrt(occupancy), traffic_of(stack, tile, boxes)) * waits;
  // The last blocks leave it partly idle.
  const double blocks =
      greater(stack.blocks(tile) / limits.multiprocessors + 0.17 * resident, 0.37 * resident);
  const double copy = time_of_copy(count(stack.input), count(stack.output), stack.bytes, limits);
  return kStartOfStacks + std::hypot(per_block * blocks, 0.82 * copy);
}

}  // namespace stacks

double microseconds_without_stacks(const PoolProblem& problem, bool searches, pyops_device device) {
  constexpr double kPerCell = 23;
  constexpr double kPerWindow = 12;
  constexpr double kPerTap = 7.6;
  constexpr int64_t kLargePlane = 4096;
  double sides = 0;
  double phases = 1;
  int windowed_axes = 0;
  for (const Axis& axis : problem.axis) {
    if (axis.kernel == 1) continue;
    sides += axis.kernel;
    phases *= ceil_div(axis.extent(), axis.stride);
    ++windowed_axes;
  }
  const double cells = problem.input_count();
  const double windows = problem.output_count();
  const int bytes = bytes_of(problem.dtype);
  const double taps = searches ? problem.tap_count() : sides;
  double instructions =
      (kPerCell * cells + (kPerWindow + kPerTap * taps) * windows) * std::pow(phases, 0.2);
  if (bytes == 8) instructions *= 2.2;
  if (bytes == 1) instructions *= 0.85;
  if (problem.inner * bytes >= kSectorBytes && !has_channel_vectors(problem)) instructions *= 1.3;
  const bool has_halos = windowed_axes > 1 && problem.input_plane() * problem.inner > kLargePlane;
  if (has_halos) instructions *= 1.34;
  const DeviceLimits& limits = limits_of(device);
  const double time = std::hypot(instructions / limits.multiprocessors,
                                 stacks::time_of_copy(cells, windows, bytes, limits));
  return (searches ? 7.3 : 12.7) + time / stacks::kMicrosecond;
}

}  // namespace pyops::cuda
