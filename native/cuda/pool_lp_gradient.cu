// The Lp gradient in two passes, as in pool_gradient_plain.h but in 32-bit arithmetic.
#include "cuda/pool_long.h"
#include "cuda/pool_reducers.cuh"
#include "cuda/pool_spread.cuh"

namespace pyops::cuda {
namespace {

// Beyond these, a float32 power or sum loses too much.
constexpr Range<double> kExponents{0.5, 64};
constexpr int64_t kMostTaps = 1024;

// A window gives its element x the gradient sign(x) * weight * (abs(x) / scale)^(p - 1). For
// squares, `scale` holds the reciprocal.
template <class Real>
struct alignas(2 * sizeof(Real)) Slope {
  Real scale;
  Real weight;
};

// Once in each kernel: it is long.
template <class Real>
__device__ __noinline__ Real raised(Real base, Real exponent) {
  return std::pow(base, exponent);
}

// The plan's seats are those of y.
template <class T, bool kSquares, class Real = Sum<T>>
__global__ void __launch_bounds__(kSpreadThreads)
    find_slopes(const __grid_constant__ SpreadPlan plan, Real p, const T* x, const T* dy,
                Slope<Real>* slopes) {
  const auto& [depth, height, width] = plan.problem.axis;
  const uint32_t thread = blockIdx.x * kSpreadThreads + threadIdx.x;
  uint32_t group = thread;
  const int channel = plan.seats[3].take_digit(group);
  Range<int> cells[kSpatialAxes];
#pragma unroll
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const SpanAxis& axis = plan.problem.axis[a];
    const int start = axis.fixed_start(plan.seats[a].take_digit(group));
    cells[a] = {greater(start, 0), lesser(start + axis.kernel, axis.input)};
  }
  const int slices = plan.problem.outer - static_cast<int>(group) * kSlicesPerThread;
  if (slices <= 0) return;
  x += int64_t{group} * kSlicesPerThread * plan.input_slice + channel;
  const int64_t first = thread + int64_t{group} * (kSlicesPerThread - 1) * plan.output_slice;
  const auto for_each_size = [&](const auto& visit) {
    for_each_in_box(cells, [&](int d, int h, int w) {
      const int offset = ((d * height.input + h) * width.input + w) * plan.problem.inner;
      T values[kSlicesPerThread];
#pragma unroll
      for (int s = 0; s < kSlicesPerThread; ++s)
        values[s] = x[lesser(s, slices - 1) * plan.input_slice + offset];
#pragma unroll
      for (int s = 0; s < kSlicesPerThread; ++s) visit(s, std::fabs(static_cast<Real>(values[s])));
    });
  };
  Real gradients[kSlicesPerThread];
#pragma unroll
  for (int s = 0; s < kSlicesPerThread; ++s)
    gradients[s] = dy[first + lesser(s, slices - 1) * plan.output_slice];
  Real scales[kSlicesPerThread] = {};
  Real sums[kSlicesPerThread] = {};
  if (p > 1) for_each_size([&](int s, Real size) { scales[s] = greater(scales[s], size); });
#pragma unroll
  for (Real& scale : scales) {
    constexpr Real kLeast = std::numeric_limits<Real>::min();
    if (scale == 0 || scale * 0 != 0) scale = 1;
    if (kSquares) scale = 1 / lesser(greater(scale, kLeast), 1 / kLeast);
  }
  for_each_size([&](int s, Real size) {
    const Real ratio = kSquares ? size * scales[s] : size / scales[s];
    sums[s] += kSquares ? ratio * ratio : raised(ratio, p);
  });
#pragma unroll
  for (int s = 0; s < kSlicesPerThread; ++s) {
    const Real weight =
        gradients[s] * (kSquares ? 1 / std::sqrt(sums[s]) : raised(sums[s], (1 - p) / p));
    if (s < slices) slopes[first + s * plan.output_slice] = {scales[s], weight};
  }
}

template <class T, bool kSquares, class Real = Sum<T>>
__global__ void __launch_bounds__(kSpreadThreads)
    spread_slopes(const __grid_constant__ SpreadPlan plan, Real p, const T* x,
                  const Slope<Real>* slopes, T* dx) {
  const auto& [depth, height, width] = plan.problem.axis;
  const uint32_t thread = blockIdx.x * kSpreadThreads + threadIdx.x;
  uint32_t group = thread;
  Range<int> windows[kSpatialAxes];
  const int channel = take_cell(plan, group, windows);
  const int slices = plan.problem.outer - static_cast<int>(group) * kSlicesPerThread;
  if (slices <= 0) return;
  slopes += int64_t{group} * kSlicesPerThread * plan.output_slice + channel;
  const int64_t first = thread + int64_t{group} * (kSlicesPerThread - 1) * plan.input_slice;
  T values[kSlicesPerThread];
#pragma unroll
  for (int s = 0; s < kSlicesPerThread; ++s)
    values[s] = x[first + lesser(s, slices - 1) * plan.input_slice];
  Real sums[kSlicesPerThread] = {};
  for_each_in_box(windows, [&](int d, int h, int w) {
    const int offset = ((d * height.output + h) * width.output + w) * plan.problem.inner;
#pragma unroll
    for (int s = 0; s < kSlicesPerThread; ++s) {
      const Slope<Real> slope = slopes[lesser(s, slices - 1) * plan.output_slice + offset];
      const Real value = values[s];
      sums[s] += slope.weight *
                 (kSquares ? value * slope.scale
                           : std::copysign(raised(std::fabs(value) / slope.scale, p - 1), value));
    }
  });
#pragma unroll
  for (int s = 0; s < kSlicesPerThread; ++s) {
    if (s < slices)
      dx[first + s * plan.input_slice] =
          static_cast<T>(static_cast<Real>(values[s]) == 0 ? 0 : sums[s]);
  }
}

template <class T, bool kSquares>
Launch in_two_passes(const PoolProblem& problem, const SpanProblem& spans) {
  using Real = Sum<T>;
  const SpreadPlan cells(problem, spans, &SpanAxis::input);
  const SpreadPlan windows(problem, spans, &SpanAxis::output);
  const auto run = [cells, windows, p = static_cast<Real>(problem.p)](const Call& call) {
    const auto* x = static_cast<const T*>(call.data[0]);
    auto* slopes = static_cast<Slope<Real>*>(call.workspace);
    launch(find_slopes<T, kSquares>, windows.grid(), call.stream, windows, p, x,
           static_cast<const T*>(call.data[1]), slopes);
    launch(spread_slopes<T, kSquares>, cells.grid(), call.stream, cells, p, x, slopes,
           static_cast<T*>(call.data[2]));
  };
  return {run, problem.output_count() * int{sizeof(Slope<Real>)}};
}

}  // namespace

Prepared prepare_lp_gradient(const PoolProblem& problem, pyops_device /*device*/) {
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (!SpreadPlan::fits(problem)) return Refusal{SpreadPlan::kRefusal};
  if (!kExponents.holds(problem.p) || problem.tap_count() > kMostTaps)
    return Refusal{"p or the window is too large for float32"};
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return problem.p == 2 ? in_two_passes<T, true>(problem, *spans)
                          : in_two_passes<T, false>(problem, *spans);
  });
}

}  // namespace pyops::cuda
