// The average's gradient for vectors of channels, where only neighbouring windows overlap.
//
// A thread owns the cells from one window's start to the next one's, in both of the last two axes.
// Only that window and those just before it reach them, so four sums serve all these cells.
#include "cuda/pool/reducers.cuh"
#include "cuda/pool/spread/spread.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 128;
// Larger regions are cut into parts.
constexpr int kMostCells = 25;

struct Cut {
  Cut(const SpanAxis& axis, int most) {
    const int usual = ceil_div(axis.input, axis.output);
    parts = FastDivisor(ceil_div(usual, most));
    length = ceil_div<int>(usual, parts.divisor());
  }

  FastDivisor parts;
  int length;
};

struct RegionPlan {
  SpreadPlan cells;  // with a seat for each part of each window, along the last two axes
  Cut rows;
  Cut row;
};

// A thread's cells along one axis. Those before `shared_end` are in the previous window too, and
// those from `covered_end` on are in none.
struct Region {
  __device__ __forceinline__ Region(const SpanAxis& axis, const Cut& cut, uint32_t seat) {
    const uint32_t part = cut.parts.take_digit(seat);
    window = static_cast<int>(seat);
    const Range<int> own = axis.own_cells(window);
    begin = own.begin + part * cut.length;
    end = part + 1 < cut.parts.divisor() ? lesser(begin + cut.length, own.end) : own.end;
    covered_end = lesser(axis.cells(window).end, end);
    shared_end = window > 0 ? lesser(axis.cells(window - 1).end, end) : 0;
  }

  [[nodiscard]] __device__ __forceinline__ bool is_shared() const { return begin < shared_end; }

  int window;
  int begin;
  int shared_end;
  int covered_end;
  int end;
};

template <class T, bool kAligned>
__global__ void __launch_bounds__(kThreads, 8)
    spread_to_regions(const __grid_constant__ RegionPlan plan, const T* dy, T* dx) {
  constexpr int kLanes = kPerChunk<T>;
  using Real = Sum<T>;
  using Vector = Pack<T, kLanes>;
  const SpanProblem& problem = plan.cells.problem;
  const auto& [depth, height, width] = problem.axis;
  uint32_t outer = blockIdx.x * kThreads + threadIdx.x;
  Place seat;
  const int channel = take_place(plan.cells, outer, seat) * kLanes;
  if (static_cast<int>(outer) >= problem.outer) return;
  const Region rows(height, plan.rows, seat[1]);
  const Region row(width, plan.row, seat[2]);
  const int dy_row = width.output * problem.inner;
  dy += int64_t{outer} * plan.cells.output_slice +
        (rows.window * dy_row + row.window * problem.inner + channel);

  const Range<int> slices = windows_over(depth, seat[0]);  // one at most
  const bool is_covered = slices.begin < slices.end;
  // Bit 0 of `n` stands for the window to the left, and bit 1 for the one above.
  Vector values[4];
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    const bool exists =
        is_covered && (n % 2 == 0 || row.is_shared()) && (n / 2 == 0 || rows.is_shared());
    const T* source =
        dy + ((slices.begin * height.output - n / 2) * dy_row - n % 2 * problem.inner);
    values[n] = kAligned ? load_pack_if<T, kLanes>(exists, source)
                : exists ? load_pack<T, kLanes, false>(source)
                         : Vector{};
  }
  const Real of_slice = depth.kernel > 1 && is_covered ? share_of<Real>(depth, slices.begin) : 1;
  Real shares[4];
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    shares[n] = of_slice * share_of<Real>(height, greater(rows.window - n / 2, 0)) *
                share_of<Real>(width, greater(row.window - n % 2, 0));
  }
  Vector results[4];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto plus = [&](Real sum, int n) {
      return std::fma(static_cast<Real>(values[n].at[lane]), shares[n], sum);
    };
    const Real alone = plus(0, 0);
    results[0].at[lane] = static_cast<T>(alone);
    results[1].at[lane] = static_cast<T>(plus(alone, 1));
    results[2].at[lane] = static_cast<T>(plus(alone, 2));
    results[3].at[lane] = static_cast<T>(plus(plus(plus(alone, 1), 2), 3));
  }

  dx +=
      int64_t{outer} * plan.cells.input_slice +
      (((seat[0] * height.input + rows.begin) * width.input + row.begin) * problem.inner + channel);
  int h = rows.begin;
  const auto store_rows = [&](int end, const Vector& shared, const Vector& own) {
#pragma unroll 1
    for (; h < end; ++h, dx += width.input * problem.inner) {
      T* cell = dx;
      int w = row.begin;
      const auto store_cells = [&](int end, const Vector& vector) {
#pragma unroll 1
        for (; w < end; ++w, cell += problem.inner) store_vector<kAligned>(cell, vector);
      };
      store_cells(row.shared_end, shared);
      store_cells(row.covered_end, own);
      store_cells(row.end, {});
    }
  };
  store_rows(rows.shared_end, results[3], results[2]);
  store_rows(rows.covered_end, results[1], results[0]);
  store_rows(rows.end, {}, {});
}

}  // namespace

std::optional<Launch> spread_in_regions(const PoolProblem& problem, const SpanProblem& spans) {
  const auto& [depth, height, width] = spans.axis;
  const int lanes = kChunkBytes / bytes_of(problem.dtype);
  if (!has_channel_vectors(problem) || is_dilated(problem) || depth.most_windows_over(1) > 1 ||
      height.most_windows_over(1) > 2 || width.most_windows_over(1) > 2)
    return std::nullopt;
  const Cut row(width, kMostCells);
  const Cut rows(height, kMostCells / row.length);
  const Extent seats{spans.outer, depth.input,
                     height.output * static_cast<int>(rows.parts.divisor()),
                     width.output * static_cast<int>(row.parts.divisor()), spans.inner / lanes};
  if (volume(seats) > INT32_MAX - kThreads) return std::nullopt;
  const RegionPlan plan{SpreadPlan(problem, spans, seats, kThreads), rows, row};
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return Launch{[plan](const Call& call) {
      const bool aligned = are_chunk_aligned({call.data[0], call.data[1]});
      launch(aligned ? spread_to_regions<T, true> : spread_to_regions<T, false>, plan.cells.grid,
             call.stream, plan, static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1]));
    }};
  });
}

}  // namespace pyops::cuda
