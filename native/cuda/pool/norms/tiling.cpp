#include "cuda/pool/norms/tiling.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "cuda/pool/norms/geometry.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// A longer float32 sum loses too much.
constexpr int kMostTapsInLine = 1024;
static_assert(kMostTapsInLine < 1 << kTapCountBits);
// Keeps the volume of whole slabs within 64 bits.
constexpr int64_t kFarthestReach = 1 << 16;

using Cut = NormCut;
using Part = Stretch Cut::*;

// One side of a pass.
struct Buffer {
  Extent size;
  Strides pitch;
  int bytes;  // of an element
  int64_t room = 0;
};

LineOffsets lines_of(int64_t slab_bytes) {
  LineOffsets lines;
  for (int line = 0; line < kLines; ++line) lines[line] = static_cast<int>(line * slab_bytes);
  return lines;
}

// One choice of tile, with its layout in shared memory and its cost.
class Draft {
 public:
  // `counts` are strides, but along the line axis they are windows to a slab.
  Draft(const NormGeometry& geometry, int line_axis, const Extent& counts)
      : geometry_(geometry), line_(line_axis) {
    const Extent most = most_counts(geometry, line_);
    for (int a = 0; a < kBoxAxes; ++a) {
      const SmallAxis& axis = geometry.axis[a];
      if (a == line_) {
        const int halo = halo_of(axis, geometry.job);
        const int strides = strides_in(axis, geometry.job);
        const int tiles = ceil_div(strides, counts[a] * kLines - halo % kLines);
        cuts_[a] = Cut::into(axis, ceil_div(strides, tiles), geometry.job);
        continue;
      }
      cuts_[a] = Cut::into(axis, counts[a], geometry.job);
      if (counts[a] >= most[a] || cuts_[a].cells.size >= axis.input) cuts_[a] = Cut::whole(axis);
    }
    lay_out();
  }

  static Extent most_counts(const NormGeometry& geometry, int line_axis) {
    Extent most;
    for (int a = 0; a < kBoxAxes; ++a) most[a] = strides_in(geometry.axis[a], geometry.job);
    most[line_axis] = ceil_div(
        most[line_axis] + halo_of(geometry.axis[line_axis], geometry.job) % kLines, kLines);
    return most;
  }

  [[nodiscard]] double footprint() const { return static_cast<double>(used_); }

  [[nodiscard]] double tiles() const {
    double count = 1;
    for (const Cut& cut : cuts_) count *= cut.tiles;
    return count;
  }

  // In instructions.
  [[nodiscard]] double cost() const {
    constexpr double kPerBlock = 80'000;
    constexpr double kPerItem = 30 + 4 * kLines;
    constexpr double kPerPosition = 60;
    constexpr double kPerTap = 4 + 2 * kLines;
    double cost = kPerBlock + price_of(&Cut::cells).cost + price_of(&Cut::windows).cost;
    if (geometry_.job.spreads) cost += price_of(&Cut::owned).cost;
    for_each_pass([&](bool spreads, int /*number*/, int a, const Buffer&, const Buffer& target) {
      const SmallAxis& axis = geometry_.axis[a];
      const int taps = spreads ? ceil_div(axis.kernel, axis.stride) : axis.kernel;
      const Extent slab = slab_of(target, spreads && a == line_);
      cost += (static_cast<double>(volume(slab)) + 2 * kWarpSize) * (kPerItem + taps * kPerTap) +
              slab[a] * kPerPosition;
    });
    return cost;
  }

