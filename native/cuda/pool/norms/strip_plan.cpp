#include <algorithm>
#include <utility>

#include "cuda/pool/norms/strips.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// Keeps a thread's float32 sums short.
constexpr int64_t kMostTapsAcross = 64;

// The problem with this axis first. Those before it have no windows, and join the outer axis.
std::optional<SmallProblem> led_by(SmallProblem problem, int leader) {
  int64_t outer = problem.outer;
  for (int a = 0; a < leader; ++a) {
    if (!is_identity(problem.axis[a])) return std::nullopt;
    outer *= std::exchange(problem.axis[a], {}).input;
  }
  std::swap(problem.axis[0], problem.axis[leader]);
  auto& [down, height, width] = problem.axis;
  const int64_t rows = outer * greater(down.input, down.output);
  if (rows > INT32_MAX / 2 || int64_t{height.kernel} * width.kernel > kMostTapsAcross)
    return std::nullopt;
  problem.outer = static_cast<int>(outer);
  if (is_identity(down)) {
    down = {.input = static_cast<int>(rows), .output = static_cast<int>(rows)};
    problem.outer = 1;
  }
  for (SmallAxis& axis : problem.axis) axis.dilation = 1;
  return problem;
}

int columns_in(const NormCut& cut) { return greater(cut.cells.size, cut.windows.size); }

// Even tiles of at most so many columns.
std::optional<NormCut> cut_across(const SmallAxis& axis, int columns) {
  if (greater(axis.input, axis.output) <= columns) return NormCut::whole(axis);
  const NormCut least = NormCut::into(axis, 1);
  const int spare = columns - columns_in(least);
  if (spare < 0) return std::nullopt;
  const int tiles = ceil_div(least.tiles, 1 + spare / axis.stride);
  return NormCut::into(axis, ceil_div(least.tiles, tiles));
}

// One choice of what a block takes.
class Draft {
 public:
  Draft(const SmallProblem& problem, int form, const std::array<NormCut, kAxesAcross>& cuts,
        int channels, int most_threads)
      : problem_(problem), form_(form), cuts_(cuts), channels_(channels) {
    const SmallAxis& down = problem.axis[0];
    const int windows = kStripForms[form].windows;
    band_step_ = windows - (down.kernel - 1) / down.stride;
    const int past_first = greater(down.pad_before + down.input - windows * down.stride, 0);
    bands_ = 1 + ceil_div(past_first, band_step_ * down.stride);
    const int per_band = columns_in(cuts[0]) * columns_in(cuts[1]) * channels;
    together_ = lesser(most_threads / per_band, problem.outer * bands_);
    threads_ = round_up(together_ * per_band, kWarpSize);
    blocks_ = int64_t{ceil_div(problem.outer * bands_, together_)} * cuts[0].tiles * cuts[1].tiles *
              ceil_div(problem.inner, channels);
  }

  [[nodiscard]] int64_t blocks() const { return blocks_; }

  // Of a block, in instructions.
  [[nodiscard]] double cost(int element_bytes) const {
    // What a row's ends cost, where sectors are shared with other warps.
    constexpr double kBytesPerRun = 16;
    // The more threads wait at a barrier, the fewer hide it.
    constexpr double kThreadsToDouble = 2048;
    const StripForm& form = kStripForms[form_];
    const auto& [down, height, width] = problem_.axis;
    const double per_term = 4 + 1.5 * form.windows;
    const double per_cell =
        150 + 100.0 * form.across + 16.0 * form.rows() + 2.0 * form.windows * form.most_kernel +
        per_term * ceil_div(height.kernel, height.stride) * ceil_div(width.kernel, width.stride);
    const double per_window = 8.0 * form.windows + per_term * height.kernel * width.kernel;
    // While few threads sum, the others' room is wasted.
    const int summing = greater(
        together_ * cuts_[0].windows.size * cuts_[1].windows.size * channels_, threads_ / 3);
    int run = channels_;
    if (channels_ == problem_.inner)
      run *= cuts_[1].cells.size * (cuts_[1].tiles == 1 ? cuts_[0].cells.size : 1);
    const int resident = kStripThreadsPerMultiprocessor / threads_;
    return (per_cell * kStripThreadsPerMultiprocessor / resident + per_window * summing) *
           (1 + kBytesPerRun / (run * element_bytes)) * (1 + threads_ / kThreadsToDouble);
  }

