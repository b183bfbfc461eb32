// The tiled max gradient.
#include "cuda/pool_reducers.cuh"
#include "cuda/pool_scatter_tiling.h"
#include "cuda/pool_tiled.h"
#include "cuda/scatter_plain.h"

namespace pyops::cuda {
namespace {

// The steps whose loads are in flight together: all of a 3x3 window's.
constexpr int kBatch = 9;
constexpr int kNowhere = -1;

using Triple = std::array<int, kSpatialAxes>;

// A displacement among the windows over a tile, in each form that is needed. A thread's window in
// a step is its seat plus that step.
struct alignas(kChunkBytes) Shift {
  int source;     // in dy and the index
  uint32_t slot;  // packed
  int sum;        // of the window's first tap, among the tile's sums
  uint32_t cell;  // the same, packed
  Triple start;   // the same, by axis
  int carried;    // the share of `sum` that the outer and inner axes make
};
static_assert(sizeof(Shift) == kStepBytes);

__device__ __forceinline__ Shift shift_by(const ScatterTiling& tiling, const Extent& windows) {
  Extent cells = windows;
  Triple start;
#pragma unroll
  for (int a = 0; a < kSpatialAxes; ++a) start[a] = cells[a + 1] *= tiling.axis[a].stride;
  const Extent& pitch = tiling.sums.pitch;
  return {dot(windows, tiling.windows.pitch),
          tiling.slot.pack(windows),
          dot(cells, pitch),
          tiling.cell.pack(start),
          start,
          windows[kOuterAxis] * pitch[kOuterAxis] + windows[kInnerAxis]};
}

__device__ __forceinline__ Shift step_shift(const ScatterTiling& tiling, uint32_t step) {
  Extent windows;
#pragma unroll
  for (int a = kInnerAxis; a >= 0; --a) {
    const Deal& deal = tiling.deal[a];
    windows[a] = deal.rounds.take_digit(step) * deal.seats.divisor() * deal.phases.divisor();
  }
#pragma unroll
  for (int a = kSpatialAxes; a > 0; --a) windows[a] += tiling.deal[a].phases.take_digit(step);
  return shift_by(tiling, windows);
}

__device__ __forceinline__ Shift seat_shift(const ScatterTiling& tiling, uint32_t seat) {
  Extent windows;
#pragma unroll
  for (int a = kInnerAxis; a >= 0; --a) {
    windows[a] = tiling.deal[a].seats.take_digit(seat) * tiling.deal[a].phases.divisor();
  }
  return shift_by(tiling, windows);
}

// The locators turn an index into a place among the tile's sums, or kNowhere if it is another
// tile's or no good. `lead` is the input coordinate of the first window's first tap.

template <class Index>
class PlaneLocator {
 public:
  __device__ __forceinline__ PlaneLocator(const ScatterTiling& tiling, const Tile& tile,
                                          const Triple& lead, const Shift& seat)
      : tiling_(tiling), tile_(tile), carried_(seat.carried) {
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) start_[a] = lead[a] + seat.start[a];
  }

  __device__ __forceinline__ int locate(Index index, const Shift& step, bool present) {
    auto rest = static_cast<uint32_t>(index);
    const bool in_plane = static_cast<std::make_unsigned_t<Index>>(index) <= tiling_.plane_last;
    bool in_window = in_plane;
    bool in_tile = present;
    int sum = carried_ + step.carried;
#pragma unroll
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      const uint32_t coordinate = a > 0 ? tiling_.radix[a - 1].take_digit(rest) : rest;
      const uint32_t place = coordinate - tile_.origin[a + 1];
      const uint32_t tap = coordinate - start_[a] - step.start[a];
      in_window = in_window & (tap < static_cast<uint32_t>(tiling_.axis[a].extent()));
      in_tile = in_tile & (place < static_cast<uint32_t>(tile_.extent[a + 1]));
      sum += place * tiling_.sums.pitch[a + 1];
    }
    met_stray = met_stray | (present & in_plane & !in_window);
    if (present & !in_plane) bad_index = index;
    return in_window & in_tile ? sum : kNowhere;
  }

  [[nodiscard]] __device__ __forceinline__ bool met_bad_index() const { return bad_index != 0; }

  Index bad_index = 0;
  bool met_stray = false;

 private:
  const ScatterTiling& tiling_;
  const Tile& tile_;
  int carried_;
  Triple start_;
};

struct alignas(kTapBytes) Tap {
  uint32_t cell;  // packed
  int sum;
};

// Above every packed coordinate. It marks the table's last entry, which stands for any index past
// the window.
constexpr uint32_t kNoTap = 1U << 31;

__device__ __forceinline__ Tap tap_of(const ScatterTiling& tiling, uint32_t index) {
  if (static_cast<int>(index) == tiling.taps) return {kNoTap, 0};
  Triple cell;
  int sum = 0;
#pragma unroll
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    cell[a] = (a > 0 ? tiling.radix[a - 1].take_digit(index) : index) * tiling.axis[a].dilation;
    sum += cell[a] * tiling.sums.pitch[a + 1];
  }
  return {tiling.cell.pack(cell), sum};
}

