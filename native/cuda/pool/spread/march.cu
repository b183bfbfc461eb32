#include "cuda/pool/spread/march.h"

#include "cuda/pool/moving_box.cuh"
#include "cuda/pool/spread/spread.cuh"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// The first window over a cell or, if there is none, the one before.
__device__ __forceinline__ int first_window(const SpanAxis& axis, int cell) {
  const Range<int> over = axis.windows_over(cell);
  return lesser(over.begin, over.end - 1);
}

// Where a tile's boxes start.
struct Corner {
  __device__ __forceinline__ Corner(const MarchPlan& plan, const Extent& tile) {
#pragma unroll
    for (int a = 0; a < kBoxAxes; ++a) {
      cell[a] = window[a] = tile[a] * plan.cells.step[a];
      if (a == kOuterAxis || a == kInnerAxis) continue;
      window[a] = plan.windows.step[a] > 0 ? first_window(plan.axis[a - 1], cell[a]) : 0;
    }
  }

  Extent cell;
  Extent window;
};

// Gives each cell along an axis exactly kTaps taps. Where there are fewer windows, the last one is
// read again and its share is split, so that no tap needs a test. With none, the shares are 0.
template <class T, int kTaps>
__device__ __forceinline__ void table_taps(const MarchPlan& plan, const Corner& corner, int a) {
  using Tap = MarchTap<Sum<T>>;
  const SpanAxis& axis = plan.axis[a - 1];
#pragma unroll 1
  for (int place = threadIdx.x; place < plan.cells.size[a]; place += blockDim.x) {
    const int cell = lesser(corner.cell[a] + place, axis.input - 1);
    Tap* const taps = shared_at<Tap>(plan.tables[a - 1]) + place * kTaps;
    Tap tap{};
    int count = 0;
    for_each_window_on<false>(axis, cell, axis.windows_over(cell), [&](int window) {
      tap = {share_of<Sum<T>>(axis, window),
             (window - corner.window[a]) * plan.windows.pitch[a] * int{sizeof(T)}};
      taps[count++] = tap;
    });
#pragma unroll 1
    for (; count < kTaps; ++count) {
      tap.share /= 2;
      taps[greater(count - 1, 0)] = taps[count] = tap;
    }
  }
}

// Gives the offset at which the tile's rows end.
template <class T>
__device__ __forceinline__ int table_steps(const MarchPlan& plan, const Corner& corner) {
  const SpanAxis& axis = plan.axis[1];
  const int rows = lesser(plan.cells.size[2], axis.input - corner.cell[2]);
  const int pitch = plan.cells.pitch[2] * int{sizeof(T)};
  const auto offset_of = [&](int cell) {
    return lesser(greater(cell - corner.cell[2], 0), rows) * pitch;
  };
  // From the last thread, since the first ones have the other tables.
#pragma unroll 1
  for (int step = blockDim.x - 1 - threadIdx.x; step < plan.most_steps; step += blockDim.x) {
    const int window = first_window(axis, corner.cell[2]) + step;
    const int oldest = plan.rows_overlap ? window - 1 : window;
    const int end = offset_of(axis.start(window + 1));
    shared_at<MarchStep<Sum<T>>>(plan.tables[1])[step] = {
        window < axis.output ? share_of<Sum<T>>(axis, window) : 0,
        (window - corner.window[2]) * plan.windows.pitch[2] * int{sizeof(T)},
        oldest < 0 ? 0 : lesser(offset_of(axis.cells(oldest).end), end), end};
  }
  return rows * pitch;
}

// A thread's columns. Offsets count bytes of shared memory.
template <class T, MarchForm kForm>
class Columns {
 public:
  using Real = Sum<T>;
  static constexpr int kColumns = kMarchColumns;

  // Those past the tile's last are that one again.
  __device__ __forceinline__ Columns(const MarchPlan& plan, int first, int dy, int dx) {
    const auto* deep = shared_at<MarchTap<Real>>(plan.tables[0]);
#pragma unroll
    for (int n = 0; n < kColumns; ++n) {
      uint32_t outer = lesser<int>(first + n * blockDim.x, plan.columns - 1);
      const int channel = plan.column_digits[0].take_digit(outer);
      const int w = plan.column_digits[1].take_digit(outer);
      const int d = plan.column_digits[2].take_digit(outer);
      const int slice = static_cast<int>(outer) * plan.repeats;
      targets_[n] = settled(dx + dot(Extent{slice, d, 0, w, 0}, plan.cells.pitch) * kBytes +
                            channel * kBytes);
      const int source = dy + (slice * plan.windows.pitch[kOuterAxis] + channel) * kBytes;
#pragma unroll
      for (int tap = 0; tap < kForm.taps(); ++tap) {
        const auto across = deep[d * kForm.deep + tap / kForm.wide];
        const auto along =
            shared_at<MarchTap<Real>>(plan.tables[2])[w * kForm.wide + tap % kForm.wide];
        taps_[n][tap] = {across.share * along.share,
                         settled(source + across.offset + along.offset)};
      }
    }
  }

