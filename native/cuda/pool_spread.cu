// The average's gradient for any undilated windows: each cell sums the shares of those over it.
#include "cuda/flat_fill.cuh"
#include "cuda/pool_long.h"
#include "cuda/pool_reducers.cuh"
#include "cuda/pool_spread.cuh"

namespace pyops::cuda {
namespace {

// A longer float32 sum may drift.
constexpr double kMostFloatTerms = 64;

constexpr int kRepeatsPerThread = 16;
constexpr int kRepeatingLanes = 4;

template <class Number>
__device__ __forceinline__ Number share_of(const SpanAxis& axis, int window) {
  const auto terms = static_cast<Number>(axis.divisor(window));
  if constexpr (std::is_same_v<Number, float>) return __fdividef(1.0F, terms);
  return 1 / terms;
}

template <class T, int kLanes, class Number>
__global__ void __launch_bounds__(kSpreadThreads)
    spread_to_cells(const __grid_constant__ SpreadPlan plan, const T* dy, T* dx) {
  const auto& [depth, height, width] = plan.problem.axis;
  const uint32_t thread = blockIdx.x * kSpreadThreads + threadIdx.x;
  uint32_t group = thread;
  Range<int> windows[kSpatialAxes];
  const int channel = take_cell(plan, group, windows) * kLanes;
  const int slices = plan.problem.outer - static_cast<int>(group) * kSlicesPerThread;
  if (slices <= 0) return;
  dy += int64_t{group} * kSlicesPerThread * plan.output_slice + channel;
  Number sums[kSlicesPerThread][kLanes] = {};
#pragma unroll 1
  for (int d = windows[0].begin; d < windows[0].end; ++d) {
    const Number of_slice = depth.kernel > 1 ? share_of<Number>(depth, d) : 1;
#pragma unroll 1
    for (int h = windows[1].begin; h < windows[1].end; ++h) {
      const Number of_row = height.kernel > 1 ? of_slice * share_of<Number>(height, h) : of_slice;
#pragma unroll 1
      for (int w = windows[2].begin; w < windows[2].end; ++w) {
        const T* source = dy + ((d * height.output + h) * width.output + w) * plan.problem.inner;
        Pack<T, kLanes> values[kSlicesPerThread];
#pragma unroll
        for (int s = 0; s < kSlicesPerThread; ++s) {
          values[s] = load_pack_if<T, kLanes>(s < slices, source + int64_t{s} * plan.output_slice);
        }
        const Number share = of_row * share_of<Number>(width, w);
#pragma unroll
        for (int n = 0; n < kSlicesPerThread * kLanes; ++n) {
          Number& sum = sums[n / kLanes][n % kLanes];
          sum =
              std::fma(static_cast<Number>(static_cast<Sum<T>>(values[n / kLanes].at[n % kLanes])),
                       share, sum);
        }
      }
    }
  }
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

// The windows over a cell that has at most two on each of the last two axes. A lone window is
// listed twice, with half its share, since a share of 0 would turn an infinity into NaN.
template <class Number>
struct Sources {
  static constexpr int kCount = 4;

  Sources() = default;

  __device__ __forceinline__ Sources(const SpreadPlan& plan, uint32_t element) {
    const auto& [depth, height, width] = plan.problem.axis;
    Range<int> windows[kSpatialAxes];
    const int channel = take_cell(plan, element, windows);
    slice = static_cast<int>(element);
    covered = windows[1].begin < windows[1].end && windows[2].begin < windows[2].end;
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      const auto pick = [&](int a, bool last, Number& share) {
        const int window = !covered ? 0 : last ? windows[a].end - 1 : windows[a].begin;
        share = share_of<Number>(plan.problem.axis[a], window) *
                (windows[a].end - windows[a].begin == 1 ? 0.5F : 1.0F);
        return window;
      };
      Number of_row;
      Number of_cell;
      const int pixel = pick(1, n / 2 != 0, of_row) * width.output + pick(2, n % 2 != 0, of_cell);
      offsets[n] = settled(slice * plan.output_slice + pixel * plan.problem.inner + channel);
      shares[n] = of_row * of_cell;
    }
  }

  template <class T>
  __device__ __forceinline__ T sum(const T* dy) const {
    Number total = 0;
#pragma unroll
    for (int n = 0; n < kCount; ++n)
      total = std::fma(static_cast<Number>(dy[offsets[n]]), shares[n], total);
    return static_cast<T>(covered ? total : 0);
  }

  uint32_t offsets[kCount];
  Number shares[kCount];
  int slice;
  bool covered;
};

// Whatever a slice's size, vectors fall on the same cells again after kRepeatingLanes slices. So a
// thread finds the windows over its vector once, and uses them in many such periods.
template <class T>
__global__ void __launch_bounds__(kSpreadThreads, 2)
    spread_in_periods(const __grid_constant__ SpreadPlan plan, const FastDivisor vectors,
                      const T* __restrict__ dy, T* __restrict__ dx) {
  constexpr int kLanes = kRepeatingLanes;
  uint32_t group = blockIdx.x * kSpreadThreads + threadIdx.x;
  const uint32_t first = vectors.take_digit(group) * kLanes;
  const int first_slice = static_cast<int>(group) * kLanes * kRepeatsPerThread;
  const int slices = lesser(plan.problem.outer - first_slice, kLanes * kRepeatsPerThread);
  Sources<Sum<T>> sources[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) sources[lane] = {plan, first + lane};
  dy += int64_t{first_slice} * plan.output_slice;
  dx += int64_t{first_slice} * plan.input_slice + first;
  const bool aligned = misalignment(dx, kLanes) == 0;
  int done = 0;
  const auto advance = [&] {
    done += kLanes;
    dy += kLanes * plan.output_slice;
    dx += kLanes * plan.input_slice;
  };
#pragma unroll 1
  for (; aligned && done + kLanes <= slices; advance()) {
    Pack<T, kLanes> results;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) results.at[lane] = sources[lane].sum(dy);
    store_pack(dx, results);
  }
#pragma unroll 1
  for (; done < slices; advance()) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (done + sources[lane].slice < slices) dx[lane] = sources[lane].sum(dy);
    }
  }
}