  [[nodiscard]] NormTiling tiling() const {
    NormTiling tiling{};
    tiling.problem = geometry_.problem;
    tiling.line_axis = line_;
    tiling.cells = box_of(&Cut::cells, cells_);
    tiling.windows = box_of(&Cut::windows, windows_);
    tiling.owned = box_of(&Cut::owned, cells_);
    for (int a = 0; a < kBoxAxes; ++a) {
      tiling.tiles[a] = FastDivisor(cuts_[a].tiles);
      tiling.owned_offset += (cuts_[a].owned.first - cuts_[a].cells.first) * cells_.pitch[a];
    }
    tiling.slopes_room = static_cast<int>(slopes_room_);
    tiling.slope_lines = lines_of(slab_windows() * windows_.pitch[line_] * geometry_.sum_bytes);
    int table = static_cast<int>(tables_room_);
    const int chains = geometry_.job.sums && geometry_.job.spreads ? 2 : 1;
    const int table_warps = kTableWarps / (chains * geometry_.passes);
    for_each_pass([&](bool spreads, int number, int a, const Buffer& source, const Buffer& target) {
      LineChain& chain = spreads ? tiling.spreading : tiling.summing;
      chain.count = geometry_.passes;
      const int slot = number + 1 == chain.count ? kSpatialAxes - 1 : number;
      LinePass& pass = chain.passes[slot];
      pass = pass_of(spreads, a, source, target);
      pass.table_threads = kWarpSize * lesser(table_warps, ceil_div(pass.positions, kWarpSize));
      for (int first = 0; first < pass.table_threads; first += kWarpSize) {
        tiling.table_job[tiling.table_jobs++] = {
            static_cast<uint8_t>(spreads ? kSpatialAxes + slot : slot),
            static_cast<uint8_t>(first)};
      }
      pass.table = std::exchange(table, table + pass.positions * int{sizeof(uint32_t)});
    });
    tiling.blocks = static_cast<int64_t>(tiles());
    tiling.shared_bytes = static_cast<int>(used_);
    return tiling;
  }

 private:
  static int strides_in(const SmallAxis& axis, NormJob job) {
    return Cut::into(axis, 1, job).tiles;
  }

  static int halo_of(const SmallAxis& axis, NormJob job) {
    return greater(Cut::into(axis, 1, job).windows.size - 1, 0);
  }

  [[nodiscard]] Stretches stretches(Part part) const {
    Stretches all;
    for (int a = 0; a < kBoxAxes; ++a) all[a] = cuts_[a].*part;
    return all;
  }

  [[nodiscard]] Extent sizes(Part part) const { return sizes_of(stretches(part)); }

  [[nodiscard]] Extent array_of(Part part) const {
    return part == &Cut::windows ? geometry_.problem.output() : geometry_.problem.input();
  }

  [[nodiscard]] int bytes_in(Part part) const {
    return part == &Cut::windows ? geometry_.window_bytes : geometry_.bytes;
  }

  [[nodiscard]] BoxPrice price_of(Part part) const {
    return {array_of(part), stretches(part), bytes_in(part)};
  }

  [[nodiscard]] MovingBox box_of(Part part, const Buffer& buffer) const {
    return {array_of(part), stretches(part), bytes_in(part),
            buffer.pitch,   buffer.room,     kLineThreads};
  }

  [[nodiscard]] int slab_windows() const { return ceil_div(cuts_[line_].windows.size, kLines); }
  [[nodiscard]] int slab_strides() const { return ceil_div(cuts_[line_].windows.step, kLines); }

  [[nodiscard]] Extent slab_of(const Buffer& target, bool has_cells) const {
    Extent slab = target.size;
    slab[line_] = has_cells ? slab_strides() * geometry_.axis[line_].stride : slab_windows();
    return slab;
  }

  // What lies between two passes: windows along the first `pooled` axes, else that part's cells.
  [[nodiscard]] Buffer between(int pooled, Part part) const {
    Buffer buffer{sizes(part), {}, geometry_.sum_bytes, between_rooms_[pooled - 1]};
    for (int n = 0; n < pooled; ++n)
      buffer.size[geometry_.pooled[n]] = cuts_[geometry_.pooled[n]].windows.size;
    buffer.pitch = dense_strides(buffer.size);
    return buffer;
  }

  // Calls `visit(spreads, number, axis, source, target)`.
  template <class Visit>
  void for_each_pass(const Visit& visit) const {
    const int count = geometry_.passes;
    const auto side = [&](int pooled, Part part) {
      if (pooled == 0) return Buffer{sizes(part), cells_.pitch, geometry_.bytes};
      if (pooled == count && part == &Cut::owned && geometry_.job.sums)
        return Buffer{windows_.size, windows_.pitch, geometry_.sum_bytes};
      return pooled == count ? windows_ : between(pooled, part);
    };
    for (int n = 0; n < count; ++n) {
      const int back = count - 1 - n;
      if (geometry_.job.sums)
        visit(false, n, geometry_.pooled[n], side(n, &Cut::cells), side(n + 1, &Cut::cells));
      if (geometry_.job.spreads)
        visit(true, n, geometry_.pooled[back], side(back + 1, &Cut::owned),
              side(back, &Cut::owned));
    }
  }

