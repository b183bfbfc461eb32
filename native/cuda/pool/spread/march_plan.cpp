#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cuda/pool/spread/march.h"
#include "cuda/tiling.h"

namespace pyops::cuda {
namespace {

constexpr int kDepth = 1;
constexpr int kHeight = 2;
constexpr int kWidth = 3;
// Of shared memory, by the driver for each block.
constexpr int kReservedBytes = 1 << 10;

// With the windows that lie past the end, unlike most_windows_anywhere_over.
int rows_over_a_cell(const SpanAxis& axis) {
  return axis.period().windows > 1 ? 2 : ceil_div(axis.extent, axis.period().cells);
}

// At most `most`, in as few and as equal parts as can be, each a multiple of `granule`.
int even_part(int whole, int64_t most, int granule = 1) {
  if (most >= whole) return whole;
  const int parts = ceil_div(whole, greater(static_cast<int>(most) / granule, 1) * granule);
  return lesser(round_up(ceil_div(whole, parts), granule), whole);
}

// One choice of tile.
class Draft {
 public:
  // The tile has `repeats` times as many outer slices as its columns span.
  Draft(const SpanProblem& problem, const MarchForm& form, int bytes, const Extent& spanned,
        int repeats)
      : problem_(&problem), form_(form), bytes_(bytes), size_(spanned), repeats_(repeats) {
    size_[kOuterAxis] *= repeats;
    input_ = output_ = {problem.outer, 1, 1, 1, problem.inner};
    for (int a = 0; a < kBoxAxes; ++a) {
      int windows = size_[a];
      if (a != kOuterAxis && a != kInnerAxis) {
        const SpanAxis& axis = problem.axis[a - 1];
        input_[a] = axis.input;
        output_[a] = axis.output;
        // A tile that starts between two windows also has the one before.
        const int before = axis.period().windows == 1 && axis.period().cells > axis.extent ? 1 : 0;
        windows = lesser(axis.most_windows_anywhere_over(size_[a]) + before, axis.output);
      }
      cells_[a] = {0, size_[a] == input_[a] ? 0 : size_[a], size_[a]};
      windows_[a] = {0, windows == output_[a] ? 0 : windows, windows};
    }
    dx_ = {input_, cells_, bytes};
    dy_ = {output_, windows_, bytes};
    const int64_t tap_bytes = 2 * greater(bytes, 4);
    const int64_t step_bytes = bytes > 4 ? sizeof(MarchStep<double>) : sizeof(MarchStep<float>);
    tables_[kHeight - 1] = dx_.bytes + dy_.bytes;
    tables_[kWidth - 1] = tables_[kHeight - 1] + most_steps() * step_bytes;
    tables_[kDepth - 1] = tables_[kWidth - 1] + size_[kWidth] * tap_bytes * form.wide;
    footprint_ = tables_[kDepth - 1] + size_[kDepth] * tap_bytes * form.deep;
  }

  [[nodiscard]] int64_t footprint() const { return footprint_; }

  [[nodiscard]] double tiles() const {
    double count = 1;
    for (int a = 0; a < kBoxAxes; ++a) count *= ceil_div(input_[a], size_[a]);
    return count;
  }

  // In instructions. Threads without a column count too: nothing takes their place.
  [[nodiscard]] double cost(int threads) const {
    const double rounds = ceil_div(columns(), threads * kMarchColumns);
    const double set_up = kMarchColumns * (25 + 4 * form_.taps());
    const double step = 16 + kMarchColumns * (4 * form_.taps() + 4);
    const double row = 3 + 2 * kMarchColumns;
    const double march = 12 + windows_[kHeight].size * step + size_[kHeight] * row;
    const double tables = (size_[kWidth] * form_.wide + most_steps()) * 60.0;
    return threads * (350 + rounds * (set_up + repeats_ * march)) + tables + dx_.cost + dy_.cost;
  }

  [[nodiscard]] MarchPlan plan(int threads) const {
    MarchPlan plan{};
    plan.axis = problem_->axis;
    plan.rows_overlap = rows_over_a_cell(problem_->axis[kHeight - 1]) > 1;
    for (int a = 0; a < kBoxAxes; ++a) plan.tiles[a] = FastDivisor(ceil_div(input_[a], size_[a]));
    plan.cells = {input_, cells_, bytes_, dx_.pitch, 0, threads};
    plan.windows = {output_, windows_, bytes_, dy_.pitch, dx_.bytes, threads};
    plan.columns = columns();
    plan.column_digits = {FastDivisor(size_[kInnerAxis]), FastDivisor(size_[kWidth]),
                          FastDivisor(size_[kDepth])};
    plan.repeats = repeats_;
    plan.most_steps = most_steps();
    std::ranges::copy(tables_, plan.tables.begin());
    plan.blocks = static_cast<int64_t>(tiles());
    plan.threads = threads;
    plan.shared_bytes = static_cast<int>(footprint_);
    return plan;
  }

 private:
  [[nodiscard]] int columns() const {
    return static_cast<int>(volume(size_) / size_[kHeight] / repeats_);
  }

