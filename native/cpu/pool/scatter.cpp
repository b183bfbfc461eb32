#include "cpu/pool/scatter.h"

#include <atomic>
#include <cstring>

#include "common/dtype.h"
#include "cpu/pool/matcher.h"
#include "cpu/pool/prefetcher.h"
#include "cpu/pool/scatter_anywhere.h"
#include "cpu/pool/scatter_direct.h"
#include "cpu/pool/scatter_plan.h"
#include "cpu/pool/tuning.h"
#include "cpu/pool/windows.h"
#include "cpu/threads.h"

namespace pyops::cpu::pool {
namespace {

// One thread's share of a run.
class ScatterWorker {
 public:
  // NOLINTNEXTLINE(*-member-init): only the sums in use are cleared
  ScatterWorker(const ScatterPlan& plan, const Call& call)
      : plan_(plan),
        problem_(plan.problem),
        depth_(plan.problem.axis[0]),
        call_(call),
        dx_pitch_(dense_pitches(input_shape(problem_))),
        sums_pitch_(dense_pitches(plan.sums_shape)),
        prefetches_(plan.moved_bytes >= kLeastPrefetchedBytes),
        aimer_(problem_, plan.aiming, call.data[1]),
        matcher_(problem_, plan.adder, plan.sums_shape, call, sums_.data()) {
    std::memset(sums_.data(), 0, (product(plan.sums_shape) + kSpareCells) * plan.adder.sum_bytes);
  }

  // Items count the slices of one tile after another. Returns how many windows were added.
  int64_t run(int64_t begin, int64_t end) {
    Box tile = plan_.grid.at(begin / depth_.input);
    Step step = first_step(tile, begin % depth_.input, end - begin);
    for (int64_t left = end - begin; left > 0;) {
      left -= step.cells.count[kDepth];
      Step next = step;
      if (step.cells.first[kDepth] + step.cells.count[kDepth] < step.end_slice) {
        advance(next);
      } else if (left > 0) {
        tile = plan_.grid.after(tile);
        next = first_step(tile, 0, left);
      }
      prefetcher_.start_tile();
      if (prefetches_ && left > 0) prefetch(next);
      add(step);
      finish(step.cells);
      step = next;
    }
    if (plan_.streams) plan_.adder.end_streams();
    return aimer_.hits() + matched_;
  }

 private:
  // At most one slice of windows is added, and then the slices that it completes are written out.
  struct Step {
    Box windows;
    Box cells;
    int64_t end_window;
    int64_t end_slice;
  };

  [[nodiscard]] Step first_step(Box cells, int64_t slice, int64_t most_slices) const {
    cells.first[kDepth] = slice;
    cells.count[kDepth] = lesser(most_slices, depth_.input - slice);
    const Box windows = windows_over(problem_, cells);
    Step step{windows, cells, windows.first[kDepth] + windows.count[kDepth],
              slice + cells.count[kDepth]};
    step.windows.count[kDepth] = step.cells.count[kDepth] = 0;
    advance(step);
    return step;
  }

  void advance(Step& step) const {
    const int64_t window = step.windows.first[kDepth] += step.windows.count[kDepth];
    const int64_t slice = step.cells.first[kDepth] += step.cells.count[kDepth];
    const bool adds = window < step.end_window && depth_.start(window) <= slice;
    const int64_t pending = window + (adds ? 1 : 0);
    const int64_t complete = pending < step.end_window ? depth_.start(pending) : step.end_slice;
    step.windows.count[kDepth] = adds ? 1 : 0;
    step.cells.count[kDepth] = greater<int64_t>(complete - slice, 0);
  }

  void prefetch(const Step& step) {
    const int bytes = bytes_of(problem_.dtype);
    prefetcher_.add(call_.data[0], bytes, output_shape(problem_), step.windows);
    prefetcher_.add(call_.data[1], problem_.index_bytes, output_shape(problem_), step.windows);
    prefetcher_.add_result(call_.data[2], bytes, input_shape(problem_), step.cells, plan_.streams);
  }

