// The tiled max gradient.
#include "cuda/pool_reducers.cuh"
#include "cuda/pool_scatter_tiling.h"
#include "cuda/pool_tiled.h"
#include "cuda/scatter_plain.h"

namespace pyops::cuda {
namespace {

using Triple = std::array<int, kSpatialAxes>;

// A displacement among the windows over a tile, in each form that is needed. A thread's window in
// a step is its seat plus that step. Offsets among the sums are in bytes.
struct alignas(kChunkBytes) Shift {
  struct alignas(8) Window {
    uint32_t source;  // in dy and the index
    uint32_t slot;    // packed
  } window;
  struct alignas(8) Packed {  // the window's first tap
    int sum;
    uint32_t cell;
  } packed;
  struct alignas(kChunkBytes) ByAxis {  // the same
    Triple start;
    int sum;  // the share that the outer and inner axes make
  } by_axis;
};
static_assert(sizeof(Shift) == kStepBytes);

// In one load.
template <class T>
__device__ __forceinline__ T whole(const T& entry) {
  return load_pack<T, 1>(&entry).at[0];
}

template <int kSumBytes>
__device__ __forceinline__ Shift shift_by(const ScatterTiling& tiling, const Extent& windows) {
  Extent cells = windows;
  Triple start;
#pragma unroll
  for (int a = 0; a < kSpatialAxes; ++a) start[a] = cells[a + 1] *= tiling.axis[a].stride;
  const Extent& pitch = tiling.sums.pitch;
  return {{static_cast<uint32_t>(dot(windows, tiling.windows.pitch)), tiling.slot.pack(windows)},
          {dot(cells, pitch) * kSumBytes, tiling.cell.pack(start)},
          {start, (windows[kOuterAxis] * pitch[kOuterAxis] + windows[kInnerAxis]) * kSumBytes}};
}

// Neighbouring windows are taken in consecutive steps, so that they share cache lines.
__device__ __forceinline__ Extent windows_of_step(const ScatterTiling& tiling, uint32_t step) {
  Extent windows{};
#pragma unroll
  for (int a = kSpatialAxes; a > 0; --a) windows[a] = tiling.deal[a].phases.take_digit(step);
#pragma unroll
  for (int a = kInnerAxis; a >= 0; --a) {
    const Deal& deal = tiling.deal[a];
    windows[a] += deal.rounds.take_digit(step) * deal.seats.divisor() * deal.phases.divisor();
  }
  return windows;
}

__device__ __forceinline__ Extent windows_of_seat(const ScatterTiling& tiling, uint32_t seat) {
  Extent windows;
#pragma unroll
  for (int a = kInnerAxis; a >= 0; --a) {
    windows[a] = tiling.deal[a].seats.take_digit(seat) * tiling.deal[a].phases.divisor();
  }
  return windows;
}

struct Location {
  int sum;  // in bytes of shared memory
  bool in_tile;
  bool in_window;  // and in the plane
};

// The locators find where an index points. `lead` is the input coordinate of the first window's
// first tap. kAbsent is an index that is in no window.

template <class Index, int kSumBytes>
class PlaneLocator {
 public:
  using Value = Index;
  static constexpr Value kAbsent = -1;

  __device__ __forceinline__ PlaneLocator(const ScatterTiling& tiling, const Tile& tile,
                                          const Triple& lead, const Shift& seat)
      : tiling_(tiling), sum_(settled(seat.by_axis.sum)) {
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      origin_[a] = settled(tile.origin[a + 1]);
      extent_[a] = settled(tile.extent[a + 1]);
      start_[a] = settled(lead[a] + seat.by_axis.start[a] - tile.origin[a + 1]);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool is_in_plane(Value index) const {
    return static_cast<std::make_unsigned_t<Index>>(index) <= tiling_.plane_last;
  }

  [[nodiscard]] __device__ __forceinline__ Location locate(Value index, const Shift& step) const {
    const Shift::ByAxis shift = whole(step.by_axis);
    auto rest = static_cast<uint32_t>(index);
    uint32_t cell = 0;
    bool in_window = is_in_plane(index);
    bool in_tile = true;
#pragma unroll
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      const uint32_t place = (a > 0 ? tiling_.radix[a - 1].take_digit(rest) : rest) - origin_[a];
      in_window = in_window & (place - start_[a] - shift.start[a] < tiling_.window_extent[a]);
      in_tile = in_tile & (place < extent_[a]);
      cell += place * tiling_.sums.pitch[a + 1];
    }
    return {static_cast<int>(sum_ + shift.sum + cell * kSumBytes), in_tile && in_window, in_window};
  }