  // After the last window, the march goes on until none is left over a cell.
  [[nodiscard]] int most_steps() const { return windows_[kHeight].size + 3; }

  const SpanProblem* problem_;
  MarchForm form_;
  int bytes_;
  Extent size_;
  int repeats_;
  Extent input_;
  Extent output_;
  Stretches cells_;
  Stretches windows_;
  BoxPrice dx_;
  BoxPrice dy_;
  std::array<int64_t, kSpatialAxes> tables_;
  int64_t footprint_;
};

// Calls `visit` with each even part from the longest that is at most `most`, halving each time.
template <class Visit>
void for_each_part(int whole, int most, int granule, int count, const Visit& visit) {
  for (int part = even_part(whole, most, granule); count > 0; --count) {
    visit(part);
    const int next = even_part(whole, ceil_div(part, 2), granule);
    if (next >= part) return;
    part = next;
  }
}

// Calls `visit` with cross-sections of about so many columns.
template <class Visit>
void for_each_section(const SpanProblem& problem, int bytes, int columns, const Visit& visit) {
  const int sector = kSectorBytes / bytes;
  for_each_part(problem.inner, columns, sector, 6, [&](int inner) {
    const int granule = sector / std::gcd(sector, inner);
    for_each_part(problem.axis[kWidth - 1].input, columns / inner, granule, 4, [&](int width) {
      for_each_part(problem.axis[kDepth - 1].input, columns / (inner * width), 1, 3,
                    [&](int depth) {
                      const int outer = even_part(problem.outer, columns / (inner * width * depth));
                      visit(Extent{outer, depth, 1, width, inner});
                    });
    });
  });
}

// Gives the section as many rows as fit, and then as many repeats.
Draft fill(const SpanProblem& problem, const MarchForm& form, int bytes, Extent section,
           double budget) {
  const int height = problem.axis[kHeight - 1].input;
  const auto shrink = [&](int whole, const auto& draft_of) {
    const int64_t most = static_cast<int64_t>(budget) / (volume(section) * bytes);
    for (int count = even_part(whole, most);;) {
      const Draft draft = draft_of(count);
      const double share = budget / static_cast<double>(draft.footprint());
      if (share >= 1 || count == 1) return std::pair{draft, count};
      count = even_part(whole, static_cast<int64_t>(count * share));
    }
  };
  const auto [draft, rows] = shrink(height, [&](int count) {
    Extent size = section;
    size[kHeight] = count;
    return Draft(problem, form, bytes, size, 1);
  });
  if (rows < height) return draft;
  section[kHeight] = height;
  return shrink(ceil_div(problem.outer, section[kOuterAxis]),
                [&](int count) { return Draft(problem, form, bytes, section, count); })
      .first;
}

}  // namespace

std::optional<MarchPlan> plan_march(const SpanProblem& problem, int element_bytes,
                                    const DeviceLimits& limits) {
  const SpanAxis& depth = problem.axis[kDepth - 1];
  const SpanAxis& height = problem.axis[kHeight - 1];
  const SpanAxis& width = problem.axis[kWidth - 1];
  if (rows_over_a_cell(height) > 2 || height.period().windows > height.period().cells)
    return std::nullopt;
  const auto* form = std::ranges::find_if(kMarchForms, [&](const MarchForm& each) {
    return depth.most_windows_anywhere_over(1) <= each.deep &&
           width.most_windows_anywhere_over(1) <= each.wide;
  });
  if (form == kMarchForms.end()) return std::nullopt;

  const int64_t job_bytes = int64_t{problem.outer} * depth.input * height.input * width.input *
                            problem.inner * element_bytes;
  std::optional<Draft> best;
  int best_threads = 0;
  double least = INFINITY;
  for (const int threads : {kMostMarchThreads / 2, kMostMarchThreads}) {
    const int resident = kMarchThreadsPerMultiprocessor / threads;
    const int usual =
        lesser(limits.shared_bytes_per_multiprocessor / resident, limits.shared_bytes_per_block) -
        kReservedBytes;
    const double budget = tile_budget(job_bytes, usual, limits);
    const double wave = resident * limits.multiprocessors;
    for (const int rounds : {1, 2, 4}) {
      for_each_section(
          problem, element_bytes, rounds * threads * kMarchColumns, [&](const Extent& section) {
            const Draft draft = fill(problem, *form, element_bytes, section, budget);
            // A last wave of few blocks takes about half as long as a whole one.
            const double tiles = (draft.tiles() + std::ceil(draft.tiles() / wave) * wave) / 2;
            const double cost = draft.cost(threads) * tiles;
            if (draft.footprint() > usual || draft.tiles() > INT32_MAX || cost >= least) return;
            least = cost;
            best = draft;
            best_threads = threads;
          });
    }
  }
  if (!best) return std::nullopt;
  MarchPlan plan = best->plan(best_threads);
  plan.form = static_cast<int>(form - kMarchForms.begin());
  return plan;
}

}  // namespace pyops::cuda