  void add(const Step& step) {
    Box open = step.cells;
    open.count[kDepth] = lesser(plan_.sums_shape[kDepth], step.end_slice - open.first[kDepth]);
    if (plan_.matches) {
      matched_ += matcher_.add(step.windows, open, ring_slot_, prefetcher_);
      return;
    }
    aimer_.open(open, ring_slot_);
    aimer_.for_each_batch(step.windows, Direction::kForwards, prefetcher_, [&](const Aimed& aimed) {
      plan_.adder.add(aimed.batch, call_.data[0], aimed.targets,
                      sums_.data() + aimed.origin * plan_.adder.sum_bytes);
    });
  }

  // Writes slices out, and clears their sums for later ones.
  void finish(Box cells) {
    const int64_t ring = plan_.sums_shape[kDepth];
    for (int64_t left = cells.count[kDepth]; left > 0; left -= cells.count[kDepth]) {
      cells.count[kDepth] = lesser(left, ring - ring_slot_);
      const int64_t first_sum = ring_slot_ * sums_pitch_[kDepth];
      const Walk walk({first_sum, dot(cells.first, dx_pitch_)}, cells.count, sums_pitch_,
                      dx_pitch_);
      walk.for_each_block_of_lines(
          kFinishedSums, call_.data[2], bytes_of(problem_.dtype), [&](Block& block) {
            block.ahead = prefetcher_.take(block.vectors(plan_.adder.finished_lanes));
            plan_.adder.finish(block, sums_.data(), call_.data[2], plan_.streams);
          });
      cells.first[kDepth] += cells.count[kDepth];
      ring_slot_ += cells.count[kDepth];
      if (ring_slot_ == ring) ring_slot_ = 0;
    }
  }

  alignas(64) std::array<char, kScratchBytes> sums_;
  const ScatterPlan& plan_;
  const PoolProblem& problem_;
  const Axis& depth_;
  const Call& call_;
  Dims dx_pitch_;
  Dims sums_pitch_;
  bool prefetches_;
  Aimer aimer_;
  Matcher matcher_;
  int64_t matched_ = 0;
  Prefetcher prefetcher_;
  int64_t ring_slot_ = 0;  // of the first open slice
};

void scatter(const ScatterPlan& plan, const Call& call) {
  std::atomic<int64_t> added = 0;
  parallel_for(
      call.threads, plan.grid.size() * plan.problem.axis[0].input, plan.moved_bytes,
      [&](int64_t begin, int64_t end) { added += ScatterWorker(plan, call).run(begin, end); });
  // A window that no tile took has an index that is bad, or far from the window.
  if (added != plan.problem.output_count()) scatter_anywhere(plan.problem, call, plan.adder);
}

// `tiled` is the same problem, as tiles take it.
std::optional<Launch> plan_launch(const PoolProblem& problem, const PoolProblem& tiled,
                                  const Adder& adder) {
  const std::optional<DirectScatter> direct = prepare_direct_scatter(problem, adder);
  if (direct && direct->least_threads == 1) return direct->launch;
  std::optional<ScatterPlan> plan = plan_scatter(tiled, adder);
  if (!plan) return direct ? std::optional(direct->launch) : std::nullopt;
  return Launch{[direct, plan = *std::move(plan)](const Call& call) {
    if (direct && call.threads >= direct->least_threads) return direct->launch.run(call);
    scatter(plan, call);
  }};
}

}  // namespace

Prepared prepare_scatter(const PoolProblem& problem, const Adder& adder) {
  if (auto launch = plan_launch(problem, with_whole_axes_merged(problem), adder))
    return *std::move(launch);
  return Launch{[problem, adder](const Call& call) { scatter_anywhere(problem, call, adder); }};
}

Prepared prepare_column_major_scatter(const PoolProblem& problem, Adder adder) {
  if (auto refusal = make_column_major(problem, adder.overlap == Overlap::kOverwrites, adder.aim))
    return *refusal;
  if (auto launch = plan_launch(problem, problem, adder)) return *std::move(launch);
  return Refusal{"one window is deeper than a tile"};
}

}  // namespace pyops::cpu::pool
