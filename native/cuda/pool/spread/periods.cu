// The average's gradient for many planes whose channels don't fill vectors.
//
// Whatever a slice's size, vectors fall on the same cells again after kLanes slices. So a thread
// finds the windows over its vector once, and uses them in many such periods. Its block first puts
// those windows' shares of dy in shared memory.
#include "cuda/pool/reducers.cuh"
#include "cuda/pool/spread/spread.cuh"
#include "cuda/pool/wide.h"
#include "cuda/tiling.h"

namespace pyops::cuda {
namespace {

constexpr int kLanes = 4;
constexpr int kPeriodsPerLoad = 8;
constexpr int kFewestPeriods = 4;
constexpr int kMostPeriods = 64;
// Keeps the offsets within a period in 32 bits.
constexpr int64_t kLargestSlice = 1 << 28;
constexpr int kSharedBytes = 36 << 10;
constexpr int kLeastBlocksPerMultiprocessor = 16;

struct PeriodPlan {
  // A range of a period's dy that has every window over the vectors of this block of the period.
  [[nodiscard]] PYOPS_HD Range<int> sources_of(int block) const {
    const SpanAxis& axis = cells.problem.axis[leading_axis];
    const auto bound = [&](uint32_t slice, bool end) {
      const Range<int> windows =
          axis.windows_over(cells_per_step.divide(elements.take_digit(slice)));
      const int window = end ? greater(windows.end, 0) : lesser(windows.begin, axis.output);
      return static_cast<int>(slice) * cells.output_slice + window * windows_per_step;
    };
    const int stop = lesser((block + 1) * threads, cells.input_slice);
    return {bound(block * threads * kLanes, false), bound(stop * kLanes - 1, true)};
  }

