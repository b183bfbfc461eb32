// The average's gradient for any windows: each cell sums the shares of those over it.
#include "cuda/flat_fill.cuh"
#include "cuda/pool/reducers.cuh"
#include "cuda/pool/spread/spread.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// A longer float32 sum may drift.
constexpr double kMostFloatTerms = 64;

template <class T, int kLanes, class Number, bool kDilated>
__global__ void __launch_bounds__(kSpreadThreads)
    spread_to_cells(const __grid_constant__ SpreadPlan plan, const T* dy, T* dx) {
  const auto& [depth, height, width] = plan.problem.axis;
  const uint32_t thread = blockIdx.x * kSpreadThreads + threadIdx.x;
  uint32_t group = thread;
  Place cell;
  const int channel = take_place(plan, group, cell) * kLanes;
  const int slices = plan.problem.outer - static_cast<int>(group) * kSlicesPerThread;
  if (slices <= 0) return;
  dy += int64_t{group} * kSlicesPerThread * plan.output_slice + channel;
  Number sums[kSlicesPerThread][kLanes] = {};
  const auto share_along = [](const SpanAxis& axis, int window) -> Number {
    if (axis.kernel == 1) return 1;
    return reciprocal_of<Number>(kDilated && axis.extent > axis.kernel
                                     ? axis.dilated_divisor(window)
                                     : axis.divisor(window));
  };
  const auto add = [&](const T* source, Number share) {
    Pack<T, kLanes> values[kSlicesPerThread];
#pragma unroll
    for (int s = 0; s < kSlicesPerThread; ++s)
      values[s] = load_pack_if<T, kLanes>(s < slices, source + int64_t{s} * plan.output_slice);
#pragma unroll
    for (int n = 0; n < kSlicesPerThread * kLanes; ++n) {
      const auto value = static_cast<Sum<T>>(values[n / kLanes].at[n % kLanes]);
      Number& sum = sums[n / kLanes][n % kLanes];
      sum = std::fma(static_cast<Number>(value), share, sum);
    }
  };
  const Range<int> rows = windows_over(height, cell[1]);
  const Range<int> row = windows_over(width, cell[2]);
  for_each_window_on<kDilated>(depth, cell[0], windows_over(depth, cell[0]), [&](int d) {
    const Number of_slice = share_along(depth, d);
    for_each_window_on<kDilated>(height, cell[1], rows, [&](int h) {
      const Number of_row = of_slice * share_along(height, h);
      for_each_window_on<kDilated>(width, cell[2], row, [&](int w) {
        add(dy + ((d * height.output + h) * width.output + w) * plan.problem.inner,
            of_row * share_along(width, w));
      });
    });
  });
  dx += int64_t{thread} * kLanes + int64_t{group} * (kSlicesPerThread - 1) * plan.input_slice;
#pragma unroll
  for (int s = 0; s < kSlicesPerThread; ++s) {
    Pack<T, kLanes> results;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      results.at[lane] = static_cast<T>(static_cast<Sum<T>>(sums[s][lane]));
    if (s < slices) store_pack(dx + int64_t{s} * plan.input_slice, results);
  }
}

// Global pooling of planes that are at least a chunk long, so that a chunk meets at most two.
template <class T>
__global__ void __launch_bounds__(kFillThreads)
    spread_over_planes(const FastDivisor plane, int count, Sum<T> share, const T* __restrict__ dy,
                       T* __restrict__ dx) {
  constexpr int kLanes = kPerChunk<T>;
  // Reads among so many writes are slow, so one block asks at once for what many later ones need.
  constexpr int kBlocksAhead = 768;
  constexpr int kBlocksServed = 32;
  if (blockIdx.x % kBlocksServed == 0) {
    const auto plane_at = [&](int64_t block) {
      return static_cast<int>(lesser<int64_t>(block * kFillPerBlock<T>, count)) / plane;
    };
    const int first = plane_at(blockIdx.x + kBlocksAhead);
    prefetch_together(dy + first, plane_at(blockIdx.x + kBlocksAhead + kBlocksServed) - first);
  }
  const auto value_in = [&](uint32_t outer) {
    return static_cast<T>(static_cast<Sum<T>>(dy[outer]) * share);
  };
  fill_flat(
      dx, count, [&](int element) { return value_in(plane.divide(element)); },
      [&](uint32_t outer) {
        const int left = plane.divisor() - plane.take_digit(outer);
        const T own = value_in(outer);
        const T next = value_in(left < kLanes ? outer + 1 : outer);
        Pack<T, kLanes> results;
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) results.at[lane] = lane < left ? own : next;
        return results;
      });
}

template <class T>
Launch over_planes(const PoolProblem& problem, const SpanAxis& axis) {
  const auto count = static_cast<int>(problem.input_count());
  const Grid grid = fill_grid<T>(count);
  const auto share = static_cast<Sum<T>>(1.0 / axis.divisor(0));
  return {[=, plane = FastDivisor(axis.input)](const Call& call) {
    launch(spread_over_planes<T>, grid, call.stream, plane, count, share,
           static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1]));
  }};
}

template <class T, int kLanes, class Number>
Launch to_cells(const PoolProblem& problem, const SpanProblem& spans) {
  const SpreadPlan plan(problem, spans, &SpanAxis::input, {kSlicesPerThread, 1, 1, 1, kLanes});
  const auto kernel = is_dilated(problem) ? spread_to_cells<T, kLanes, Number, true>
                                          : spread_to_cells<T, kLanes, Number, false>;
  return {[kernel, plan](const Call& call) {
    launch(kernel, plan.grid, call.stream, plan, static_cast<const T*>(call.data[0]),
           static_cast<T*>(call.data[1]));
  }};
}

template <class T>
Launch spread(const PoolProblem& problem, const SpanProblem& spans, const DeviceLimits& limits) {
  const auto& [depth, height, width] = spans.axis;
  const bool is_small = problem.input_count() <= kLongestFill;
  if (is_small && problem.output_plane() == 1 && problem.inner == 1 &&
      width.input >= kPerChunk<T> && width.cells(0).end == problem.input_plane() &&
      depth.kernel == 1 && height.kernel == 1 && !is_dilated(problem)) {
    return over_planes<T>(problem, width);
  }
  double terms = 1;
  for (const SpanAxis& axis : spans.axis) {
    const int windows = axis.most_windows_over(1);
    terms *= axis.extent > axis.kernel ? lesser(windows, axis.kernel) : windows;
  }
  if (terms > kMostFloatTerms) return to_cells<T, 1, double>(problem, spans);
  if (std::optional<Launch> in_regions = spread_in_regions(problem, spans)) return *in_regions;
  const Launch singly = to_cells<T, 1, Sum<T>>(problem, spans);
  if (has_channel_vectors(problem)) {
    return {
        [singly, in_vectors = to_cells<T, kPerChunk<T>, Sum<T>>(problem, spans)](const Call& call) {
          (are_chunk_aligned({call.data[0], call.data[1]}) ? in_vectors : singly).run(call);
        }};
  }
  return spread_in_periods(problem, spans, limits).value_or(singly);
}

}  // namespace

Prepared prepare_spread(const PoolProblem& problem, pyops_device device) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (!SpreadPlan::fits(problem)) return Refusal{SpreadPlan::kRefusal};
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    return spread<Native<Stored>>(problem, *spans, limits_of(device));
  });
}

}  // namespace pyops::cuda