  int64_t reserve(int64_t bytes) {
    return std::exchange(used_, used_ + round_up<int64_t>(bytes, kChunkBytes));
  }

  // The last slabs may run past the tile, so each buffer has room for whole ones.
  void lay_out() {
    const SmallAxis& axis = geometry_.axis[line_];
    const Cut& cut = cuts_[line_];
    const int window_rows = greater(slab_windows() * kLines,
                                    slab_strides() * kLines + cut.windows.size - cut.windows.step);
    int cell_rows = cut.cells.size;
    if (geometry_.job.sums) cell_rows += (slab_windows() * kLines - cut.windows.size) * axis.stride;
    if (geometry_.job.spreads) {
      cell_rows = greater(
          cell_rows, cut.owned.first - cut.cells.first + slab_strides() * kLines * axis.stride);
    }
    cells_ = {sizes(&Cut::cells), price_of(&Cut::cells).pitch, geometry_.bytes};
    windows_ = {sizes(&Cut::windows), price_of(&Cut::windows).pitch, bytes_in(&Cut::windows)};
    const int64_t windows = window_rows * windows_.pitch[line_] + 2 * kChunkBytes / windows_.bytes;
    cells_.room = reserve(cell_rows * cells_.pitch[line_] * cells_.bytes + 2 * kChunkBytes);
    windows_.room = reserve(windows * windows_.bytes);
    const bool widens = geometry_.job.sums && geometry_.sum_bytes > windows_.bytes;
    slopes_room_ = widens ? reserve(windows * geometry_.sum_bytes) : windows_.room;
    for (int n = 1; n < geometry_.passes; ++n) {
      between_rooms_[n - 1] =
          reserve(window_rows * between(n, &Cut::cells).pitch[line_] * geometry_.sum_bytes);
    }
    tables_room_ = used_;
    for_each_pass([&](bool spreads, int /*number*/, int a, const Buffer&, const Buffer& target) {
      reserve(slab_of(target, spreads && a == line_)[a] * int64_t{sizeof(uint32_t)});
    });
    // Computing a tile again takes two numbers for each window.
    if (geometry_.job.spreads)
      used_ = greater(used_, volume(windows_.size) * 2 * geometry_.sum_bytes);
  }

  [[nodiscard]] LinePass pass_of(bool spreads, int along, const Buffer& source,
                                 const Buffer& target) const {
    const SmallAxis& axis = geometry_.axis[along];
    const Extent slab = slab_of(target, spreads && along == line_);
    const int window_step = axis.dilation / std::gcd(axis.dilation, axis.stride);
    int source_slab = slab[line_];
    if (along == line_) source_slab = spreads ? slab_strides() : source_slab * axis.stride;
    const Cut& cut = cuts_[along];
    LinePass pass{};
    pass.items = static_cast<int>(volume(slab));
    pass.source_lines = lines_of(source_slab * source.pitch[line_] * source.bytes);
    pass.target_lines = lines_of(slab[line_] * target.pitch[line_] * target.bytes);
    pass.tap_step = static_cast<int>((spreads ? window_step : axis.dilation) * source.pitch[along]);
    pass.source_room = static_cast<int>(source.room);
    pass.target_room = static_cast<int>(target.room);
    pass.positions = slab[along];
    pass.source_pitch = static_cast<int>(source.pitch[along]);
    pass.axis = along;
    pass.extent = axis.extent();
    pass.lead = axis.start(cut.windows.first) - (spreads ? cut.owned : cut.cells).first;
    pass.stride = FastDivisor(axis.stride);
    pass.dilation = FastDivisor(axis.dilation);
    pass.window_step = FastDivisor(window_step);
    // Each quotient's weight is what its axis adds to the run of the axes after it. Axes that
    // continue that run on every side need no quotient.
    std::array<int64_t, 3> run{};
    int64_t divisor = 1;
    for (int a = kInnerAxis; a >= 0; --a) {
      if (slab[a] == 1) continue;
      const std::array<int64_t, 3> pitch{a == along ? 0 : source.pitch[a], target.pitch[a],
                                         a == along ? 1 : 0};
      if (pitch != run) {
        pass.reciprocals[pass.digits] = static_cast<uint32_t>(ceil_div(int64_t{1} << 32, divisor));
        pass.source[pass.digits] = static_cast<int>(pitch[0] - run[0]);
        pass.target[pass.digits] = static_cast<int>(pitch[1] - run[1]);
        pass.position[pass.digits++] = static_cast<int>(pitch[2] - run[2]);
      }
      for (int side = 0; side < 3; ++side) run[side] = pitch[side] * slab[a];
      divisor *= slab[a];
    }
    return pass;
  }