  // Through one outer slice, which starts at these offsets from the first.
  __device__ __forceinline__ void march(const MarchPlan& plan, int source, int target,
                                        int end) const {
    // What `sums` is without its oldest row of windows.
    Real latest[kColumns] = {};
    const auto* next = shared_at<MarchStep<Real>>(plan.tables[1]);
    const int pitch = plan.cells.pitch[2] * kBytes;
    int row = 0;
    const auto write_until = [&](int stop, const Real* values) {
      if (row >= stop) return;
      T rounded[kColumns];
#pragma unroll
      for (int n = 0; n < kColumns; ++n) rounded[n] = static_cast<T>(values[n]);
#pragma unroll 1
      do {
#pragma unroll
        for (int n = 0; n < kColumns; ++n) *shared_at<T>(targets_[n] + (target + row)) = rounded[n];
        row += pitch;
      } while (row < stop);
    };
#pragma unroll 1
    do {
      const MarchStep<Real> step = *next++;
      Real across[kColumns] = {};
      if (step.share != 0) {
#pragma unroll
        for (int n = 0; n < kColumns; ++n) across[n] = sum_across(n, source + step.source);
      }
      Real sums[kColumns];
#pragma unroll
      for (int n = 0; n < kColumns; ++n) {
        sums[n] = std::fma(across[n], step.share, latest[n]);
        if (plan.rows_overlap) latest[n] = across[n] * step.share;
      }
      write_until(step.full_end, sums);
      write_until(step.end, latest);
    } while (row < end);
  }

 private:
  static constexpr int kBytes = sizeof(T);

  [[nodiscard]] __device__ __forceinline__ Real sum_across(int n, int source) const {
    Real sum = 0;
#pragma unroll
    for (const MarchTap<Real>& tap : taps_[n])
      sum = std::fma(static_cast<Real>(*shared_at<T>(tap.offset + source)), tap.share, sum);
    return taps_[n][0].share != 0 ? sum : 0;
  }

  MarchTap<Real> taps_[kColumns][kForm.taps()];
  int targets_[kColumns];
};

template <class T, int kFormNumber>
__global__ void __launch_bounds__(
    kMostMarchThreads, sizeof(T) > 4 ? 3 : kMarchThreadsPerMultiprocessor / kMostMarchThreads)
    march_down_tile(const __grid_constant__ MarchPlan plan, const T* dy, T* dx) {
  constexpr MarchForm kForm = kMarchForms[kFormNumber];
  constexpr int kBytes = sizeof(T);
  const Extent tile = tile_place(plan.tiles);
  const Corner corner(plan, tile);
  const int64_t first = position_of(plan.windows, corner.window);
  start_load(plan.windows, first, dy);
  const int windows = plan.windows.room + skew_of(dy, first) * kBytes;
  const int cells = skew_of(dx, position_of(plan.cells, corner.cell)) * kBytes;
  table_taps<T, kForm.deep>(plan, corner, 1);
  table_taps<T, kForm.wide>(plan, corner, 3);
  const int end = table_steps<T>(plan, corner);
  wait_for_boxes();

#pragma unroll 1
  for (int column = threadIdx.x; column < plan.columns; column += blockDim.x * kMarchColumns) {
    const Columns<T, kForm> columns(plan, column, windows, cells);
#pragma unroll 1
    for (int slice = 0; slice < plan.repeats; ++slice) {
      columns.march(plan, slice * plan.windows.pitch[kOuterAxis] * kBytes,
                    slice * plan.cells.pitch[kOuterAxis] * kBytes, end);
    }
  }
  __syncthreads();
  store_box(plan.cells, ClippedBox(plan.cells, tile), shared_at<T>(cells), dx);
}

}  // namespace

std::optional<Launch> spread_by_marching(const PoolProblem& problem, const SpanProblem& spans,
                                         pyops_device device) {
  if (is_dilated(problem)) return std::nullopt;
  const std::optional<MarchPlan> planned =
      plan_march(spans, bytes_of(problem.dtype), limits_of(device));
  if (!planned) return std::nullopt;
  const MarchPlan& plan = *planned;
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    const auto kernel = [&]<size_t... kForms>(std::index_sequence<kForms...>) {
      return std::array{march_down_tile<T, kForms>...}[plan.form];
    }(std::make_index_sequence<kMarchForms.size()>{});
    allow_shared_bytes(kernel, plan.shared_bytes, device);
    return Launch{[=](const Call& call) {
      launch(kernel, {plan.blocks, plan.threads, plan.shared_bytes}, call.stream, plan,
             static_cast<const T*>(call.data[0]), static_cast<T*>(call.data[1]));
    }};
  });
}

}  // namespace pyops::cuda
