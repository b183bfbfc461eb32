#include "cuda/pool/axiswise/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "common/dtype.h"

namespace pyops::cuda {
namespace {

// Tiles grow beyond the first where they would be mostly halo.
constexpr int kUsualSharedBytes = 24 << 10;
constexpr int kMostSharedBytes = 100 << 10;
constexpr int kUsualThreads = 128;
constexpr int kMostCodes = 1 << 16;
// In instructions.
constexpr double kPerColumn = 120;
constexpr double kPerResult = 6;
constexpr double kPerTap = 4;
constexpr double kPerRule = 50;
constexpr double kPerByte = 2;
constexpr double kPerRun = 150;

class Tiler {
 public:
  Tiler(const PoolProblem& problem, const SmallProblem& small, bool spreads, int state_bytes)
      : problem_(problem),
        spreads_(spreads),
        bytes_(bytes_of(problem.dtype)),
        state_bytes_(state_bytes),
        source_(spreads ? small.output() : small.input()),
        target_(spreads ? small.input() : small.output()) {
    if (spreads) axes_[pass_count_++] = AxisPass::kNoAxis;
    // Rows go first, which leaves a tie with the first element in row-major order.
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      SmallAxis axis = small.axis[a];
      axis.adaptive = problem.axis[a].adaptive;
      rules_[a] = AxisRule(axis, spreads);
      const bool changes = axis.adaptive || axis.kernel > 1 || axis.input != axis.output;
      if (changes || (a == 0 && pass_count_ == int{spreads})) axes_[pass_count_++] = a + 1;
    }
  }

  [[nodiscard]] std::optional<AxiswiseTiling> tile(const DeviceLimits& limits) const {
    const int most = lesser(kMostSharedBytes, limits.shared_bytes_per_block);
    double budget = tile_budget(volume(source_) * bytes_ + volume(target_) * state_bytes_,
                                kUsualSharedBytes, limits);
    Extent tile = fitted(budget);
    while (budget < most && is_mostly_halo(tile))
      tile = fitted(budget = lesser<double>(2 * budget, most));
    if (price(tile).footprint > most) return std::nullopt;
    return lay_out(tile);
  }

 private:
  [[nodiscard]] Extent fitted(double budget) const {
    const int sector = kSectorBytes / bytes_;
    const Extent granule{1, 1, 1, ceil_div(sector, source_[kInnerAxis]), sector};
    return fit_tile(target_, granule, budget, [&](const Extent& tile) { return price(tile); });
  }

  [[nodiscard]] bool is_mostly_halo(const Extent& tile) const {
    const double share = static_cast<double>(volume(tile)) / static_cast<double>(volume(target_));
    return static_cast<double>(volume(box_of(tile))) >
           2 * share * static_cast<double>(volume(source_));
  }

  // The most that a tile reads.
  [[nodiscard]] Extent box_of(Extent tile) const {
    for (int b = 1; b <= kSpatialAxes; ++b) {
      const SmallAxis& axis = rules_[b - 1].axis;
      const int64_t size = tile[b];
      const int64_t most = axis.adaptive ? ceil_div<int64_t>(size * source_[b], target_[b]) + 1
                           : spreads_    ? (size + axis.extent() - 2) / axis.stride + 1
                                         : (size - 1) * axis.stride + axis.extent();
      tile[b] =
          size == target_[b] ? source_[b] : static_cast<int>(lesser<int64_t>(most, source_[b]));
    }
    return tile;
  }

  // Calls `visit(number, shape)` with the shape of each pass's results.
  template <class Visit>
  void for_each_pass(const Extent& tile, Extent shape, const Visit& visit) const {
    for (int p = 0; p < pass_count_; ++p) {
      if (axes_[p] != AxisPass::kNoAxis) shape[axes_[p]] = tile[axes_[p]];
      visit(p, shape);
    }
  }

  [[nodiscard]] double per_result(int p) const {
    if (axes_[p] == AxisPass::kNoAxis) return 2 * kPerResult;
    const SmallAxis& axis = rules_[axes_[p] - 1].axis;
    const int taps = lesser(axis.kernel, axis.input);
    return kPerResult + kPerTap * (spreads_ ? static_cast<int>(ceil_div<int64_t>(
                                                  int64_t{taps} * axis.output, axis.input))
                                            : taps);
  }

  // The two that the passes write in turn.
  [[nodiscard]] std::array<int64_t, 2> buffer_bytes(const Extent& tile, const Extent& box) const {
    std::array<int64_t, 2> bytes{};
    for_each_pass(tile, box, [&](int p, const Extent& shape) {
      if (p + 1 == pass_count_) return;
      bytes[p % 2] =
          greater(bytes[p % 2], round_up<int64_t>(volume(shape) * state_bytes_, kChunkBytes));
    });
    return bytes;
  }