  const NormGeometry& geometry_;
  int line_;
  std::array<Cut, kBoxAxes> cuts_;
  Buffer cells_;
  Buffer windows_;
  int64_t slopes_room_ = 0;
  std::array<int64_t, kSpatialAxes - 1> between_rooms_{};
  int64_t tables_room_ = 0;
  int64_t used_ = 0;
};

Draft fit(const NormGeometry& geometry, int line_axis, double budget, int channel_bytes) {
  Extent most = Draft::most_counts(geometry, line_axis);
  // Axes slower than the line axis go one place at a time.
  const int outer = most[kOuterAxis];
  if (line_axis != kOuterAxis) most[kOuterAxis] = 1;
  const Extent granule{1, 1, 1, 1, channel_bytes / geometry.bytes};
  const auto price = [&](const Extent& counts) {
    const Draft draft(geometry, line_axis, counts);
    double expected = outer;
    for (int a = 1; a < kBoxAxes; ++a) expected *= ceil_div(most[a], counts[a]);
    return TilePrice{draft.footprint(), draft.cost() * draft.tiles() / expected};
  };
  return {geometry, line_axis, fit_tile(most, granule, budget, price)};
}

}  // namespace

std::optional<NormTiling> tile_norms(const PoolProblem& problem, NormJob job,
                                     const DeviceLimits& limits) {
  constexpr int kReservedBytes = 1 << 10;
  const std::optional<SmallProblem> small = narrowed(problem);
  const auto is_long = [](const Axis& axis) {
    return axis.kernel > kMostTapsInLine || greater(axis.stride, axis.extent()) > kFarthestReach;
  };
  if (!small || !has_small_slices(problem) || std::ranges::any_of(problem.axis, is_long))
    return std::nullopt;
  const NormGeometry geometry(*small, bytes_of(problem.dtype), !job.sums && problem.p != 1, job);
  const auto budget_of = [&](int blocks) {
    return lesser(limits.shared_bytes_per_multiprocessor / blocks - kReservedBytes,
                  limits.shared_bytes_per_block - kReservedBytes);
  };
  std::optional<Draft> best;
  double least = INFINITY;
  const int64_t job_bytes = 2 * problem.input_count() * geometry.sum_bytes;
  const auto try_tiles = [&](double budget, int channel_bytes) {
    for (const int line_axis : {kOuterAxis, geometry.pooled[0]}) {
      const Draft draft = fit(geometry, line_axis, budget, channel_bytes);
      if (draft.footprint() > budget_of(1) || draft.tiles() > INT32_MAX) continue;
      int resident = kLineBlocksPerMultiprocessor;
      while (draft.footprint() > budget_of(resident)) --resident;
      // Fewer blocks hide less of one another's waiting.
      const double slowness = std::pow(1.0 * kLineBlocksPerMultiprocessor / resident, 0.7);
      const double cost =
          draft.cost() * slowness * greater(draft.tiles(), 1.0 * resident * limits.multiprocessors);
      if (cost >= least) continue;
      least = cost;
      best.emplace(draft);
    }
  };
  try_tiles(tile_budget(job_bytes, budget_of(kLineBlocksPerMultiprocessor), limits), kSectorBytes);
  for (const int blocks : {2, 1}) try_tiles(budget_of(blocks), kSectorBytes);
  if (!best) return std::nullopt;
  // Where tiles are nearly all halo, parts of sectors are the lesser evil.
  constexpr double kCostOfMuchHalo = 400;
  if (problem.inner > 1 && least > kCostOfMuchHalo * static_cast<double>(problem.input_count())) {
    for (const int blocks : {2, 1}) try_tiles(budget_of(blocks), sizeof(double));
  }
  NormTiling tiling = best->tiling();
  tiling.cost = least / static_cast<double>(problem.input_count());
  return tiling;
}

}  // namespace pyops::cuda