  SpreadPlan cells;
  int leading_axis;            // the first that isn't trivial
  FastDivisor cells_per_step;  // along it
  int windows_per_step;
  FastDivisor elements;                      // of a slice of dx, and so the vectors of a period
  std::array<FastDivisor, 3> window_digits;  // height, width and channels of dy
  int threads;
  FastDivisor blocks;  // of a period
  FastDivisor pitch;   // of a period's shares, of which the last is 0
  int periods;         // of a block
};

template <class T>
__device__ __forceinline__ void stage_shares(const PeriodPlan& plan, Range<int> sources, int slices,
                                             const T* dy) {
  const auto& [depth, height, width] = plan.cells.problem.axis;
  const int pitch = plan.pitch.divisor();
#pragma unroll 1
  for (int item = threadIdx.x; item < pitch * ceil_div(plan.periods, kPeriodsPerLoad);
       item += blockDim.x) {
    uint32_t batch = item;
    const int slot = plan.pitch.take_digit(batch);
    const int first = static_cast<int>(batch) * kPeriodsPerLoad;
    uint32_t slice = sources.begin + slot;
    const T* source = dy + int64_t{first} * kLanes * plan.cells.output_slice + slice;
    const bool exists = static_cast<int>(slice) < sources.end;
    plan.window_digits[2].take_digit(slice);
    const int w = plan.window_digits[1].take_digit(slice);
    const int h = plan.window_digits[0].take_digit(slice);
    const int left = exists ? slices - first * kLanes - static_cast<int>(slice) : 0;
    T values[kPeriodsPerLoad] = {};
#pragma unroll
    for (int n = 0; n < kPeriodsPerLoad; ++n, source += kLanes * plan.cells.output_slice) {
      if (n * kLanes < left) values[n] = *source;
    }
    const Sum<T> share = share_of<Sum<T>>(height, h) * share_of<Sum<T>>(width, w);
#pragma unroll
    for (int n = 0; n < kPeriodsPerLoad; ++n) {
      if (first + n < plan.periods)
        shared_at<Sum<T>>(0)[(first + n) * pitch + slot] = static_cast<Sum<T>>(values[n]) * share;
    }
  }
}

// At most kDepth windows are over a cell along each of the last two axes.
template <class T, int kDepth>
__global__ void __launch_bounds__(kSpreadThreads, 4)
    spread_periods(const __grid_constant__ PeriodPlan plan, const T* dy, T* dx) {
  constexpr int kSources = kDepth * kDepth;
  const SpreadPlan& cells = plan.cells;
  uint32_t group = blockIdx.x;
  const int block = plan.blocks.take_digit(group);
  const int first_slice = static_cast<int>(group) * kLanes * plan.periods;
  const int slices = lesser(cells.problem.outer - first_slice, kLanes * plan.periods);
  const Range<int> sources = plan.sources_of(block);
  stage_shares(plan, sources, slices, dy + int64_t{first_slice} * cells.output_slice);

  const int vector = block * plan.threads + threadIdx.x;
  const int pitch = plan.pitch.divisor();
  int offsets[kLanes][kSources];  // in bytes
  int slice_of[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    uint32_t slice = vector * kLanes + lane;
    Place cell;
    const int channel = take_place(cells, slice, cell);
    const Range<int> rows = windows_over(cells.problem.axis[1], cell[1]);
    const Range<int> row = windows_over(cells.problem.axis[2], cell[2]);
    slice_of[lane] = static_cast<int>(slice);
#pragma unroll
    for (int n = 0; n < kSources; ++n) {
      const int h = rows.begin + n / kDepth;
      const int w = row.begin + n % kDepth;
      const int source = slice_of[lane] * cells.output_slice +
                         (h * cells.problem.axis[2].output + w) * cells.problem.inner + channel;
      offsets[lane][n] = settled(
          (h < rows.end && w < row.end ? source - sources.begin : pitch - 1) * int{sizeof(Sum<T>)});
    }
  }
  __syncthreads();
  if (vector >= cells.input_slice) return;

  dx += int64_t{first_slice} * cells.input_slice + vector * kLanes;
  const bool aligned = misalignment(dx, kLanes) == 0;
#pragma unroll 1
  for (int period = 0; period * kLanes < slices; ++period, dx += kLanes * cells.input_slice) {
    const int base = period * pitch * int{sizeof(Sum<T>)};
    Pack<T, kLanes> results;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      Sum<T> sum = *shared_at<Sum<T>>(base + offsets[lane][0]);
#pragma unroll
      for (int n = 1; n < kSources; ++n) sum += *shared_at<Sum<T>>(base + offsets[lane][n]);
      results.at[lane] = static_cast<T>(sum);
    }
    const int left = slices - period * kLanes;
    if (aligned && left >= kLanes) {
      store_pack(dx, results);
      continue;
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (slice_of[lane] < left) dx[lane] = results.at[lane];
    }
  }
}

// Of any block. Those that span two slices are few, and are asked.
int64_t most_sources(const PeriodPlan& plan) {
  const SpanAxis& axis = plan.cells.problem.axis[plan.leading_axis];
  const int elements = plan.threads * kLanes;
  const int steps = ceil_div<int>(elements - 1, plan.cells_per_step.divisor()) + 1;
  int64_t most = int64_t{axis.most_windows_anywhere_over(steps)} * plan.windows_per_step;
  for (int slice = 1; slice < kLanes; ++slice) {
    const Range<int> sources = plan.sources_of(slice * plan.cells.input_slice / elements);
    most = greater<int64_t>(most, sources.end - sources.begin);
  }
  return most;
}

PeriodPlan plan_periods(const PoolProblem& problem, const SpanProblem& spans,
                        const DeviceLimits& limits) {
  const auto& [depth, height, width] = spans.axis;
  const SpreadPlan cells(problem, spans, &SpanAxis::input, {1, 1, 1, 1, 1});
  const int leading = height.input > 1 || height.output > 1 ? 1 : 2;
  const int threads = threads_for(cells.input_slice, kSpreadThreads);
  const int blocks = ceil_div(cells.input_slice, threads);
  PeriodPlan plan{cells,
                  leading,
                  FastDivisor(cells.input_slice / spans.axis[leading].input),
                  cells.output_slice / spans.axis[leading].output,
                  FastDivisor(cells.input_slice),
                  {FastDivisor(height.output), FastDivisor(width.output), FastDivisor(spans.inner)},
                  threads,
                  FastDivisor(blocks),
                  {},
                  0};
  const int64_t pitch = most_sources(plan) + 1;
  plan.pitch = FastDivisor(pitch);
  const int64_t all = ceil_div(spans.outer, kLanes);
  const int64_t fitting =
      kSharedBytes / (pitch * greater<int>(bytes_of(problem.dtype), sizeof(float)));
  const int64_t filling = greater<int64_t>(
      all * blocks / (limits.multiprocessors * kLeastBlocksPerMultiprocessor), 2 * kFewestPeriods);
  const int64_t most = std::min({fitting, filling, int64_t{kMostPeriods}});
  plan.periods = most == 0 ? 0 : static_cast<int>(ceil_div(all, ceil_div(all, most)));
  return plan;
}

}  // namespace

std::optional<Launch> spread_in_periods(const PoolProblem& problem, const SpanProblem& spans,
                                        const DeviceLimits& limits) {
  const auto& [depth, height, width] = spans.axis;
  const int over = greater(height.most_windows_over(1), width.most_windows_over(1));
  if (!is_trivial(depth) || over > 2 || is_dilated(problem) ||
      spans.outer < kLanes * kFewestPeriods ||
      greater(problem.input_plane(), problem.output_plane()) * problem.inner > kLargestSlice)
    return std::nullopt;
  const PeriodPlan plan = plan_periods(problem, spans, limits);
  if (plan.periods < kFewestPeriods) return std::nullopt;
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    const auto kernel = over == 1 ? spread_periods<T, 1> : spread_periods<T, 2>;
    const Grid grid{int64_t{plan.blocks.divisor()} * ceil_div(spans.outer, kLanes * plan.periods),
                    plan.threads,
                    static_cast<int>(plan.periods * plan.pitch.divisor() * sizeof(Sum<T>))};
    return Launch{[=](const Call& call) {
      launch(kernel, grid, call.stream, plan, static_cast<const T*>(call.data[0]),
             static_cast<T*>(call.data[1]));
    }};
  });
}

}  // namespace pyops::cuda