  [[nodiscard]] TilePrice price(const Extent& tile) const {
    const Extent box = box_of(tile);
    const BoxShape loaded(source_, box, kChunkBytes / bytes_, /*spaced=*/true);
    const auto [first, second] = buffer_bytes(tile, box);
    double cost = static_cast<double>(loaded.elements) * bytes_ * kPerByte +
                  static_cast<double>(loaded.runs) * kPerRun;
    for_each_pass(tile, box, [&](int p, const Extent& shape) {
      cost += static_cast<double>(volume(shape)) * per_result(p);
    });
    return {static_cast<double>(loaded.elements * bytes_ + first + second), cost};
  }

  struct Walk {
    int axis;
    int step;
    double cost;
  };

  // What a result costs beyond its taps, because the windows change along the walk.
  [[nodiscard]] double per_walked_result(int p, int walked) const {
    if (walked == kOuterAxis || walked == kInnerAxis) return 0;
    const AxisRule& rule = rules_[walked - 1];
    // Any such result holds up its warp.
    const auto share_outside = [&](Range<int> usual, int size) {
      return lesser(2.0 * (size - greater(usual.end - usual.begin, 0)) / size, 1.0);
    };
    const bool divides = spreads_ ? p == 0 : p + 1 == pass_count_ && !problem_.selects();
    const double of_divisors =
        divides ? share_outside(rule.unpadded, rule.axis.output) * kPerRule : 0;
    if (walked != axes_[p]) return of_divisors;
    return of_divisors + share_outside(rule.regular, target_[walked]) * (kPerRule + per_result(p));
  }

  [[nodiscard]] Walk choose_walk(int p, const Extent& shape, int threads) const {
    const Strides pitch = dense_strides(shape);
    const auto results = static_cast<int>(volume(shape));
    Walk best{kOuterAxis, 1, INFINITY};
    for (int walked = 0; walked < kBoxAxes; ++walked) {
      if (shape[walked] == 1 && walked != kOuterAxis) continue;
      const int across = results / shape[walked];
      const double each = per_result(p) + per_walked_result(p, walked);
      // Steps of whole strides keep a cell's windows alike.
      const int unit = spreads_ && walked == axes_[p] ? rules_[walked - 1].axis.stride : 1;
      for (const int turns : {1, 2, 4}) {
        const int step = round_up(
            std::clamp(turns * threads / across, 1, ceil_div(shape[walked], kLines)), unit);
        // Those left over go one at a time, at twice the cost.
        const int lines = ceil_div(shape[walked], step) + ceil_div(shape[walked], step) % kLines;
        // A warp on many short runs meets in the banks, or writes parts of sectors.
        const double run = static_cast<double>(pitch[walked]) * step;
        const double scatter = greater(kSectorBytes / run, 1.0);
        const double cost = ceil_div(across * step, threads) *
                            (kPerColumn + lines * (each + kPerResult * (scatter - 1)));
        if (cost < best.cost) best = {walked, step, cost};
      }
    }
    return best;
  }

  void plan_passes(AxiswiseTiling& tiling) const {
    const std::array<int64_t, 2> buffers = buffer_bytes(tiling.tile, tiling.box);
    const int loaded = tiling.source.elements * bytes_;
    tiling.shared_bytes = loaded + static_cast<int>(buffers[0] + buffers[1]);
    int source = 0;
    Extent pitch = tiling.source.pitch;
    for (int& each : pitch) each *= bytes_;
    for_each_pass(tiling.tile, tiling.box, [&](int p, Extent shape) {
      AxisPass& pass = tiling.passes[p];
      const Walk walk = choose_walk(p, shape, tiling.threads);
      pass.axis = axes_[p];
      pass.walked = walk.axis;
      pass.length = shape[walk.axis];
      pass.step = walk.step;
      pass.source = source;
      pass.source_pitch = pitch;
      pass.source_step = pitch[walk.axis] * walk.step;
      if (pass.axis != AxisPass::kNoAxis) {
        pass.rule = rules_[pass.axis - 1];
        pass.item_pitch = std::exchange(pass.source_pitch[pass.axis], 0);
        const int stride = pass.rule.axis.stride;
        if (walk.axis == pass.axis)
          pass.source_step = spreads_ ? pass.source_step / stride : pass.source_step * stride;
        pass.codes_per_tap = codes_per_tap(tiling, pass.axis);
      }
      const bool is_last = p + 1 == pass_count_;
      const Strides strides = is_last ? tiling.target_stride : dense_strides(shape);
      for (int b = 0; b < kBoxAxes; ++b)
        pitch[b] = shape[b] == 1 ? 0 : static_cast<int>(strides[b]) * (is_last ? 1 : state_bytes_);
      pass.target = source = is_last ? 0 : loaded + static_cast<int>(p % 2 * buffers[0]);
      pass.target_pitch = pitch;
      pass.target_step = pitch[walk.axis] * walk.step;
      shape[walk.axis] = walk.step;
      pass.column_count = static_cast<int>(volume(shape));
      for (int b = 0; b < kBoxAxes; ++b) pass.columns[b] = FastDivisor(shape[b]);
    });
    tiling.pass_count = pass_count_;
  }

