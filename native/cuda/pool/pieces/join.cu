#include "cuda/pool/pieces/join.cuh"

#include "cuda/dependent_launch.cuh"

namespace pyops::cuda {
namespace {

// What the average at this position of y divides by.
__device__ __forceinline__ int64_t terms_of(const WideProblem& problem, int64_t position) {
  int64_t terms = 1;
  int64_t pixel = position / problem.inner;
#pragma unroll 1
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SpanAxis& axis = problem.axis[a].spans;
    terms *= axis.divisor(axis.output == 1 ? 0 : static_cast<int>(pixel % axis.output));
    if (axis.output > 1) pixel /= axis.output;
  }
  return terms;
}

// Neighbouring threads take neighbouring outputs, and a team is spread across the block.
template <class Fold>
__global__ void __launch_bounds__(kMostJoinThreads, 1)
    join_pieces(const __grid_constant__ JoinPlan plan, const Fold fold, const WideResults pieces,
                const WideResults results) {
  using Result = PieceResult<Fold>;
  constexpr int kBatch = sizeof(Result) <= 8 ? 16 : sizeof(Result) <= 16 ? 8 : 4;
  const WideProblem& problem = plan.problem;
  const int across = blockDim.x >> plan.team_bits;
  const int team = 1 << plan.team_bits;
  const int member = threadIdx.x / across;
  const int64_t position = int64_t{blockIdx.x} * across + threadIdx.x % across;
  const bool exists = position < problem.output_count();
  int64_t first = position + position / problem.inner * problem.inner * (problem.pieces - 1);
  // Whatever can be done while the pieces are still being folded is off the critical path.
  const auto divisor = Fold::divisor(Fold::kSums && exists ? terms_of(problem, position) : 1);
  if (!exists) first = position % problem.inner;
  first = settled(first);
  wait_for_previous_kernel();
  Result result = Result::load(pieces, first + int64_t{member} * problem.inner);
#pragma unroll 1
  for (int piece = member + team; piece < problem.pieces; piece += kBatch * team) {
    Result loaded[kBatch] = {};
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      if (piece + n * team < problem.pieces)
        loaded[n] = Result::load(pieces, first + int64_t{piece + n * team} * problem.inner);
    }
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      if (piece + n * team < problem.pieces) result = result.joined(fold, loaded[n]);
    }
  }
  Result* others = shared_at<Result>(0) + threadIdx.x;
#pragma unroll 1
  for (int half = team / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) *others = result;
    __syncthreads();
    if (member < half) result = result.joined(fold, others[half * across]);
  }
  if (exists && member == 0) result.store(fold, divisor, results, position);
}

template <class Joiner>
Launch join_with(const WideJob& job, const WideProblem& wide, const QueuePieces& queue_pieces) {
  const auto& [problem, spans, limits, keeps_sums] = job;
  const int index_bytes = problem.index_bytes;
  const JoinPlan plan(wide);
  const Joiner fold{FoldArguments(problem)};
  const int64_t count = wide.output_count() * wide.pieces;
  const int value_bytes =
      Joiner::kSums ? sizeof(typename Joiner::State) : sizeof(typename Joiner::Word);
  const int position_bytes = index_bytes > 0 ? sizeof(int64_t) : 0;
  const int64_t index_offset = round_up(count * value_bytes, kWorkspaceAlignment);
  const Grid grid{plan.blocks, plan.threads, plan.threads * int{sizeof(PieceResult<Joiner>)},
                  limits.can_start_early};
  const auto queue_both = [=](const Call& call, const WideResults& results) {
    void* index = index_bytes > 0 ? static_cast<char*>(call.workspace) + index_offset : nullptr;
    const WideResults pieces{call.workspace, index, position_bytes, /*keeps_sums=*/true};
    queue_pieces(call, pieces);
    launch(join_pieces<Joiner>, grid, call.stream, plan, fold, pieces, results);
  };
  return {into_results(job, queue_both).run, index_offset + count * position_bytes};
}

}  // namespace

Launch into_results(const WideJob& job, const QueuePieces& queue_windows) {
  return {[queue_windows, index_bytes = job.problem.index_bytes,
           keeps_sums = job.keeps_sums](const Call& call) {
    queue_windows(
        call, {call.data[1], index_bytes > 0 ? call.data[2] : nullptr, index_bytes, keeps_sums});
  }};
}

Launch joining_pieces(const WideJob& job, const WideProblem& wide,
                      const QueuePieces& queue_pieces) {
  if (wide.pieces == 1) return into_results(job, queue_pieces);
  return visit_folds_or_norm(job.problem, [&]<class Folds>(Folds) {
    return join_with<JoinerOf<Folds>>(job, wide, queue_pieces);
  });
}

}  // namespace pyops::cuda
