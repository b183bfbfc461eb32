#include "cpu/pool/spread.h"

#include <utility>

#include "cpu/pool/spread_plan.h"
#include "cpu/pool/stages.h"
#include "cpu/pool/tile_loop.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// For one sum to a cell, and adaptive windows that are no more than the cells, so that only
// neighbours share one. Windows differ in length, so branches on it would be mispredicted: each
// writes as far as the longest, into the next one's cells or the buffer's margin.
template <class Sum>
void expand_adaptive_lines(const Axis& axis, std::array<Sum, 2> weights, int64_t first_window,
                           int64_t origin, const Expand job) {
  constexpr int64_t kStep = 16 / sizeof(Sum);
  const int64_t longest = axis.kernel;
  for (int64_t line = 0; line < job.lines; ++line) {
    const Sum* shares = static_cast<const Sum*>(job.from) + line * job.windows;
    Sum* sums = static_cast<Sum*>(job.to) + line * job.cells;
    AdaptiveSteps steps(axis, first_window);
    std::array<Sum, 2> earlier{};  // zero, and the last window's share
    int64_t earlier_end = 0;
    for (int64_t window = 0; window < job.windows; ++window) {
      const auto [begin, end] = steps.next();
      const Sum share = shares[window] * weights[longest - (end - begin)];
      const int64_t first = greater<int64_t>(origin + begin, 0);
      for (int64_t done = 0; done < longest; done += kStep)
        std::fill_n(sums + first + done, kStep, share);
      sums[first] = earlier[first < earlier_end ? 1 : 0] + share;
      earlier[1] = share;
      earlier_end = origin + end;
    }
  }
}

// Does without a recipe: each window adds its share to its cells.
template <class Sum>
void expand_by_windows(const PoolProblem& problem, const Axis& axis, int64_t first_window,
                       int64_t first_cell, const Expand job) {
  const auto* from = static_cast<const Sum*>(job.from);
  auto* to = static_cast<Sum*>(job.to);
  const int64_t origin = job.windows > 0 ? axis.start(first_window) - first_cell : 0;
  const std::array weights{
      static_cast<Sum>(weight_of(problem, axis, axis.kernel)),
      static_cast<Sum>(weight_of(problem, axis, greater<int64_t>(axis.kernel - 1, 1)))};
  if (axis.adaptive && job.item == 1 && axis.output <= axis.input &&
      axis.kernel <= kSpreadOverrunBytes / int64_t{sizeof(Sum)}) {
    return expand_adaptive_lines(axis, weights, first_window, origin, job);
  }
  std::fill_n(to, job.lines * job.cells * job.item, Sum{});
  const int64_t dilation = axis.dilation;
  const auto add = [&](int64_t window, Range<int64_t> cells, Sum weight) {
    for (int64_t line = 0; line < job.lines; ++line) {
      const Sum* shares = from + (line * job.windows + window) * job.item;
      Sum* sums = to + line * job.cells * job.item;
      if (job.item == 1) {
        const Sum share = *shares * weight;
        for (int64_t cell = cells.begin; cell < cells.end; cell += dilation) sums[cell] += share;
        continue;
      }
      for (int64_t cell = cells.begin; cell < cells.end; cell += dilation) {
        for (int64_t i = 0; i < job.item; ++i) sums[cell * job.item + i] += shares[i] * weight;
      }
    }
  };
  if (axis.adaptive) {
    AdaptiveSteps steps(axis, first_window);
    for (int64_t window = 0; window < job.windows; ++window) {
      const auto [begin, end] = steps.next();
      add(window, {greater<int64_t>(origin + begin, 0), lesser(origin + end, job.cells)},
          weights[axis.kernel - (end - begin)]);
    }
    return;
  }
  for (int64_t window = 0; window < job.windows; ++window) {
    const int64_t start = origin + window * axis.stride;
    const auto taps = axis.taps_within(first_window + window, first_cell, first_cell + job.cells);
    const int64_t divisor = axis.divisor(first_window + window, problem.count_include_pad);
    add(window, {start + taps.begin * dilation, start + taps.end * dilation},
        static_cast<Sum>(weight_of(problem, axis, divisor)));
  }
}

// One thread's share of a run.
class SpreadWorker {
 public:
  // NOLINTNEXTLINE(*-member-init): clearing scratch would cost more than a small call
  SpreadWorker(const SpreadPlan& plan, const Call& call, const SpreadOperands& operands)
      : plan_(plan),
        problem_(plan.problem),
        spreader_(plan.spreader),
        job_{operands, nullptr, plan.divisor, problem_.p, spreader_.safe_magnitude, plan.streams},
        loop_(call.prefetcher) {}

  void run(int64_t begin, int64_t end) {
    loop_.run(
        plan_.grid, {begin, end}, plan_.moved_bytes,
        [&](Prefetcher& prefetcher, const Box& tile) { prefetch(prefetcher, tile); },
        [&](const Box& tile) { spread(tile); });
    if (plan_.streams) spreader_.end_streams();
  }