  [[nodiscard]] int code_size(const AxiswiseTiling& tiling, int b) const {
    const SmallAxis& axis = rules_[b - 1].axis;
    return axis.adaptive ? tiling.box[b] : axis.kernel;
  }

  [[nodiscard]] int codes_per_tap(const AxiswiseTiling& tiling, int b) const {
    return b == kSpatialAxes ? 1 : code_size(tiling, b + 1) * codes_per_tap(tiling, b + 1);
  }

  void plan_indices(AxiswiseTiling& tiling) const {
    tiling.code_sizes = {FastDivisor(code_size(tiling, 2)), FastDivisor(code_size(tiling, 3))};
    uint32_t cells = 1;
    for (int a = kSpatialAxes - 1; a >= 0; cells *= rules_[a--].axis.input) {
      const SmallAxis& axis = rules_[a].axis;
      tiling.index_per_code[a] = cells * axis.dilation;
      tiling.index_per_window[a + 1] = axis.adaptive ? 0 : cells * axis.stride;
      tiling.first_index -= cells * axis.pad_before;
    }
  }

  [[nodiscard]] std::optional<AxiswiseTiling> lay_out(const Extent& tile) const {
    AxiswiseTiling tiling{};
    tiling.tile = tile;
    tiling.box = box_of(tile);
    tiling.blocks = 1;
    for (int b = 0; b < kBoxAxes; ++b) {
      tiling.tiles[b] = FastDivisor(ceil_div(target_[b], tile[b]));
      tiling.blocks *= tiling.tiles[b].divisor();
      tiling.last_tile[b] = target_[b] - tile[b];
      tiling.last_box[b] = source_[b] - tiling.box[b];
    }
    tiling.index_bytes = problem_.index_bytes;
    if (tiling.blocks > INT32_MAX || !BoxLayout::in_place(target_, tile, 2 * kLines) ||
        (tiling.index_bytes > 0 && codes_per_tap(tiling, 0) > kMostCodes)) {
      return std::nullopt;
    }
    tiling.threads =
        price(tile).footprint > 1.5 * kUsualSharedBytes ? kMostAxiswiseThreads : kUsualThreads;
    tiling.source = BoxLayout(source_, tiling.box, kChunkBytes / bytes_, true, tiling.threads);
    tiling.target_stride = dense_strides(target_);
    tiling.rules = rules_;
    tiling.count_include_pad = problem_.count_include_pad;
    plan_indices(tiling);
    plan_passes(tiling);
    return tiling;
  }

  const PoolProblem& problem_;
  bool spreads_;
  int bytes_;
  int state_bytes_;
  Extent source_;
  Extent target_;
  std::array<AxisRule, kSpatialAxes> rules_{};
  std::array<int, AxiswiseTiling::kMostPasses> axes_{};
  int pass_count_ = 0;
};

}  // namespace

AxisRule::AxisRule(const SmallAxis& axis, bool spreads)
    : axis(axis),
      by_dilation(axis.dilation),
      by_input(axis.input),
      by_step(axis.adaptive ? axis.output : axis.stride),
      regular{0, 0},
      unpadded{0, 0},
      tap_step(spreads ? axis.dilation / std::gcd(axis.dilation, axis.stride) : axis.dilation),
      extent_(axis.extent()),
      by_period_(int64_t{tap_step} * axis.stride) {
  if (axis.adaptive) return;
  const int slack = axis.input + axis.pad_before - extent_;
  regular =
      unpadded = {ceil_div(axis.pad_before, axis.stride), slack < 0 ? 0 : slack / axis.stride + 1};
  if (spreads) {
    regular = {greater(extent_ - axis.stride - axis.pad_before, 0),
               lesser(axis.start(axis.output), axis.input)};
  }
}

std::optional<AxiswiseTiling> tile_axiswise(const PoolProblem& problem, bool spreads,
                                            int state_bytes, const DeviceLimits& limits) {
  const std::optional<SmallProblem> small = narrowed(problem);
  const auto overflows = [](const Axis& axis) {
    return axis.adaptive ? (axis.input + 1) * (axis.output + 1) > INT32_MAX
                         : axis.stride * axis.dilation > kMostCodes;
  };
  if (!small || std::ranges::any_of(problem.axis, overflows) || problem.tap_count() > kMostCodes ||
      (problem.index_bytes > 0 && problem.input_plane() > INT32_MAX)) {
    return std::nullopt;
  }
  return Tiler(problem, *small, spreads, state_bytes).tile(limits);
}

}  // namespace pyops::cuda
