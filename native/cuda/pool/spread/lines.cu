// The average's gradient along one axis, for a few long lines whose windows need not repeat.
//
// No set-up can be shared between cells. So a block first puts its windows' shares of dy in shared
// memory, which leaves a cell only its one or two windows to find.
#include "cuda/pool/reducers.cuh"
#include "cuda/pool/spread/spread.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

constexpr int kPerThread = 16;
constexpr int kPerBlock = kSpreadThreads * kPerThread;
constexpr int kLoadsInFlight = 8;
constexpr int kMostChannels = 256;

struct LinePlan {
  SpanAxis axis;
  FastDivisor inner;
  FastDivisor blocks;  // of a line
};

template <class T, bool kHasChannels>
__global__ void __launch_bounds__(kSpreadThreads)
    spread_along_lines(const __grid_constant__ LinePlan plan, const T* dy, T* dx) {
  constexpr int kLanes = kPerChunk<T>;
  const SpanAxis& axis = plan.axis;
  const int inner = kHasChannels ? plan.inner.divisor() : 1;
  const auto place_of = [&](int element) { return kHasChannels ? element / plan.inner : element; };
  uint32_t line = blockIdx.x;
  const int block = plan.blocks.take_digit(line);
  const int length = axis.input * inner;
  dx += int64_t{line} * length;
  // Blocks start at chunk boundaries.
  const int origin = block * kPerBlock - misalignment(dx, kLanes);
  if (origin >= length) return;
  const int first = axis.windows_over(place_of(greater(origin, 0))).begin * inner;
  const int end = axis.windows_over(place_of(lesser(origin + kPerBlock, length) - 1)).end * inner;
  dy += int64_t{line} * axis.output * inner;
  Sum<T>* const shares = shared_at<Sum<T>>(0);
#pragma unroll 1
  for (int batch = first + threadIdx.x; batch < end; batch += kLoadsInFlight * kSpreadThreads) {
    T values[kLoadsInFlight];
#pragma unroll
    for (int n = 0; n < kLoadsInFlight; ++n)
      values[n] = dy[lesser(batch + n * kSpreadThreads, end - 1)];
#pragma unroll
    for (int n = 0; n < kLoadsInFlight; ++n) {
      const int source = batch + n * kSpreadThreads;
      if (source >= end) break;
      shares[source - first] =
          static_cast<Sum<T>>(values[n]) * share_of<Sum<T>>(axis, place_of(source));
    }
  }
  __syncthreads();

  const auto value_at = [&](int element) {
    const int cell = place_of(element);
    const Range<int> over = axis.windows_over(cell);
    const int source = element + (over.begin - cell) * inner - first;
    Sum<T> sum = over.begin < over.end ? shares[source] : 0;
    if (over.begin + 1 < over.end) sum += shares[source + inner];
    return static_cast<T>(sum);
  };
#pragma unroll 1
  for (int offset = threadIdx.x * kLanes; offset < kPerBlock; offset += kSpreadThreads * kLanes) {
    const int start = origin + offset;
    if (start >= 0 && start + kLanes <= length) {
      Pack<T, kLanes> results;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) results.at[lane] = value_at(start + lane);
      store_pack(dx + start, results);
      continue;
    }
#pragma unroll 1
    for (int element = greater(start, 0); element < lesser(start + kLanes, length); ++element)
      dx[element] = value_at(element);
  }
}

bool is_trivial(const SpanAxis& axis) {
  return axis.input == 1 && axis.output == 1 && axis.kernel == 1;
}

}  // namespace

std::optional<Launch> spread_in_lines(const PoolProblem& problem, const SpanProblem& spans) {
  const SpanAxis& axis = spans.axis[2];
  const int64_t length = int64_t{axis.input} * spans.inner;
  if (!is_trivial(spans.axis[0]) || !is_trivial(spans.axis[1]) || is_dilated(problem) ||
      axis.most_windows_over(1) > 2 || axis.output > axis.input || spans.inner > kMostChannels ||
      length < kPerBlock / 2 || length > INT32_MAX - 2 * kPerBlock)
    return std::nullopt;
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    const int blocks = ceil_div(static_cast<int>(length) + kPerChunk<T> - 1, kPerBlock);
    const int windows = axis.most_windows_anywhere_over(ceil_div(kPerBlock, spans.inner) + 1);
    const Grid grid{int64_t{blocks} * spans.outer, kSpreadThreads,
                    windows * spans.inner * int{sizeof(Sum<T>)}};
    const LinePlan plan{axis, FastDivisor(spans.inner), FastDivisor(blocks)};
    const auto kernel =
        spans.inner > 1 ? spread_along_lines<T, true> : spread_along_lines<T, false>;
    return Launch{[=](const Call& call) {
      launch(kernel, grid, call.stream, plan, static_cast<const T*>(call.data[0]),
             static_cast<T*>(call.data[1]));
    }};
  });
}

}  // namespace pyops::cuda