 private:
  void prefetch(Prefetcher& prefetcher, const Box& tile) const {
    const SpreadOperands& operands = job_.operands;
    const Box windows = windows_over(problem_, tile);
    prefetcher.add(operands.dy, spreader_.dy_bytes, output_shape(problem_), windows);
    prefetcher.add(operands.slopes, spreader_.sum_bytes, output_shape(problem_), windows);
    prefetcher.add(operands.x, spreader_.dx_bytes, input_shape(problem_), tile);
    prefetcher.add_result(operands.dx, spreader_.dx_bytes, input_shape(problem_), tile,
                          plan_.streams);
  }

  void spread(const Box& tile) {
    const Box windows = windows_over(problem_, tile);
    job_.sums = scratch_.data();
    void* spare = scratch_.data() + plan_.buffer_bytes;
    if (product(windows.count) > 0) load(windows);
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      if (!plan_.axes[a].needs_pass) continue;
      expand(a, windows, tile, spare);
      std::swap(job_.sums, spare);
    }
    finish(tile);
  }

  void expand(int a, const Box& windows, const Box& tile, void* to) {
    const int dim = dim_of(a);
    Expand job{nullptr,
               job_.sums,
               to,
               product(windows.count, 0, dim),
               windows.count[dim],
               tile.count[dim],
               product(tile.count, dim + 1),
               Lookahead()};
    const AxisRecipes& axis = plan_.axes[a];
    if (axis.recipes.empty()) {
      const auto by_windows = spreader_.sum_bytes == sizeof(float) ? expand_by_windows<float>
                                                                   : expand_by_windows<double>;
      return by_windows(problem_, problem_.axis[a], windows.first[dim], tile.first[dim], job);
    }
    job.recipe = &axis.recipes[axis.of_tile[tile.first[dim] / plan_.tile[dim]]];
    job.ahead =
        loop_.prefetcher().take(job.lines * ceil_div(job.cells, job.recipe->cells_per_step) *
                                vectors_in(job.item * spreader_.sum_bytes, spreader_.vector_bytes));
    spreader_.expand(job);
  }

  void load(const Box& windows) {
    loop_.transfer(output_shape(problem_), windows, 0, dense_pitches(windows.count),
                   spreader_.transferred_lanes,
                   [&](const Block& block) { spreader_.load(job_, block); });
  }

  void finish(const Box& tile) {
    const Dims pitch = dense_pitches(input_shape(problem_));
    const Walk walk({0, dot(tile.first, pitch)}, tile.count, dense_pitches(tile.count), pitch);
    walk.for_each_block_of_lines(
        kFinishedSums, job_.operands.dx, spreader_.dx_bytes, [&](Block& block) {
          block.ahead = loop_.prefetcher().take(block.vectors(spreader_.transferred_lanes));
          spreader_.finish(job_, block);
        });
  }

  alignas(64) std::array<char, kScratchBytes> scratch_;
  const SpreadPlan& plan_;
  const PoolProblem& problem_;
  const Spreader& spreader_;
  Transfer job_;
  TileLoop loop_;
};

// Of the Lp gradient's further operands, the first stage reads the slopes and the last one x.
PreparedStage prepare_stage(const PoolProblem& problem, const std::vector<Spreader>& spreaders,
                            bool is_first, bool is_last) {
  auto planned = plan_spread(problem, spreaders);
  if (const auto* refusal = std::get_if<Refusal>(&planned)) return *refusal;
  const double cycles = std::get<SpreadPlan>(planned).cycles;
  auto run = [plan = std::get<SpreadPlan>(std::move(planned)), is_first,
              is_last](const Call& call) {
    SpreadOperands operands{call.data[0], call.data[1]};
    if (plan.problem.reduction == Reduction::kLp) {
      operands.x = is_last ? call.data[2] : nullptr;
      operands.slopes = is_first ? call.data[3] : nullptr;
      operands.out_of_range = static_cast<std::atomic<bool>*>(call.data[4]);
    }
    parallel_for(call.threads, plan.grid.size(), plan.moved_bytes, [&](int64_t begin, int64_t end) {
      SpreadWorker(plan, call, operands).run(begin, end);
    });
  };
  return Stage{{std::move(run)}, cycles};
}

}  // namespace

Prepared prepare_spread(const PoolProblem& problem, const std::vector<Spreader>& spreaders,
                        const PlainSpreaders& plain) {
  const bool is_lp = problem.reduction == Reduction::kLp;
  // Each later stage of an average rounds a share, and its product.
  const Spreader* ends = accurate_spreader(problem, spreaders, is_lp ? 0 : 2 * (kSpatialAxes - 1));
  const auto prepare = [&](const PoolProblem& stage, bool is_first, bool is_last) {
    if (is_first && is_last) return prepare_stage(stage, spreaders, is_first, is_last);
    const Spreader& between = ends->sum_bytes == sizeof(float) ? plain.float32 : plain.float64;
    Spreader spreader = is_first ? *ends : between;
    const Spreader& finisher = is_last ? *ends : between;
    spreader.finish = finisher.finish;
    spreader.dx_bytes = finisher.dx_bytes;
    spreader.longest_chain = ends->longest_chain;
    return prepare_stage(stage, {spreader}, is_first, is_last);
  };
  return prepare_stages(problem, is_lp ? kMostStageOperands : 2,
                        {prepare, ends != nullptr ? ends->sum_bytes : 0, true});
}

}  // namespace pyops::cpu::pool
