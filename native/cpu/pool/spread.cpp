#include "cpu/pool/spread.h"

#include <utility>

#include "common/dtype.h"
#include "cpu/pool/prefetcher.h"
#include "cpu/pool/spread_plan.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// One thread's share of a run.
class SpreadWorker {
 public:
  // NOLINTNEXTLINE(*-member-init): clearing scratch would cost more than a small call
  SpreadWorker(const SpreadPlan& plan, const SpreadOperands& operands)
      : plan_(plan),
        problem_(plan.problem),
        spreader_(plan.spreader),
        job_{operands, nullptr, plan.divisor, problem_.p, plan.streams} {}

  void run(int64_t begin, int64_t end) {
    Box tile = plan_.grid.at(begin);
    for (int64_t number = begin; number < end; ++number) {
      const Box next = plan_.grid.after(tile);
      prefetcher_.start_tile();
      if (plan_.moved_bytes >= kLeastPrefetchedBytes && number + 1 < end) prefetch(next);
      spread(tile);
      tile = next;
    }
    if (plan_.streams) spreader_.end_streams();
  }

 private:
  void prefetch(const Box& tile) {
    const int bytes = bytes_of(problem_.dtype);
    const SpreadOperands& operands = job_.operands;
    const Box windows = windows_over(problem_, tile);
    prefetcher_.add(operands.dy, bytes, output_shape(problem_), windows);
    prefetcher_.add(operands.slopes, sizeof(double), output_shape(problem_), windows);
    prefetcher_.add(operands.x, bytes, input_shape(problem_), tile);
    if (!plan_.streams) prefetcher_.add(operands.dx, bytes, input_shape(problem_), tile);
  }

  void spread(const Box& tile) {
    const Box windows = windows_over(problem_, tile);
    job_.sums = scratch_.data();
    void* spare = scratch_.data() + plan_.buffer_bytes;
    if (product(windows.count) > 0) transfer(spreader_.load, output_shape(problem_), windows);
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      const AxisRecipes& axis = plan_.axes[a];
      if (axis.recipes.empty()) continue;
      const int dim = dim_of(a);
      const Recipe& recipe = axis.recipes[axis.of_tile[tile.first[dim] / plan_.tile[dim]]];
      const int64_t lines = product(windows.count, 0, dim);
      const int64_t item = product(tile.count, dim + 1);
      const int64_t vectors = lines * std::ssize(recipe.term_counts) *
                              vectors_in(item * spreader_.sum_bytes, spreader_.vector_bytes);
      spreader_.expand({&recipe, job_.sums, spare, lines, windows.count[dim], tile.count[dim], item,
                        prefetcher_.take(vectors)});
      std::swap(job_.sums, spare);
    }
    transfer(spreader_.finish, input_shape(problem_), tile);
  }

  // Between a box of an operand and dense sums.
  void transfer(void (*loop)(const Transfer&, const Block&), const Dims& shape, const Box& box) {
    const Dims pitch = dense_pitches(shape);
    const Walk walk({0, dot(box.first, pitch)}, box.count, dense_pitches(box.count), pitch);
    walk.for_each_block(kFinishedSums, [&](Block& block) {
      block.ahead = prefetcher_.take(block.vectors(spreader_.transferred_lanes));
      loop(job_, block);
    });
  }

  alignas(64) std::array<char, kScratchBytes> scratch_;
  const SpreadPlan& plan_;
  const PoolProblem& problem_;
  const Spreader& spreader_;
  Transfer job_;
  Prefetcher prefetcher_;
};

void spread(const SpreadPlan& plan, const SpreadOperands& operands, int threads) {
  parallel_for(threads, plan.grid.size(), plan.moved_bytes,
               [&](int64_t begin, int64_t end) { SpreadWorker(plan, operands).run(begin, end); });
}

}  // namespace

Prepared prepare_average_gradient(const PoolProblem& problem,
                                  const std::vector<Spreader>& spreaders) {
  auto planned = plan_spread(problem, spreaders);
  if (const auto* refusal = std::get_if<Refusal>(&planned)) return *refusal;
  return Launch{[plan = std::get<SpreadPlan>(std::move(planned))](const Call& call) {
    spread(plan, {call.data[0], call.data[1]}, call.threads);
  }};
}

Prepared prepare_lp_gradient(const PoolProblem& problem, const Launch& slopes,
                             const std::vector<Spreader>& spreaders) {
  auto planned = plan_spread(problem, spreaders);
  if (const auto* refusal = std::get_if<Refusal>(&planned)) return *refusal;
  const int64_t scratch_bytes = round_up(slopes.workspace_bytes, kWorkspaceAlignment);
  auto run = [plan = std::get<SpreadPlan>(std::move(planned)), slopes,
              scratch_bytes](const Call& call) {
    void* found = static_cast<char*>(call.workspace) + scratch_bytes;
    const std::array<void*, 2> data{call.data[0], found};
    Call first_step = call;
    first_step.data = data.data();
    slopes.run(first_step);
    spread(plan, {call.data[1], call.data[2], call.data[0], static_cast<const double*>(found)},
           call.threads);
  };
  return Launch{std::move(run), scratch_bytes + problem.output_count() * int64_t{sizeof(double)}};
}

}  // namespace pyops::cpu::pool