 private:
  const ScatterTiling& tiling_;
  int sum_;
  Triple origin_;
  std::array<uint32_t, kSpatialAxes> extent_;
  Triple start_;  // of the seat's window, in the tile
};

using Tap = Shift::Packed;
static_assert(sizeof(Tap) == kTapBytes);

// The table's last entry stands for any index past the window.
template <int kSumBytes>
__device__ __forceinline__ Tap tap_of(const ScatterTiling& tiling, uint32_t index) {
  if (static_cast<int>(index) == tiling.taps) return {0, kNever};
  Triple cell;
  int sum = 0;
#pragma unroll
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    cell[a] = (a > 0 ? tiling.radix[a - 1].take_digit(index) : index) * tiling.axis[a].dilation;
    sum += cell[a] * tiling.sums.pitch[a + 1];
  }
  return {sum * kSumBytes, tiling.cell.pack(cell)};
}

template <int kSumBytes>
class CompactLocator {
 public:
  using Value = uint32_t;
  static constexpr Value kAbsent = UINT32_MAX;

  __device__ __forceinline__ CompactLocator(const ScatterTiling& tiling, const Tile& tile,
                                            const Triple& lead, const Shift& seat)
      : tiling_(tiling), taps_(shared_at<Tap>(tiling.taps_offset)), sum_(seat.packed.sum) {
    Triple bounds[4];
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      bounds[0][a] = tile.origin[a + 1] - lead[a];
      bounds[1][a] = bounds[0][a] + tile.extent[a + 1];
      bounds[2][a] = -lead[a];
      bounds[3][a] = tiling.axis[a].input - lead[a];
      sum_ -= bounds[0][a] * tiling.sums.pitch[a + 1] * kSumBytes;
    }
    const auto bias = [&](int which) { return seat.packed.cell + tiling.cell.bias(bounds[which]); };
    tile_ = {settled(bias(0) + kNever), settled(bias(1))};
    plane_ = {settled(bias(2) + kNever), settled(bias(3))};
    sum_ = settled(sum_);
  }

  // A compact index can't stray: outside its window it is bad.
  [[nodiscard]] __device__ __forceinline__ bool is_in_plane(Value /*index*/) const { return false; }

  [[nodiscard]] __device__ __forceinline__ Location locate(Value index, const Shift& step) const {
    const Tap tap = whole(taps_[lesser<uint32_t>(index, tiling_.taps)]);
    const Shift::Packed shift = whole(step.packed);
    const auto within = [&](Range<uint32_t> biases) {
      const uint32_t cell = shift.cell + tap.cell;
      return ((~(cell + biases.begin) | (cell + biases.end)) & tiling_.cell.guards) == 0;
    };
    return {sum_ + shift.sum + tap.sum, within(tile_), within(plane_)};
  }

 private:
  const ScatterTiling& tiling_;
  const Tap* taps_;
  int sum_;
  Range<uint32_t> tile_;
  Range<uint32_t> plane_;
};

struct ScatterOperands {
  const void* dy;
  const void* index;
  void* dx;
  uint8_t* stray_flags;
  FaultSink fault;
};

