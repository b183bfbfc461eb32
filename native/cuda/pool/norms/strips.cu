#include "cuda/pool/norms/strips.h"

#include "cuda/pool/norms/plain_powers.cuh"
#include "cuda/pool/norms/scaled.cuh"
#include "cuda/pool/norms/tiled.h"

namespace pyops::cuda {
namespace {

constexpr int kRowsPerChunk = kPerChunk<float>;

using Across = std::array<int, kAxesAcross>;

// The threads whose numbers a thread adds up, in one register.
class Terms {
 public:
  __device__ __forceinline__ Terms(bool wanted, int first, const Across& counts) {
    const bool has_any = counts[0] > 0 && counts[1] > 0;
    bits_ = settled(!wanted ? -1 : has_any ? (first << kBits | counts[0]) << kBits | counts[1] : 0);
  }

  [[nodiscard]] __device__ __forceinline__ bool are_wanted() const { return bits_ >= 0; }

  // They sit over that side.
  template <int kAcross, class Visit>
  __device__ __forceinline__ void for_each(const StripPlan& plan, const StripSide& side,
                                           const Visit& visit) const {
    constexpr int kMask = (1 << kBits) - 1;
    const int step = plan.channels.divisor();
    int first = bits_ >> 2 * kBits;
#pragma unroll 1
    for (int rows = bits_ >> kBits & kMask; rows > 0;
         --rows, first += step * side.stretch[1].size) {
      int thread = first;
      int left = bits_ & kMask;
#pragma unroll 1
      do {
        visit(thread);
        thread += step;
      } while (--left > 0);
      if (kAcross == 1) break;
    }
  }

 private:
  static constexpr int kBits = 8;

  int bits_;
};

// A thread's strip of x or of dy, whose axes have this `size`.
template <int kAcross>
struct Strip {
  __device__ __forceinline__ Strip(const StripPlan& plan, const StripSide& side,
                                   int SmallAxis::* size) {
    uint32_t block = blockIdx.x;
    uint32_t seat = threadIdx.x;
    own_channel = plan.channels.take_digit(seat);
    channel = plan.channel_tiles.take_digit(block) * plan.channels.divisor() + own_channel;
    exists = channel < plan.problem.inner;
#pragma unroll
    for (int a = kAxesAcross - 1; a >= kAxesAcross - kAcross; --a) {
      tile[a] = plan.tiles[a].take_digit(block);
      own_column[a] = side.columns[a].take_digit(seat);
      column[a] = first_column(side, a) + own_column[a];
      exists &=
          static_cast<uint32_t>(column[a]) < static_cast<uint32_t>(plan.problem.axis[a + 1].*size);
    }
    own_band = static_cast<int>(seat);
    uint32_t bands = block * plan.bands_per_block + own_band;
    first_window = plan.bands.take_digit(bands) * plan.band_step;
    outer = static_cast<int>(bands);
    exists &= (own_band < plan.bands_per_block) & (outer < plan.problem.outer);
    const uint32_t pixel =
        column[0] * static_cast<uint32_t>(plan.problem.axis[2].*size) + column[1];
    in_row = pixel * plan.problem.inner + channel;
  }

  [[nodiscard]] __device__ __forceinline__ int first_column(const StripSide& side, int a) const {
    return side.stretch[a].first + tile[a] * side.stretch[a].step;
  }

  // The threads that have this band and channel in these columns of the other side.
  template <class Columns>
  [[nodiscard]] __device__ __forceinline__ Terms terms(const StripPlan& plan, const StripSide& side,
                                                       bool wanted,
                                                       const Columns& columns_along) const {
    int first = own_band;
    Across counts{1, 1};
#pragma unroll
    for (int a = kAxesAcross - kAcross; a < kAxesAcross; ++a) {
      const Range<int> columns = columns_along(a);
      first = first * side.stretch[a].size + columns.begin - first_column(side, a);
      counts[a] = columns.end - columns.begin;
    }
    return {wanted, first * static_cast<int>(plan.channels.divisor()) + own_channel, counts};
  }

  // A bit for each of these rows, which are below 32.
  [[nodiscard]] __device__ __forceinline__ uint32_t mask(int begin, int end) const {
    return exists && begin < end ? (1U << end) - (1U << begin) : 0;
  }