template <class Index>
class CompactLocator {
 public:
  __device__ __forceinline__ CompactLocator(const ScatterTiling& tiling, const Tile& tile,
                                            const Triple& lead, const Shift& seat)
      : tiling_(tiling), guards_(tiling.cell.guards | kNoTap), sum_(seat.sum) {
    Triple bounds[4];
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      bounds[0][a] = tile.origin[a + 1] - lead[a];
      bounds[1][a] = bounds[0][a] + tile.extent[a + 1];
      bounds[2][a] = -lead[a];
      bounds[3][a] = tiling.axis[a].input - lead[a];
      sum_ -= bounds[0][a] * tiling.sums.pitch[a + 1];
    }
    const auto bias = [&](int which) { return seat.cell + tiling.cell.bias(bounds[which]); };
    tile_ = {bias(0) + kNoTap, bias(1)};
    plane_ = {bias(2) + kNoTap, bias(3)};
  }

  __device__ __forceinline__ int locate(uint32_t index, const Shift& step, bool present) {
    const Tap tap = shared_at<Tap>(tiling_.taps_offset)[lesser<uint32_t>(index, tiling_.taps)];
    const uint32_t cell = step.cell + tap.cell;
    if (present & !holds(plane_, cell)) bad_index = static_cast<int>(index);
    return present & holds(tile_, cell) ? sum_ + step.sum + tap.sum : kNowhere;
  }

  [[nodiscard]] __device__ __forceinline__ bool met_bad_index() const { return bad_index >= 0; }

  int bad_index = -1;

 private:
  [[nodiscard]] __device__ __forceinline__ bool holds(Range<uint32_t> biases, uint32_t cell) const {
    return ((~(cell + biases.begin) | (cell + biases.end)) & guards_) == 0;
  }

  const ScatterTiling& tiling_;
  uint32_t guards_;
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
  using Locator = std::conditional_t<kCompact, CompactLocator<Index>, PlaneLocator<Index>>;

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

  const int64_t first = dot(windows.origin, tiling.windows.stride);
  const T* dy = static_cast<const T*>(data.dy);
  const Index* index = static_cast<const Index*>(data.index);
  if (tiling.dy_offset >= 0 && windows.extent[1] * windows.extent[2] * windows.extent[3] > 0) {
    index = start_box_load(tiling.windows, windows.extent, index, first,
                           shared_at<Index>(tiling.index_offset));
    dy = start_box_load(tiling.windows, windows.extent, dy, first, shared_at<T>(tiling.dy_offset));
  } else {
    dy += first;
    index += first;
  }

  Shift* steps = shared_at<Shift>(tiling.steps_offset);
#pragma unroll 1
  for (int i = threadIdx.x; i < tiling.steps; i += blockDim.x) steps[i] = step_shift(tiling, i);
  if constexpr (kCompact) {
#pragma unroll 1
    for (int i = blockDim.x - 1 - threadIdx.x; i <= tiling.taps; i += blockDim.x) {
      shared_at<Tap>(tiling.taps_offset)[i] = tap_of(tiling, i);
    }
  }
  for (int i = threadIdx.x; i < tiling.steps_offset / kChunkBytes; i += blockDim.x) {
    shared_at<uint4>(0)[i] = {};
  }
  T* dx = static_cast<T*>(data.dx) + dot(tile.origin, tiling.sums.stride);
  Sum<T>* sums = shared_at<Sum<T>>(0) + misalignment(dx, kPerChunk<T>);

  const Shift seat = seat_shift(tiling, threadIdx.x);
  const uint32_t slot = static_cast<int>(threadIdx.x) < tiling.seats
                            ? seat.slot + tiling.slot.bias(windows.extent)
                            : tiling.slot.guards;
  dy += seat.source;
  index += seat.source;
  Locator locator(tiling, tile, lead, seat);
  wait_for_boxes();

  int until_barrier = tiling.steps_per_phase;
#pragma unroll 1
  for (int batch = 0; batch < tiling.steps; batch += kBatch) {
    T values[kBatch] = {};
    std::conditional_t<kCompact, uint32_t, Index> indices[kBatch] = {};
    const auto step_at = [&](int n) -> const Shift& {
      return steps[lesser(batch + n, tiling.steps - 1)];
    };
    const auto is_present = [&](int n) {
      return (batch + n < tiling.steps) & (((slot + step_at(n).slot) & tiling.slot.guards) == 0);
    };
    bool present[kBatch];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const int source = step_at(n).source;
      present[n] = is_present(n);
      if (present[n]) {
        indices[n] = index[source];
        values[n] = dy[source];
      }
    }
    int places[kBatch];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) places[n] = locator.locate(indices[n], step_at(n), present[n]);
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      if (places[n] != kNowhere) sums[places[n]] += static_cast<Sum<T>>(values[n]);
      if (--until_barrier == 0) {
        __syncthreads();
        until_barrier = tiling.steps_per_phase;
      }
    }
  }

  store_box(tiling.sums, tile.extent, sums, dx);
  if (locator.met_bad_index()) data.fault.record(locator.bad_index);
  if constexpr (!kCompact) {
    const bool met_stray = __syncthreads_or(locator.met_stray) != 0;
    if (threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
  }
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