template <class T, class Index>
__global__ void __launch_bounds__(kScatterThreads, 2)
    scatter_tiles(const __grid_constant__ ScatterTiling tiling, const ScatterOperands data) {
  constexpr bool kCompact = std::is_unsigned_v<Index>;
  constexpr int kSumBytes = sizeof(Sum<T>);
  using Locator = std::conditional_t<kCompact, CompactLocator<kSumBytes>, PlaneLocator<Index, kSumBytes>>;

  const Tile tile = tiling.grid.tile_of(blockIdx.x);
  Tile windows = tile;
  Triple lead;
#pragma unroll
  for (int a = 0; a < kSpatialAxes; ++a) {
    const SmallAxis& axis = tiling.axis[a];
    const Range<int> cells{tile.origin[a + 1], tile.origin[a + 1] + tile.extent[a + 1]};
    const Range<int> over = axis.windows_over(cells, tiling.stride[a]);
    windows.origin[a + 1] = over.begin;
    windows.extent[a + 1] = greater(over.end - over.begin, 0);
    lead[a] = axis.start(over.begin);
  }

  Shift* const steps = shared_at<Shift>(tiling.steps_offset);
#pragma unroll 1
  for (int i = threadIdx.x; i < tiling.padded_steps; i += blockDim.x) {
    Shift step = shift_by<kSumBytes>(tiling, windows_of_step(tiling, i));
    if (i >= tiling.steps) step.window.slot = kNever;
    steps[i] = step;
  }
  if constexpr (kCompact) {
#pragma unroll 1
    for (int i = blockDim.x - 1 - threadIdx.x; i <= tiling.taps; i += blockDim.x) {
      shared_at<Tap>(tiling.taps_offset)[i] = tap_of<kSumBytes>(tiling, i);
    }
  }
#pragma unroll 4
  for (int i = threadIdx.x; i < tiling.steps_offset / kChunkBytes; i += blockDim.x) {
    shared_at<uint4>(0)[i] = {};
  }
  T* dx = static_cast<T*>(data.dx) + dot(tile.origin, tiling.sums.stride);
  const int first_sum = misalignment(dx, kPerChunk<T>) * kSumBytes;

  Shift seat = shift_by<kSumBytes>(tiling, windows_of_seat(tiling, threadIdx.x));
  seat.packed.sum += first_sum;
  seat.by_axis.sum += first_sum;
  const bool seated = static_cast<int>(threadIdx.x) < tiling.seats;
  const uint32_t slot =
      settled(seated ? seat.window.slot + tiling.slot.bias(windows.extent) : tiling.slot.guards - kNever);
  const int64_t first = dot(windows.origin, tiling.windows.stride) + seat.window.source;
  const T* dy = settled_global(static_cast<const T*>(data.dy) + first);
  const Index* index = settled_global(static_cast<const Index*>(data.index) + first);
  const int spare = settled(tiling.spares_offset + threadIdx.x * kSumBytes);
  const Locator locator(tiling, tile, lead, seat);
  const auto is_present = [&](Shift::Window step) { return ((slot + step.slot) & tiling.slot.guards) == 0; };
  __syncthreads();

  int unplaced = 0;  // indices that were loaded but not found in their windows
#pragma unroll 1
  for (int first_step = 0; first_step < tiling.padded_steps; first_step += kBatch) {
    const Shift* batch = steps + first_step;
    typename Locator::Value indices[kBatch];
    T values[kBatch];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const Shift::Window step = whole(batch[n].window);
      const bool present = is_present(step);
      indices[n] = present ? index[step.source] : Locator::kAbsent;
      values[n] = present ? dy[step.source] : T{};
      unplaced += present;
    }
    int sums[kBatch];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const Location location = locator.locate(indices[n], batch[n]);
      unplaced -= location.in_window;
      sums[n] = settled(location.in_tile ? location.sum : spare);
    }
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      *shared_at<Sum<T>>(sums[n]) += static_cast<Sum<T>>(values[n]);
      if (tiling.overlaps) __syncthreads();
    }
  }

  bool met_stray = false;
#pragma unroll 1
  for (int i = 0; unplaced > 0 && i < tiling.steps; ++i) {
    if (!is_present(steps[i].window)) continue;
    const Index stored = index[steps[i].window.source];
    if (locator.locate(stored, steps[i]).in_window) continue;
    met_stray = met_stray || locator.is_in_plane(stored);
    if (!locator.is_in_plane(stored)) data.fault.record(stored);
  }
  met_stray = __syncthreads_or(met_stray) != 0;
  if (!kCompact && threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
  store_box(tiling.sums, tile.extent, shared_at<Sum<T>>(first_sum), dx);
}

using ScatterKernel = void (*)(ScatterTiling, ScatterOperands);

ScatterKernel kernel_of(const PoolProblem& problem) {
  return visit_summable(problem.dtype, [&]<class Stored>(Stored) -> ScatterKernel {
    using T = Native<Stored>;
    if (problem.index_bytes == 1) return scatter_tiles<T, uint8_t>;
    if (problem.index_bytes == 2) return scatter_tiles<T, uint16_t>;
    return problem.index_bytes == 4 ? scatter_tiles<T, int32_t> : scatter_tiles<T, int64_t>;
  });
}

}  // namespace

Prepared prepare_tiled_scatter(const PoolProblem& problem, pyops_device device) {
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small) return Refusal{"an axis has 2^31 cells or more"};
  if (!problem.compact() && problem.input_plane() > INT32_MAX) {
    return Refusal{"a plane has 2^31 cells or more"};
  }
  const DeviceLimits& limits = limits_of(device);
  const std::optional<ScatterTiling> tiling = tile_scatter(problem, *small, limits);
  if (!tiling) return Refusal{"no tile of these windows fits in shared memory"};
  const ScatterKernel kernel = kernel_of(problem);
  allow_shared_bytes(kernel, tiling->shared_bytes, device);

  const int64_t blocks = tiling->grid.count();
  const auto run = [=, tiling = *tiling](const Call& call) {
    const ScatterOperands data{call.data[0], call.data[1], call.data[2],
                               static_cast<uint8_t*>(call.workspace), call.fault};
    launch(kernel, {blocks, tiling.threads, tiling.shared_bytes}, call.stream, tiling, data);
    if (!problem.compact()) queue_repair_of_strays(problem, blocks, call, limits.multiprocessors);
  };
  return Launch{run, problem.compact() ? 0 : blocks};
}

}  // namespace pyops::cuda