  Across tile{};
  int own_channel;  // these three count within the block
  Across own_column{};
  int own_band;
  int channel;
  Across column{};
  uint32_t in_row;
  int first_window;
  int outer;
  bool exists;
};

// Zeros where the mask has none.
template <int kRows, class T>
__device__ __forceinline__ std::array<T, kRows> load_rows(const T* first, int pitch,
                                                          uint32_t mask) {
  first = settled_global(first);
  mask = settled(mask);
  std::array<T, kRows> rows;
#pragma unroll
  for (int row = 0; row < kRows; ++row, first = settled_global(first + pitch))
    rows[row] = (mask >> row & 1) != 0 ? *first : T{};
  return rows;
}

// One number for each row of windows and each thread, in shared memory.
template <int kRows, int kAcross>
class Exchange {
 public:
  using Rows = std::array<float, kRows>;
  static constexpr int kChunks = kRows / kRowsPerChunk;

  __device__ __forceinline__ explicit Exchange(int number) : first_(number * kChunks) {}

  __device__ __forceinline__ void put(const Rows& rows) const {
#pragma unroll
    for (int n = 0; n < kChunks; ++n)
      store_pack(chunk(n, threadIdx.x),
                 load_pack<float, kRowsPerChunk, false>(&rows[n * kRowsPerChunk]));
  }