// Global pooling of planes that are at least a chunk long, so that a chunk meets at most two.
template <class T>
__global__ void __launch_bounds__(kFillThreads)
    spread_over_planes(const FastDivisor plane, int count, Sum<T> share, const T* __restrict__ dy,
                       T* __restrict__ dx) {
  constexpr int kLanes = kPerChunk<T>;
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

template <class T>
Launch in_periods(const SpreadPlan& plan) {
  const int64_t groups = ceil_div(plan.problem.outer, kRepeatingLanes * kRepeatsPerThread);
  const Grid grid{ceil_div<int64_t>(groups * plan.input_slice, kSpreadThreads), kSpreadThreads};
  return {[=, vectors = FastDivisor(plan.input_slice)](const Call& call) {
    launch(spread_in_periods<T>, grid, call.stream, plan, vectors,
           static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1]));
  }};
}

template <class T, int kLanes, class Number>
Launch to_cells(const PoolProblem& problem, const SpanProblem& spans) {
  return {[plan = SpreadPlan(problem, spans, &SpanAxis::input, kLanes)](const Call& call) {
    launch(spread_to_cells<T, kLanes, Number>, plan.grid(), call.stream, plan,
           static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1]));
  }};
}

template <class T>
Launch spread(const PoolProblem& problem, const SpanProblem& spans) {
  const auto& [depth, height, width] = spans.axis;
  const bool is_small = problem.input_count() <= kLongestFill;
  if (is_small && problem.output_plane() == 1 && problem.inner == 1 &&
      width.input >= kPerChunk<T> && width.cells(0).end == problem.input_plane() &&
      depth.kernel == 1 && height.kernel == 1) {
    return over_planes<T>(problem, width);
  }
  double terms = 1;
  for (const SpanAxis& axis : spans.axis) terms *= axis.most_windows_over(1);
  if (terms > kMostFloatTerms) return to_cells<T, 1, double>(problem, spans);
  const Launch singly = to_cells<T, 1, Sum<T>>(problem, spans);
  if (problem.inner % kPerChunk<T> == 0) {
    return {
        [singly, in_vectors = to_cells<T, kPerChunk<T>, Sum<T>>(problem, spans)](const Call& call) {
          (are_chunk_aligned({call.data[0], call.data[1]}) ? in_vectors : singly).run(call);
        }};
  }
  const bool has_few_sources = depth.input == 1 && depth.kernel == 1 && depth.output == 1 &&
                               height.most_windows_over(1) <= 2 && width.most_windows_over(1) <= 2;
  if (has_few_sources && problem.outer >= kRepeatingLanes * kRepeatsPerThread / 2) {
    return in_periods<T>(SpreadPlan(problem, spans, &SpanAxis::input));
  }
  return singly;
}

}  // namespace

Prepared prepare_spread(const PoolProblem& problem, pyops_device /*device*/) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (!SpreadPlan::fits(problem)) return Refusal{SpreadPlan::kRefusal};
  return visit_float(problem.dtype,
                     [&]<class Stored>(Stored) { return spread<Native<Stored>>(problem, *spans); });
}

}  // namespace pyops::cuda
