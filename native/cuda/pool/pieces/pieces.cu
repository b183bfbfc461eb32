// Which kernel folds a problem's windows, and the two that take any of them.
#include "cuda/pool/pieces/band_plan.h"
#include "cuda/pool/pieces/direct.cuh"
#include "cuda/pool/pieces/staged.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

template <class Fold>
constexpr int kMostLanes = Fold::kHasCodes ? 4 : 8;  // more would spread indices over sectors
template <class Norm>
constexpr int kMostLanes<Folded<Norm>> = kIsLow<Norm> ? 4 : 2;

template <class Folds>
std::optional<Launch> prepare_direct(const WideJob& job) {
  using Fold = typename Folds::Packed;
  constexpr int kLanes = lesser(kPerChunk<typename Folds::Type>, kMostLanes<Fold>);
  const std::optional<DirectPlan> plan = plan_direct(job, kLanes);
  if (!plan) return std::nullopt;
  const auto queue = [plan = *plan, fold = FoldArguments(job.problem)](const Call& call,
                                                                       const WideResults& results) {
    launch(fold_direct<Folds, kLanes / Fold::kPerWord>,
           {ceil_div(plan.seat_count, kDirectThreads), kDirectThreads}, call.stream, plan, fold,
           call.data[0], results, are_chunk_aligned({call.data[0]}),
           are_chunk_aligned({results.values, results.index}));
  };
  return joining_pieces(job, plan->problem, queue);
}

template <class Fold>
Prepared prepare_staged(const WideJob& job) {
  const std::optional<StagedPlan> plan = plan_staged(job);
  if (!plan || plan->grid.count() > INT32_MAX)
    return Refusal{"the windows overlap too much to be cut into pieces"};
  const auto queue = [plan = *plan, fold = Fold{FoldArguments(job.problem)}](
                         const Call& call, const WideResults& results) {
    launch(fold_staged<Fold>, {plan.grid.count(), plan.threads, plan.shared_bytes}, call.stream,
           plan, fold, call.data[0], results);
  };
  return joining_pieces(job, plan->problem, queue);
}

}  // namespace

Prepared prepare_wide(const PoolProblem& problem, pyops_device device, bool keeps_sums) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (is_dilated(problem)) return Refusal{"the window is dilated"};
  double taps = 1;
  for (const SpanAxis& axis : spans->axis) taps *= axis.kernel;
  if (!problem.selects() && taps >= 0x1p62) return Refusal{"the window has too many taps to count"};
  if (problem.reduction == Reduction::kLp && !has_reducer(problem.p))
    return Refusal{"p is too far from 1 for float32"};
  const WideJob job{problem, *spans, limits_of(device), keeps_sums};
  if (std::optional<Launch> launch = prepare_whole(job)) return *std::move(launch);
  if (std::optional<Launch> launch = prepare_bands(problem, device)) return *std::move(launch);
  return visit_folds_or_norm(problem, [&]<class Folds>(Folds) -> Prepared {
    if (std::optional<Launch> launch = prepare_direct<Folds>(job)) return *std::move(launch);
    if (std::optional<Launch> launch = prepare_walk(job)) return *std::move(launch);
    return prepare_staged<typename Folds::Single>(job);
  });
}

}  // namespace pyops::cuda