  [[nodiscard]] __device__ __forceinline__ Rows sum(Terms terms, const StripPlan& plan,
                                                    const StripSide& side) const {
    Rows sums{};
    terms.for_each<kAcross>(plan, side, [&](int thread) {
#pragma unroll
      for (int n = 0; n < kChunks; ++n) {
        const auto numbers = load_pack<float, kRowsPerChunk>(chunk(n, thread));
#pragma unroll
        for (int e = 0; e < kRowsPerChunk; ++e) sums[n * kRowsPerChunk + e] += numbers.at[e];
      }
    });
    return sums;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ float* chunk(int n, int thread) const {
    return shared_at<float>(((first_ + n) * blockDim.x + thread) * kChunkBytes);
  }

  int first_;
};

template <class T>
__device__ __noinline__ void redo_strip(const StripPlan& plan, uint32_t rows, const T* x,
                                        const T* dy, T* dx) {
  const Strip<kAxesAcross> strip(plan, plan.cells, &SmallAxis::input);
  const ScaledGradient<T> scaled(plan.problem, 2, x, dy);
#pragma unroll 1
  for (int row = plan.problem.axis[0].start(strip.first_window); rows != 0; ++row, rows >>= 1) {
    if ((rows & 1) == 0) continue;
    scaled.write(dx, {strip.outer, row, strip.column[0], strip.column[1], strip.channel},
                 [&](const Extent& window) { return scaled.slope_of(window); });
  }
}

template <class T, int kFormNumber>
__global__ void __launch_bounds__(kMostStripThreads,
                                  kStripThreadsPerMultiprocessor / kMostStripThreads)
    l2_gradient_of_strips(const __grid_constant__ StripPlan plan, const T* x, const T* dy, T* dx) {
  constexpr StripForm kForm = kStripForms[kFormNumber];
  constexpr int kWindows = kForm.windows;
  constexpr int kStride = kForm.stride;
  const SmallAxis& down = plan.problem.axis[0];
  const auto has_tap = [&](int tap) { return tap < kForm.least_kernel || tap < down.kernel; };

  const Strip<kForm.across> cell(plan, plan.cells, &SmallAxis::input);
  const int first_row = down.start(cell.first_window);
  const int64_t position =
      int64_t{cell.outer * down.input + first_row} * plan.cells.row_pitch + cell.in_row;
  const uint32_t rows =
      cell.mask(greater(-first_row, 0), lesser(down.input - first_row, kForm.rows()));
  const auto cells = load_rows<kForm.rows()>(x + position, plan.cells.row_pitch, rows);

  const Strip<kForm.across> window(plan, plan.windows, &SmallAxis::output);
  const int64_t windows_before = window.outer * down.output + window.first_window;
  const auto weights = load_rows<kWindows>(
      dy + (windows_before * plan.windows.row_pitch + window.in_row), plan.windows.row_pitch,
      window.mask(0, lesser(down.output - window.first_window, kWindows)));

  const Terms taps = window.terms(plan, plan.cells, window.exists, [&](int a) {
    const SmallAxis& axis = plan.problem.axis[a + 1];
    const int start = axis.start(window.column[a]);
    return Range<int>{greater(start, 0), lesser(start + axis.kernel, axis.input)};
  });
  bool is_owned = cell.exists;
#pragma unroll
  for (int a = kAxesAcross - kForm.across; a < kAxesAcross; ++a)
    is_owned &=
        (cell.own_column[a] >= plan.owned[a].begin) & (cell.own_column[a] < plan.owned[a].end);
  const Terms windows = cell.terms(plan, plan.windows, is_owned, [&](int a) {
    const int column = greater(cell.column[a], 0);  // one in the padding isn't owned
    return plan.problem.axis[a + 1].windows_over({column, column + 1}, plan.strides[a]);
  });
  // The band before writes the rows that its own windows reach into.
  const int shared_rows = cell.first_window > 0 ? (kWindows - plan.band_step) * kStride : 0;
  const uint32_t owned = settled(rows & ((1U << kWindows * kStride) - (1U << shared_rows)));

  const Exchange<kWindows, kForm.across> squares(0);
  std::array<float, kWindows> sums{};
#pragma unroll
  for (int tap = 0; tap < kForm.most_kernel; ++tap) {
    if (!has_tap(tap)) continue;
#pragma unroll
    for (int n = 0; n < kWindows; ++n)
      sums[n] = Squares<T>::plus(sums[n], cells[n * kStride + tap]);
  }
  squares.put(sums);
  __syncthreads();

  const Exchange<kWindows, kForm.across> slopes(1);
  if (taps.are_wanted()) {
    sums = squares.sum(taps, plan, plan.cells);
#pragma unroll
    for (int n = 0; n < kWindows; ++n) sums[n] = Squares<T>::slope(sums[n], weights[n]);
    slopes.put(sums);
  }
  __syncthreads();

  if (!windows.are_wanted()) return;
  sums = slopes.sum(windows, plan, plan.windows);
  T* result = settled_global(dx + position);
  float probe = 0;
#pragma unroll
  for (int row = 0; row < kWindows * kStride; ++row) {
    float sum = has_tap(row % kStride) ? sums[row / kStride] : 0;
#pragma unroll
    for (int tap = row % kStride + kStride; tap < kForm.most_kernel; tap += kStride) {
      if (tap <= row && has_tap(tap)) sum += sums[(row - tap) / kStride];
    }
    const float value = cells[row];
    const float gradient = value == 0 ? 0 : Squares<T>::gradient(sum, value);
    probe = std::fma(gradient, 0.0F, probe);
    if ((owned >> row & 1) != 0) *result = static_cast<T>(gradient);
    result = settled_global(result + plan.cells.row_pitch);
  }
  if (probe != 0) redo_strip(plan, owned, x, dy, dx);
}

}  // namespace

std::optional<Launch> l2_gradient_in_strips(const PoolProblem& problem, pyops_device device) {
  if (problem.p != 2) return std::nullopt;
  return visit_float(problem.dtype, [&]<class Stored>(Stored) -> std::optional<Launch> {
    using T = Native<Stored>;
    if constexpr (sizeof(T) <= sizeof(float)) {
      if (const std::optional<StripPlan> planned = plan_strips(problem, limits_of(device))) {
        const StripPlan& plan = *planned;
        const auto kernel = [&]<size_t... kForms>(std::index_sequence<kForms...>) {
          return std::array{l2_gradient_of_strips<T, kForms>...}[plan.form];
        }(std::make_index_sequence<kStripForms.size()>{});
        const Grid grid{plan.blocks, plan.threads,
                        2 * plan.threads * kStripForms[plan.form].windows * int{sizeof(float)}};
        allow_shared_bytes(kernel, grid.shared_bytes, device);
        return Launch{[=](const Call& call) {
          launch(kernel, grid, call.stream, plan, static_cast<const T*>(call.data[0]),
                 static_cast<const T*>(call.data[1]), static_cast<T*>(call.data[2]));
        }};
      }
    }
    return std::nullopt;
  });
}

}  // namespace pyops::cuda
