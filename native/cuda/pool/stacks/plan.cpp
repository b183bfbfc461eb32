// Seats a block's threads in each stage of a stack.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cuda/pool/stacks/stacking.h"

namespace pyops::cuda::stacks {
namespace {

// Along which axis of a box threads step, and how far.
struct Steps {
  int axis;
  int step;
};

// `fixed` is an axis that they can't step along. At least `least_run` seats follow one another in
// the box.
Steps choose_steps(std::span<const int> fastest_first, int fixed, int least_run, int threads) {
  constexpr int kMostSteps = 16;
  const int vectors =
      std::accumulate(fastest_first.begin(), fastest_first.end(), 1, std::multiplies<>());
  Steps best{0, fastest_first[0]};
  double least = INFINITY;
  int faster = 1;
  for (int a = 0; a < std::ssize(fastest_first); faster *= fastest_first[a++]) {
    const int size = fastest_first[a];
    for (int steps = 1; steps <= (a == fixed ? 1 : lesser(size, kMostSteps)); ++steps) {
      const int step = ceil_div(size, steps);
      if (steps > 1 && faster * step < least_run) break;
      const int seats = vectors / size * step;
      // An idle warp costs less than a busy one.
      const double time =
          (round_up(seats, kWarpSize) + 0.5 * round_up(seats, threads)) * (steps + 1);
      if (time > least) continue;
      least = time;
      best = {a, step};
    }
  }
  return best;
}

Extent pitches_of(const Extent& box) {
  Extent pitches;
  std::ranges::copy(dense_strides(box), pitches.begin());
  return pitches;
}

StackPlan::Cut cut_of(const Stacking& stack, int a, int own, int64_t faster_blocks) {
  const Line& line = stack.lines[a];
  int inverse = 0;
  while ((inverse * line.stride - 1) % line.window_spacing != 0) ++inverse;
  return {.input = stack.input[a],
          .output = stack.output[a],
          .kernel = line.axis.kernel,
          .pad_before = line.axis.pad_before,
          .stride = FastDivisor(line.stride),
          .cell_spacing = FastDivisor(stack.spacing(a, false)),
          .window_spacing = FastDivisor(stack.spacing(a, true)),
          .classes = FastDivisor(line.classes),
          .common = FastDivisor(line.common),
          .inverse = inverse,
          .own = own,
          .advance = a == stack.lane_axis && !stack.has_channel_vectors ? own * stack.lanes : own,
          .places = FastDivisor(stack.places(a, own)),
          .blocks_per_place = FastDivisor(faster_blocks)};
}

std::optional<Walk> walk_of(const Stacking& stack, Box kind, const Extent& box,
                            const Extent& pitches, const Extent& tile, int threads) {
  const bool of_windows = kind == Box::kWindows;
  const Extent& array = of_windows ? stack.output : stack.input;
  Walk walk;
  walk.stride = of_windows ? stack.output_stride : stack.input_stride;
  walk.lane_size = array[stack.lane_axis];
  int64_t lane_step =
      tile[stack.lane_axis] / (of_windows ? stack.lines[stack.lane_axis].stride : 1);
  lane_step =
      stack.has_channel_vectors ? 1 : lane_step * stack.spacing(stack.lane_axis, of_windows);
  walk.lane_step = static_cast<int>(lane_step);
  const int64_t lane_bytes = lane_step * walk.stride[stack.lane_axis] * stack.bytes;
  walk.lane_bytes = static_cast<int>(lane_bytes);

  Extent sizes{1, 1, 1, 1, 1};
  int fixed = -1;
  int64_t span = 0;
  for (int a = kInnerAxis; a >= 0; --a) {
    if (box[a] == 1) continue;
    const int64_t stride = walk.stride[a] * stack.spacing(a, of_windows);
    span += stride * box[a];
    if (a == stack.march_axis) continue;
    if (kind == Box::kOwn && a == stack.pass_axes[0]) fixed = walk.digit_count;
    sizes[walk.digit_count] = box[a];
    walk.digits[walk.digit_count++] = {
        FastDivisor(box[a]),
        a,
        {static_cast<int>(stride), a == stack.lane_axis ? stack.spacing(a, of_windows) : 0,
         pitches[a], a == stack.pass_axes[0] ? 1 : 0}};
  }
  if (greater(2 * span, lane_bytes) > INT32_MAX) return std::nullopt;
  if (stack.marches) {
    const int step = stack.spacing(stack.march_axis, of_windows);
    walk.seats = static_cast<int>(volume(stack.held(box)));
    walk.stepped_axis = stack.march_axis;
    walk.per_step = {
        static_cast<int>(box[stack.march_axis] > 1 ? step * walk.stride[stack.march_axis] : 0),
        stack.march_axis == stack.lane_axis ? step : 0};
    return walk;
  }

  const int least_run = stack.has_channel_vectors ? 8 : 2 * kSectorBytes / greater(stack.bytes, 2);
  const auto [digit, step] =
      choose_steps(std::span(sizes).first(greater(walk.digit_count, 1)), fixed, least_run, threads);
  const Walk::Weights& weights = walk.digits[digit].weights;
  walk.digits[digit].seats = FastDivisor(step);
  walk.seats = static_cast<int>(volume(box)) / sizes[digit] * step;
  walk.stepped_axis = walk.digits[digit].axis;
  walk.stepped_digit = digit;
  walk.step = step;
  walk.per_step = {weights.array * step, weights.along_lanes * step, weights.shared * step};
  return walk;
}

void plan_passes(const Stacking& stack, const Extent& tile, const Boxes& boxes,
                 const Layout& layout, StackPlan& plan) {
  Extent box = stack.held(boxes.cells);
  plan.pass_count = stack.pass_count;
  for (int n = 0; n < stack.pass_count; ++n) {
    const int a = stack.pass_axes[n];
    const int pitch = pitches_of(box)[a];
    const int lines = static_cast<int>(volume(box)) / pitch / box[a];
    const int cells = box[a] * pitch;
    const int windows = boxes.windows[a] * pitch;
    const auto seating = [&](int places) -> Seating {
      constexpr int kVectorsPerWavefront = 8;
      std::array<int, 3> sizes{pitch, places, lines};
      const auto [axis, step] = stack.marches
                                    ? Steps{2, lines}
                                    : choose_steps(sizes, 1, kVectorsPerWavefront, plan.threads);
      const bool steps_lines = axis > 0;
      const int stride = axis == 1 ? lines : step;
      sizes[axis] = step;
      return {FastDivisor(sizes[0]),
              FastDivisor(places),
              sizes[0] * places * sizes[2],
              steps_lines,
              stride,
              steps_lines ? lines : pitch,
              stride * (steps_lines ? cells : 1),
              stride * (steps_lines ? windows : 1)};
    };
    plan.passes[n] = {.axis = a,
                      .kernel = stack.lines[a].axis.kernel,
                      .stride = plan.cuts[a].stride,
                      .pitch = pitch,
                      .cells_per_line = cells,
                      .windows_per_line = windows,
                      .windows = seating(boxes.windows[a]),
                      .own = seating(tile[a]),
                      .keys = static_cast<int>(layout.keys[n]),
                      .maxima = static_cast<int>(layout.keys[n + 1]),
                      .choices = static_cast<int>(layout.choices[n]),
                      .shares = static_cast<int>(layout.shares[n + 1]),
                      .sums = static_cast<int>(layout.shares[n]),
                      .later_shares = lines * windows * kChunkBytes,
                      .later_sums = lines * cells * kChunkBytes,
                      .choices_per_slice = lines * windows * stack.choice_bytes()};
    box[a] = boxes.windows[a];
  }
  if (stack.marches) {
    Pass& along = plan.passes[stack.pass_count - 1];
    along.pitch = static_cast<int>(volume(stack.held(boxes.windows)));
    along.kept_cells = stack.kept_cells();
    along.kept_windows = stack.kept_windows();
  }
}

}  // namespace

std::optional<StackPlan> make_plan(const Stacking& stack, const Extent& tile, int threads) {
  StackPlan plan;
  const Boxes boxes = stack.boxes_of(tile);
  plan.threads = threads;
  plan.marches = stack.marches;
  plan.lane_axis = stack.lane_axis;
  plan.has_channel_vectors = stack.has_channel_vectors;
  plan.blocks = 1;
  for (int a = kInnerAxis; a >= 0; --a) {
    plan.cuts[a] = cut_of(stack, a, tile[a], plan.blocks);
    plan.blocks *= stack.places(a, tile[a]);
  }
  Extent searched = boxes.cells;
  searched[stack.pass_axes[0]] = boxes.windows[stack.pass_axes[0]];
  plan.line_pitch = pitches_of(stack.held(searched));
  if (stack.marches) plan.line_pitch[stack.march_axis] = 0;
  plan.line_pitch[stack.pass_axes[0]] = 0;
  const auto x = walk_of(stack, Box::kCells, boxes.cells, pitches_of(boxes.cells), tile, threads);
  const auto dy =
      walk_of(stack, Box::kWindows, boxes.windows, pitches_of(boxes.windows), tile, threads);
  const auto dx = walk_of(stack, Box::kOwn, tile, plan.line_pitch, tile, threads);
  if (!x || !dy || !dx) return std::nullopt;
  plan.walks = {*x, *dy, *dx};

  const Layout layout = stack.lay_out(boxes);
  plan_passes(stack, tile, boxes, layout, plan);
  plan.is_signed = stack.is_signed;
  plan.has_short_windows = stack.has_short_windows;
  plan.shared_bytes = static_cast<int>(layout.end);
  return plan;
}

}  // namespace pyops::cuda::stacks