  [[nodiscard]] StripPlan plan() const {
    StripPlan plan{};
    plan.problem = problem_;
    plan.form = form_;
    plan.bands = FastDivisor(bands_);
    plan.band_step = band_step_;
    plan.bands_per_block = together_;
    plan.channels = FastDivisor(channels_);
    plan.channel_tiles = FastDivisor(ceil_div(problem_.inner, channels_));
    plan.cells = side_of(&NormCut::cells, &SmallAxis::input);
    plan.windows = side_of(&NormCut::windows, &SmallAxis::output);
    for (int a = 0; a < kAxesAcross; ++a) {
      const int first = cuts_[a].owned.first - cuts_[a].cells.first;
      plan.tiles[a] = FastDivisor(cuts_[a].tiles);
      plan.owned[a] = {first, first + cuts_[a].owned.size};
      plan.strides[a] = FastDivisor(problem_.axis[a + 1].stride);
    }
    plan.blocks = blocks_;
    plan.threads = threads_;
    return plan;
  }

 private:
  [[nodiscard]] StripSide side_of(Stretch NormCut::* part, int SmallAxis::* size) const {
    StripSide side{{}, {}, problem_.inner};
    for (int a = 0; a < kAxesAcross; ++a) {
      side.stretch[a] = cuts_[a].*part;
      side.columns[a] = FastDivisor(side.stretch[a].size);
      side.row_pitch *= problem_.axis[a + 1].*size;
    }
    return side;
  }

  SmallProblem problem_;
  int form_;
  std::array<NormCut, kAxesAcross> cuts_;
  int channels_;
  int band_step_;
  int bands_;
  int together_;
  int threads_;
  int64_t blocks_;
};

template <class Visit>
void for_each_draft(const SmallProblem& problem, int element_bytes, const Visit& visit) {
  const SmallAxis& down = problem.axis[0];
  const SmallAxis& height = problem.axis[1];
  const SmallAxis& width = problem.axis[2];
  const int across = is_identity(height) && height.input == 1 ? 1 : 2;
  const auto* form = std::ranges::find_if(kStripForms, [&](const StripForm& each) {
    return down.kernel >= each.least_kernel && down.kernel <= each.most_kernel &&
           down.stride == each.stride && across <= each.across;
  });
  if (form == kStripForms.end()) return;
  const int number = static_cast<int>(form - kStripForms.begin());
  const int sector = kSectorBytes / element_bytes;
  for (int most = 8 * sector; most >= sector; most /= 2) {
    if (most > sector && most >= 2 * problem.inner) continue;
    const int channels = lesser(most, problem.inner);
    for (const int threads : {128, 192, 256, 320, kMostStripThreads}) {
      const int columns = threads / channels;
      for (int wide = columns; wide > 0;) {
        const std::optional<NormCut> row = cut_across(width, wide);
        if (!row) break;
        if (const std::optional<NormCut> rows = cut_across(height, columns / columns_in(*row))) {
          visit(Draft(problem, number, {*rows, *row}, channels, threads));
          if (rows->tiles == 1) break;
        }
        wide = columns_in(*row) * 3 / 4;
      }
    }
  }
}

// Roughly, and in the same units. Tiles also take longer to start.
double cost_in_tiles(const PoolProblem& problem, const DeviceLimits& limits) {
  constexpr double kPerMultiprocessor = 300'000;
  // Many channels leave a tile few places, and so more halo.
  constexpr double kHaloWithChannels = 4;
  const bool has_much_halo = problem.inner * bytes_of(problem.dtype) >= kSectorBytes &&
                             problem.axis[1].kernel > problem.axis[1].stride;
  const double per_cell =
      (62 + 12 * lesser(overlap_of(problem), 16.0)) * (has_much_halo ? kHaloWithChannels : 1);
  return kPerMultiprocessor * limits.multiprocessors +
         per_cell * static_cast<double>(problem.input_count());
}

}  // namespace

std::optional<StripPlan> plan_strips(const PoolProblem& problem, const DeviceLimits& limits) {
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small || !has_small_slices(problem) || is_dilated(problem)) return std::nullopt;
  const int bytes = bytes_of(problem.dtype);
  std::optional<Draft> best;
  double least = cost_in_tiles(problem, limits);
  for (const int leader : {0, 1, 2}) {
    const std::optional<SmallProblem> led = led_by(*small, leader);
    if (!led) continue;
    for_each_draft(*led, bytes, [&](const Draft& draft) {
      const auto blocks =
          static_cast<double>(greater<int64_t>(draft.blocks(), limits.multiprocessors));
      const double cost = blocks * draft.cost(bytes);
      if (draft.blocks() > INT32_MAX || cost >= least) return;
      least = cost;
      best = draft;
    });
  }
  if (!best) return std::nullopt;
  return best->plan();
}

}  // namespace pyops::cuda
