#include "cuda/pool/pieces/direct.cuh"
#include "cuda/pool/pieces/staged.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

struct WideJob {
  const PoolProblem& problem;
  const SpanProblem& spans;
  const DeviceLimits& limits;
  bool keeps_sums;
};

// Queues the folding of every piece into these results.
using QueuePieces = std::function<void(const Call&, const WideResults&)>;

template <class Joiner>
Launch joining_pieces(const WideJob& job, const WideProblem& wide,
                      const QueuePieces& queue_pieces) {
  const auto& [problem, spans, limits, keeps_sums] = job;
  const int index_bytes = problem.index_bytes;
  const auto results_of = [index_bytes, keeps_sums = keeps_sums](const Call& call) {
    return WideResults{call.data[1], index_bytes > 0 ? call.data[2] : nullptr, index_bytes,
                       keeps_sums};
  };
  if (wide.pieces == 1) return {[=](const Call& call) { queue_pieces(call, results_of(call)); }};

  const JoinPlan plan(wide);
  const Joiner fold{FoldArguments(problem)};
  const int64_t count = wide.output_count() * wide.pieces;
  const int value_bytes =
      Joiner::kSums ? sizeof(typename Joiner::State) : sizeof(typename Joiner::Word);
  const int64_t index_offset = round_up(count * value_bytes, kWorkspaceAlignment);
  const Grid grid{plan.blocks, plan.threads, plan.threads * int{sizeof(PieceResult<Joiner>)},
                  limits.can_start_early};
  const auto run = [=](const Call& call) {
    void* index = index_bytes > 0 ? static_cast<char*>(call.workspace) + index_offset : nullptr;
    const WideResults pieces{call.workspace, index, sizeof(int64_t), /*keeps_sums=*/true};
    queue_pieces(call, pieces);
    launch(join_pieces<Joiner>, grid, call.stream, plan, fold, pieces, results_of(call));
  };
  return {run, index_offset + (index_bytes > 0 ? count * int{sizeof(int64_t)} : 0)};
}

template <class Fold>
constexpr bool kIsLight = sizeof(typename Fold::Word) <= sizeof(float);
template <class Reducer>
constexpr bool kIsLight<Folded<Reducer>> = false;
template <class T, class Total>
constexpr bool kIsLight<IntegerMean<T, Total>> = false;

// `Single` takes one element a word. `Packed` may take more, and kLanes channels make its vector.
template <class Single, class Packed, int kLanes, class Joiner>
Prepared prepare_with(const WideJob& job) {
  const auto& [problem, spans, limits, keeps_sums] = job;
  const FoldArguments arguments(problem);
  if (const std::optional<DirectPlan> plan = plan_direct(problem, spans, kLanes, limits)) {
    const auto queue = [plan = *plan, arguments](const Call& call, const WideResults& results) {
      const bool aligned = are_chunk_aligned({call.data[0], results.values, results.index});
      launch(fold_direct<Packed, kLanes / Packed::kPerWord>,
             {ceil_div(plan.seat_count, kDirectThreads), kDirectThreads}, call.stream, plan,
             Packed{arguments}, call.data[0], results, aligned);
    };
    return joining_pieces<Joiner>(job, plan->problem, queue);
  }
  // Only cheap folds gain from sharing a loop among planes.
  constexpr int kMostPlanes = kIsLight<Single> ? kPlanesTogether : 1;
  const std::optional<StagedPlan> plan = plan_staged(problem, spans, kMostPlanes, limits);
  if (!plan || plan->grid.count() > INT32_MAX)
    return Refusal{"the windows overlap too much to be cut into pieces"};
  const auto kernel =
      plan->planes_together > 1 ? fold_staged<Single, kMostPlanes> : fold_staged<Single, 1>;
  const auto queue = [kernel, plan = *plan, arguments](const Call& call,
                                                       const WideResults& results) {
    launch(kernel, {plan.grid.count(), plan.threads, plan.shared_bytes}, call.stream, plan,
           Single{arguments}, call.data[0], results);
  };
  return joining_pieces<Joiner>(job, plan->problem, queue);
}

template <class Fold, int kMostLanes>
Prepared prepare_sum(const WideJob& job) {
  constexpr int kLanes = lesser(kPerChunk<typename Fold::Element>, kMostLanes);
  return prepare_with<Fold, Fold, kLanes, typename Fold::Joiner>(job);
}

template <class T>
Prepared prepare_for(const WideJob& job) {
  const PoolProblem& problem = job.problem;
  if (problem.index_bytes > 0) {
    // More lanes would spread a thread's indices over several sectors.
    return prepare_with<ArgMaxFold<T>, PackedArgMaxFold<T>, lesser(kPerChunk<T>, 4), ArgMaxFold<T>>(
        job);
  }
  if (problem.selects()) {
    return prepare_with<MaxFold<T>, PackedMaxFold<T>, lesser(kPerChunk<T>, 8), ArgMaxFold<T>>(job);
  }
  double taps = 1;
  for (const SpanAxis& axis : job.spans.axis) taps *= axis.kernel;
  if (taps >= 0x1p62) return Refusal{"the window has too many taps to count"};
  if constexpr (std::is_integral_v<T>) {
    return prepare_sum<IntegerMean<T>, 4>(job);
  } else {
    if (problem.reduction == Reduction::kAverage) {
      return prepare_sum<std::conditional_t<kIsHalf<T>, HalfMean<T>, Mean<T>>, 8>(job);
    }
    if (!has_reducer(problem.p)) return Refusal{"p is too far from 1 for float32"};
    return visit_norm<T>(problem.p, [&]<class Norm>(Norm) {
      return prepare_sum<Folded<Norm>, kIsLow<Norm> ? 4 : 2>(job);
    });
  }
}

}  // namespace

Prepared prepare_wide(const PoolProblem& problem, pyops_device device, bool keeps_sums) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (is_dilated(problem)) return Refusal{"the window is dilated"};
  return visit_summable(problem.dtype, [&]<class Stored>(Stored) {
    return prepare_for<Native<Stored>>({problem, *spans, limits_of(device), keeps_sums});
  });
}

}  // namespace pyops::cuda
