#include "cpu/pool/aimer.h"

#include "cpu/pool/windows.h"

namespace pyops::cpu::pool {
namespace {

// Cells of the plane relative to a tile are held in 32-bit lanes.
constexpr int64_t kLargestOffset = int64_t{1} << 30;

// Whether an index is taken apart into all its coordinates.
bool splits_fully(const PoolProblem& problem, const AimLoop& loop) {
  return problem.compact() || loop.order == IndexOrder::kColumnMajor;
}

// A batch grows outwards for as long as every tile has all the windows on the dimension before, so
// that a smaller batch uses the start of the same tables.
void plan_batch(const PoolProblem& problem, AimingPlan& plan) {
  const Dims& tile = plan.held;
  const Dims cells = input_shape(problem);
  const Dims windows = most_windows_over(problem, tile);
  plan.batch = {1, 1, 1, 1, tile[kChannel]};
  if (tile[kChannel] < problem.inner) plan.run_dim = kColumn;
  if (plan.loop.by_columns) plan.run_dim = kRow;
  for (const Dim dim : {kColumn, kRow, kPlane}) {
    if (dim == kColumn && plan.loop.by_columns) continue;
    plan.batch[dim] = lesser(windows[dim], kScatterBatch / product(plan.batch));
    if (plan.run_dim == dim || tile[dim] < cells[dim]) break;
    if (plan.batch[dim] < output_shape(problem)[dim]) break;
  }

  const int64_t plane_cells = product(plan.held, kDepth);
  const auto table = [&](const Dims& weights) {
    const int64_t size = product(plan.batch);
    std::vector<Target> entries(size + kSpareCells);
    for_each_element(plan.batch, {{}, plan.batch}, [&](const Dims& at, int64_t position) {
      entries[position] = static_cast<Target>(dot(at, weights));
    });
    for (int64_t spare = 0; spare < kSpareCells; ++spare) entries[size + spare] = entries[spare];
    return entries;
  };
  plan.bases = table({plane_cells, 0, 0, 0, 1});
  if (!splits_fully(problem, plan.loop)) return;
  plan.rows = table({0, 0, problem.axis[1].stride, 0, 0});
  plan.columns = table({0, 0, 0, problem.axis[2].stride, 0});
}

void plan_aim(const PoolProblem& problem, AimingPlan& plan) {
  const auto& [depth, height, width] = problem.axis;
  const Dims& held = plan.held;
  Aim& aim = plan.aim;
  aim.slice_pixels = static_cast<Target>(held[kRow] * held[kColumn]);
  aim.row_pixels = static_cast<Target>(held[kColumn]);
  aim.channels = static_cast<Target>(held[kChannel]);
  aim.ring_cells = static_cast<Target>(product(held, kDepth));
  aim.order = plan.loop.order;
  if (splits_fully(problem, plan.loop)) {
    const auto digits = [&](int rank) { return digits_along(problem, axis_at(aim.order, rank)); };
    aim.splits_slices = digits(0) > 1;
    aim.slice = Divisor(digits(1) * digits(2));
    aim.row = Divisor(digits(2));
    aim.last_index = static_cast<uint32_t>(digits(0) * digits(1) * digits(2) - 1);
    for (int a = 0; a < kSpatialAxes; ++a) {
      const Axis& axis = problem.axis[a];
      aim.dilation[a] = static_cast<Target>(axis.dilation);
      aim.reach[a] = axis.adaptive ? UINT16_MAX : static_cast<Target>(axis.extent() - 1);
    }
  } else {
    aim.splits_slices = held[kDepth] > 1 && aim.slice_pixels < height.input * width.input;
    aim.splits_rows = held[kRow] > 1 && held[kColumn] < width.input;
    aim.slice = Divisor(height.input * width.input);
    aim.row = Divisor(width.input);
  }
}

}  // namespace

bool can_aim_into(const PoolProblem& problem, const Dims& held, int cell_bytes) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  for (int a = 0; a < kSpatialAxes; ++a) {
    const int64_t extent = problem.compact() ? problem.axis[a].extent() : 1;
    if (greater(extent, held[dim_of(a)]) > kLongestAimedAxis) return false;
  }
  const double width = real(problem.axis[2].input);
  const double span =
      (real(held[kDepth] - 1) * real(problem.axis[1].input) + real(held[kRow] - 1)) * width;
  const double cells = real(held[kPlane] * held[kDepth]) * real(product(held, kRow));
  return (cells + kSpareCells) * cell_bytes <= kScratchBytes - 64 &&
         cells + kSpareCells <= kMostTargets && held[kChannel] <= kScatterBatch &&
         span < kLargestOffset;
}

