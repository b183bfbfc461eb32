// The average's gradient for any windows: each cell sums the shares of those over it.
#include "cuda/flat_fill.cuh"
#include "cuda/pool/reducers.cuh"
#include "cuda/pool/ring/ring.h"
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

// Global pooling of slices that are at least a chunk long, so that a chunk meets at most two.
template <class T, bool kHasChannels>
__global__ void __launch_bounds__(kFillThreads)
    spread_over_planes(const FastDivisor slice, const FastDivisor inner, int count, Sum<T> share,
                       const T* __restrict__ dy, T* __restrict__ dx) {
  constexpr int kLanes = kPerChunk<T>;
  const int channels = kHasChannels ? inner.divisor() : 1;
  // Reads among so many writes are slow, so one block asks at once for what many later ones need.
  constexpr int kBlocksAhead = 768;
  constexpr int kBlocksServed = 32;
  if (blockIdx.x % kBlocksServed == 0) {
    const auto source_at = [&](int64_t block) {
      return static_cast<int>(lesser<int64_t>(block * kFillPerBlock<T>, count)) / slice * channels;
    };
    const int first = source_at(blockIdx.x + kBlocksAhead);
    prefetch_together(dy + first, source_at(blockIdx.x + kBlocksAhead + kBlocksServed) - first);
  }
  const auto value_in = [&](uint32_t source) {
    return static_cast<T>(static_cast<Sum<T>>(dy[source]) * share);
  };
  const auto channel_of = [&](uint32_t element) -> int {
    return kHasChannels ? inner.take_digit(element) : 0;
  };
  fill_flat(
      dx, count,
      [&](int element) { return value_in(element / slice * channels + channel_of(element)); },
      [&](uint32_t outer) {
        int channel = channel_of(outer);
        const int left = slice.divisor() - slice.take_digit(outer);
        Pack<T, kLanes> results;
        if constexpr (kHasChannels) {
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane) {
            results.at[lane] = value_in((lane < left ? outer : outer + 1) * channels + channel);
            channel = channel + 1 < channels ? channel + 1 : 0;
          }
        } else {
          const T own = value_in(outer);
          const T next = value_in(left < kLanes ? outer + 1 : outer);
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane) results.at[lane] = lane < left ? own : next;
        }
        return results;
      });
}

template <class T>
Launch over_planes(const PoolProblem& problem, const SpanAxis& axis) {
  const auto count = static_cast<int>(problem.input_count());
  const Grid grid = fill_grid<T>(count);
  const auto share = static_cast<Sum<T>>(1.0 / axis.divisor(0));
  const auto kernel =
      problem.inner > 1 ? spread_over_planes<T, true> : spread_over_planes<T, false>;
  return {[=, slice = FastDivisor(axis.input * problem.inner),
           inner = FastDivisor(problem.inner)](const Call& call) {
    launch(kernel, grid, call.stream, slice, inner, count, share,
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

// By whichever kernel suits, of those whose threads use their set-up for many cells.
std::optional<Launch> with_shared_set_up(const PoolProblem& problem, const SpanProblem& spans,
                                         pyops_device device) {
  // Kernels with shared memory take longer to start.
  constexpr int64_t kLeastCells = 1 << 18;
  // Up to these costs, the ring beats regions of few channels, cells in vectors and single cells.
  constexpr double kCostOfNarrowRegions = 1.6;
  constexpr double kCostOfVectors = 2.5;
  constexpr double kCostOfCells = 12;
  // On one axis the ring needs several lines to take side by side.
  constexpr int kFewLines = 16;
  const auto ring = [&](double most_cost) -> std::optional<Launch> {
    if (problem.input_count() < kLeastCells) return std::nullopt;
    return spread_by_ring(problem, most_cost, device);
  };
  if (has_channel_vectors(problem)) {
    if (problem.inner * bytes_of(problem.dtype) < 2 * kSectorBytes) {
      if (std::optional<Launch> launch = ring(kCostOfNarrowRegions)) return launch;
    }
    if (std::optional<Launch> launch = spread_in_regions(problem, spans)) return launch;
    return ring(kCostOfVectors);
  }
  if (problem.input_count() < kLeastCells) return std::nullopt;
  if (spans.outer < kFewLines) {
    if (std::optional<Launch> launch = spread_in_lines(problem, spans)) return launch;
  }
  return ring(kCostOfCells);
}

template <class T>
Launch spread(const PoolProblem& problem, const SpanProblem& spans, pyops_device device) {
  const auto& [depth, height, width] = spans.axis;
  const bool is_small = problem.input_count() <= kLongestFill;
  if (is_small && problem.output_plane() == 1 && width.input * problem.inner >= kPerChunk<T> &&
      width.cells(0).end == problem.input_plane() && depth.kernel == 1 && height.kernel == 1 &&
      !is_dilated(problem)) {
    return over_planes<T>(problem, width);
  }
  if (std::optional<Launch> launch = with_shared_set_up(problem, spans, device)) return *launch;
  double terms = 1;
  for (const SpanAxis& axis : spans.axis) {
    const int windows = axis.most_windows_over(1);
    terms *= axis.extent > axis.kernel ? lesser(windows, axis.kernel) : windows;
  }
  if (terms > kMostFloatTerms) return to_cells<T, 1, double>(problem, spans);
  const Launch singly = to_cells<T, 1, Sum<T>>(problem, spans);
  if (has_channel_vectors(problem)) {
    return {
        [singly, in_vectors = to_cells<T, kPerChunk<T>, Sum<T>>(problem, spans)](const Call& call) {
          (are_chunk_aligned({call.data[0], call.data[1]}) ? in_vectors : singly).run(call);
        }};
  }
  return singly;
}

}  // namespace

Prepared prepare_spread(const PoolProblem& problem, pyops_device device) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (!SpreadPlan::fits(problem)) return Refusal{SpreadPlan::kRefusal};
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    return spread<Native<Stored>>(problem, *spans, device);
  });
}

}  // namespace pyops::cuda
