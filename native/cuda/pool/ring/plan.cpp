// Finds the cheapest draft, and lays out its shared memory.
#include "cuda/pool/ring/plan.h"

#include <utility>

#include "common/dtype.h"
#include "cuda/pool/ring/draft.h"

namespace pyops::cuda {
namespace {

int reserve(RingPlan& plan, int64_t bytes) {
  return std::exchange(plan.shared_bytes,
                       plan.shared_bytes + round_up(static_cast<int>(bytes), kChunkBytes));
}

// Its tables have entries of so many bytes.
RingSection add_section(RingPlan& plan, const Extent& size, const Strides& stride,
                        int64_t entry_bytes) {
  RingSection section{};
  section.size = size;
  section.columns = static_cast<int>(volume(size));
  const Strides columns = dense_strides(size);
  for (int a = 0; a < kBoxAxes; ++a) {
    if (a < kInnerAxis) section.reciprocals[a] = ceil_div(int64_t{1} << 31, columns[a]);
    section.pitch[a] = static_cast<int>(columns[a]) * kChunkBytes;
    section.stride[a] = static_cast<int>(stride[a]);
  }
  for (int a = 0; a < kSpatialAxes; ++a)
    section.tables[a] = reserve(plan, size[a + 1] * entry_bytes);
  return section;
}

void add_outlet(RingPlan& plan, const RingOutlet& outlet, int element_bytes) {
  plan.outlet = outlet;
  plan.outlet.room = plan.second_room;
  const Strides columns = dense_strides(plan.cells.size);
  for (int a = 0; a < kBoxAxes; ++a) {
    const auto before = static_cast<int>(columns[a]);
    plan.cells.pitch[a] =
        element_bytes *
        (before < outlet.length ? before : before / outlet.length * outlet.run_pitch);
  }
}

void add_taps(RingPlan& plan) {
  plan.taps = 1;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SpanAxis& axis = plan.across[a];
    if (greater(greater(axis.input, axis.output), axis.kernel) > 1) plan.tap_bits[a] = plan.taps;
    plan.window_steps[a] = FastDivisor(window_step(axis));
    const int count = most_windows_on_a_cell(axis);
    for (int n = 0; n < count; ++n) plan.tap_masks[a] |= 1U << n * plan.taps;
    const int step = count > 1 ? window_step(axis) * plan.windows.pitch[a + 1] : 0;
    for (int tap = plan.taps; tap < plan.taps * count; ++tap)
      plan.tap_offsets[tap] = plan.tap_offsets[tap - plan.taps] + step;
    plan.taps *= count;
  }
}

RingPlan plan_of(const RingCourse& course, const RingDraft& draft) {
  RingPlan plan{};
  plan.march = draft.march;
  plan.across = course.across;
  plan.outer = course.cell_array[kOuterAxis];
  plan.slices = draft.slices;
  plan.inner = course.cells[kInnerAxis];
  for (int a = 0; a < kBoxAxes; ++a)
    plan.tiles[a] = FastDivisor(ceil_div(course.cells[a], draft.cells[a]));
  plan.bands = draft.bands;
  plan.form = draft.form;
  plan.blocks = draft.blocks;
  plan.threads = draft.threads;

  reserve(plan, volume(draft.windows) * kChunkBytes);
  plan.second_room = reserve(plan, draft.second_room_bytes());
  plan.cells = add_section(plan, draft.cells, course.cell_stride, sizeof(RingTaps));
  if (draft.outlet) add_outlet(plan, draft.outlet->outlet, course.bytes);
  plan.windows = add_section(plan, draft.windows, course.window_stride, kChunkBytes / course.stage);
  add_taps(plan);
  const int64_t steps = draft.tabled_steps();
  const int step_bytes = course.bytes > 4 ? sizeof(RingStep<double>) : sizeof(RingStep<float>);
  plan.step_table = reserve(plan, steps * step_bytes);
  plan.source_table = reserve(plan, steps * int{sizeof(uint32_t)});
  return plan;
}

std::optional<RingDraft> cheapest_draft(const RingCourse& course, double most_cost,
                                        const DeviceLimits& limits) {
  std::optional<RingDraft> cheapest;
  const auto consider = [&](int form, const Extent& section, bool stages) {
    const std::optional<RingDraft> draft = RingDraft::of(course, form, section, stages, limits);
    if (draft && draft->cost < (cheapest ? cheapest->cost : most_cost)) cheapest = draft;
  };
  // Only a ring deeper than two writes zeros to the rows that it skips.
  const int depth = greater(course.march.depth, course.march.skips_rows ? 3 : 1);
  for (int form = 0; std::cmp_less(form, kRingForms.size()); ++form) {
    if (kRingForms[form].depth < depth) continue;
    for (const int threads : {kMostRingThreads / 2, kMostRingThreads}) {
      course.for_each_section(threads * kRingColumns, threads * kRingForms[form].sources,
                              [&](const Extent& section) {
                                consider(form, section, false);
                                consider(form, section, true);
                              });
    }
    // The later forms are only deeper.
    if (kRingForms[form].sources == kRingColumns) break;
  }
  return cheapest;
}

}  // namespace

std::optional<RingPlan> plan_ring(const PoolProblem& problem, double most_cost,
                                  const DeviceLimits& limits) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return std::nullopt;
  double elements = 1.0 * spans->outer * spans->inner;
  for (const SpanAxis& axis : spans->axis) elements *= greater(axis.input, axis.output);
  if (elements > INT32_MAX) return std::nullopt;
  std::optional<RingPlan> best;
  for (int along = kOuterAxis; along < kInnerAxis; ++along) {
    const std::optional<RingCourse> course = RingCourse::of(*spans, along, bytes_of(problem.dtype));
    if (!course) continue;
    if (const std::optional<RingDraft> draft = cheapest_draft(*course, most_cost, limits)) {
      most_cost = draft->cost;
      best = plan_of(*course, *draft);
    }
  }
  return best;
}

}  // namespace pyops::cuda