std::optional<Refusal> make_column_major(const PoolProblem& problem, bool last_writer_counts,
                                         AimLoop& loop) {
  const auto is_long = [](const Axis& axis) {
    return axis.input > Divisor::kLargestQuotient ||
           (!axis.adaptive && axis.extent() > kLongestAimedAxis);
  };
  if (problem.input_plane() > INT32_MAX || std::ranges::any_of(problem.axis, is_long)) {
    return Refusal{"its indices are too large to split"};
  }
  loop.order = IndexOrder::kColumnMajor;
  loop.by_columns = last_writer_counts && !has_disjoint_windows(problem);
  if (loop.by_columns && (problem.axis[0].output > 1 || problem.inner < kLeastColumnChannels)) {
    return Refusal{"the windows overlap, in three axes or with few channels"};
  }
  return std::nullopt;
}

AimingPlan plan_aiming(const PoolProblem& problem, const Dims& held, const AimLoop& loop) {
  AimingPlan plan;
  plan.loop = loop;
  plan.held = held;
  plan_batch(problem, plan);
  plan_aim(problem, plan);
  return plan;
}

// NOLINTNEXTLINE(*-member-init): each batch writes its targets
Aimer::Aimer(const PoolProblem& problem, const AimingPlan& plan, const void* index)
    : problem_(problem),
      plan_(plan),
      index_(index),
      index_pitch_(dense_pitches(output_shape(problem))),
      aim_(plan.aim) {
  aim_.bases = plan.bases.data();
  aim_.rows = plan.rows.data();
  aim_.columns = plan.columns.data();
}

void Aimer::open(const Box& cells, int64_t ring_slot) {
  corner_ = cells.first;
  for (int a = 0; a < kSpatialAxes; ++a)
    aim_.open[a] = static_cast<uint32_t>(cells.count[dim_of(a)]);
  for (int a = 0; a < kSpatialAxes; ++a) aim_.corner[a] = static_cast<uint32_t>(corner_[dim_of(a)]);
  aim_.first_cell =
      (corner_[kDepth] * problem_.axis[1].input + corner_[kRow]) * problem_.axis[2].input +
      corner_[kColumn];
  aim_.ring_start = static_cast<Target>(ring_slot * product(plan_.held, kRow));
}

Aimed Aimer::aim(const Box& windows, Prefetcher& prefetcher) {
  for (int a = 0; a < kSpatialAxes && splits_fully(problem_, plan_.loop); ++a) {
    const int dim = dim_of(a);
    aim_.first_tap[a] =
        static_cast<Target>(problem_.axis[a].start(windows.first[dim]) - corner_[dim]);
  }
  const int64_t origin = (windows.first[kPlane] - corner_[kPlane]) * aim_.ring_cells;
  aim_.spare_cell = static_cast<Target>(plan_.held[kPlane] * aim_.ring_cells - origin);
  const Dim dim = plan_.run_dim;
  Batch batch{dot(windows.first, index_pitch_), windows.count[dim], product(windows.count, dim + 1),
              index_pitch_[dim], product(plan_.batch, dim + 1)};
  if (batch.run == batch.pitch) batch = {batch.position, 1, batch.runs * batch.run, 0, 0};
  batch.ahead = prefetcher.take(batch.runs * vectors_in(batch.run, plan_.loop.lanes));
  const int64_t hits = plan_.loop.run(aim_, batch, index_, targets_.data());
  hits_ += hits;
  batch.ahead = prefetcher.take(batch.runs * (batch.run / kWindowsPerBeat));
  return {batch, targets_.data(), origin,
          hits < batch.runs * batch.run ? aim_.spare_cell : kAllOpen};
}

}  // namespace pyops::cpu::pool
