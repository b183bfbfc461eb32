// Lp norms of small windows.
#include "cuda/pool/columns/forward.cuh"
#include "cuda/pool/norms/windows.cuh"

namespace pyops::cuda {
namespace {

template <class T>
struct NormOperands {
  [[nodiscard]] bool are_aligned() const { return are_chunk_aligned({x, y}); }

  const T* x;
  T* y;
};

template <class Norm, LaneKind kKind, class T = typename Norm::Element>
__global__ void __launch_bounds__(kSpreadThreads, 4)
    find_norms(const __grid_constant__ SpreadPlan plan, const Norm norm,
               const NormOperands<T> data) {
  constexpr int kWindows = LpLanes<T, kKind>::kWindows;
  const LpWindows<Norm, kKind> windows(plan);
  if (!windows.lanes.exist()) return;
  const auto sums = windows.sums(norm, data.x);
  Pack<T, kWindows> norms;
#pragma unroll
  for (int n = 0; n < kWindows; ++n) norms.at[n] = norm.value(sums[n]);
  windows.lanes.store(windows.in_pooled(data.y), plan.output_slice, norms);
}

template <class Norm, class T = typename Norm::Element>
Launch window_by_window(const PoolProblem& problem, const SpanProblem& spans, const Norm& norm) {
  using Queue = std::function<void(const Call&, const NormOperands<T>&)>;
  const Queue queue = in_widest_lanes<Norm, false>(problem, [&](auto kind) -> Queue {
    constexpr LaneKind kKind = decltype(kind)::value;
    return [plan = LpLanes<T, kKind>::plan(problem, spans, &SpanAxis::output), norm](
               const Call& call, const NormOperands<T>& data) {
      launch(find_norms<Norm, kKind>, plan.grid, call.stream, plan, norm, data);
    };
  });
  return {[queue](const Call& call) {
    queue(call, {static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1])});
  }};
}

}  // namespace

bool suits_small_norms(const PoolProblem& problem) {
  // A cell is read once for each window over it, which costs less with more channels to a vector.
  const double most_overlap = bytes_of(problem.dtype) > 2 ? 2 : 4.5;
  return is_small_low_norm(problem) && has_channel_vectors(problem) &&
         overlap_of(problem) < most_overlap && SpreadPlan::fits(problem);
}

Prepared prepare_small_norms(const PoolProblem& problem) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    return visit_norm<Native<Stored>>(problem.p, [&]<class Norm>(const Norm& norm) -> Prepared {
      if constexpr (kIsLow<Norm>) {
        return window_by_window(problem, *spans, norm);
      } else {
        return Refusal{"p is neither 1 nor 2"};
      }
    });
  });
}

ForwardKernels lp_kernels(const MarchedProblem& problem) {
  // The usual window with overlap, whose rows repay lanes.
  constexpr int kShape = 1;
  static_assert(kWindowShapes[kShape].kernel == 3 && kWindowShapes[kShape].stride == 2);
  if (!has_reducer(problem.original.p)) return {};
  return visit_float(problem.original.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return visit_norm<T>(problem.original.p, [&]<class Norm>(Norm) -> ForwardKernels {
      if constexpr (kIsLow<Norm>) {
        if (problem.shape == kShape) {
          return {kernel_with<RowLanes<Norm, kPerChunk<T> / 2, kShape>>(),
                  kernel_with<ChannelLanes<Norm, 1, kShape>>()};
        }
      }
      return {kernel_with<ChannelLanes<Norm, 1, kAnyWindow>>()};
    });
  });
}

}  // namespace pyops::cuda
