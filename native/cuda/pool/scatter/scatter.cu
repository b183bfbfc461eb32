// The max gradient of floats, where many windows overlap.
#include "cuda/pool/plain/scatter.h"
#include "cuda/pool/reducers.cuh"
#include "cuda/pool/scatter/locators.cuh"
#include "cuda/pool/tiled.h"

namespace pyops::cuda {
namespace {

// What the threads of a block need to know about one of its tiles.
template <class Locator>
struct alignas(kChunkBytes) Job {
  int64_t first_window;  // in dy and the index
  int64_t first_cell;    // in dx
  uint32_t slot_bias;    // fails the slots that have no window
  Extent extent;
  typename Locator::PerTile locator;
};

template <class T>
__device__ __forceinline__ int first_sum_of(const T* dx) {
  return misalignment(dx, kPerChunk<T>) * sizeof(Sum<T>);
}

template <class Locator, class T>
__device__ __forceinline__ Job<Locator> job_of(const ScatterTiling& tiling, uint32_t number,
                                               const T* dx) {
  const Tile tile = tiling.grid.tile_of(number);
  Tile windows = tile;
  Triple lead;
#pragma unroll
  for (int a = 0; a < kSpatialAxes; ++a) {
    const SmallAxis& axis = tiling.axis[a];
    const Range<int> cells{tile.origin[a + 1], tile.origin[a + 1] + tile.extent[a + 1]};
    const Range<int> over = axis.windows_over(cells, tiling.stride[a]);
    windows.origin[a + 1] = over.begin;
    windows.extent[a + 1] = over.end - over.begin;
    lead[a] = axis.start(over.begin);
  }
  const int64_t first_cell = dot(tile.origin, tiling.sums.stride);
  return {dot(windows.origin, tiling.windows.stride), first_cell, tiling.slot.bias(windows.extent),
          tile.extent, Locator::per_tile(tiling, tile, lead, first_sum_of(dx + first_cell))};
}

// Clears the sums and fills the tables. Each table starts in a different warp.
template <class Locator, class T>
__device__ __forceinline__ void set_up_block(const ScatterTiling& tiling, int jobs, const T* dx) {
  constexpr int kSumBytes = sizeof(Sum<T>);
  const int from_the_end = blockDim.x - 1 - threadIdx.x;
  if (from_the_end < jobs) {
    shared_at<Job<Locator>>(tiling.jobs_offset)[from_the_end] =
        job_of<Locator>(tiling, blockIdx.x + from_the_end * gridDim.x, dx);
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < tiling.padded_steps; i += blockDim.x) {
    Shift step = shift_by<kSumBytes>(tiling, windows_of_step(tiling, i));
    if (i >= tiling.steps) step.window.slot = kNever;
    shared_at<Shift>(tiling.steps_offset)[i] = step;
  }
  if constexpr (std::is_same_v<Locator, CompactLocator<kSumBytes>>) {
#pragma unroll 1
    for (int i = threadIdx.x; i <= tiling.taps; i += blockDim.x) {
      shared_at<Tap>(tiling.taps_offset)[i] = tap_of<kSumBytes>(tiling, i);
    }
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < tiling.steps_offset / kChunkBytes; i += blockDim.x) {
    shared_at<uint4>(0)[i] = {};
  }
  __syncthreads();
}

// Adds the windows over one tile to its sums. Tells whether an index strayed from its window.
template <class T, class Index, class Locator>
__device__ __forceinline__ bool add_windows(const ScatterTiling& tiling,
                                            const GradientOperands& data, const Job<Locator>& job,
                                            const Shift& seat) {
  const Shift* steps = shared_at<Shift>(tiling.steps_offset);
  const bool seated = static_cast<int>(threadIdx.x) < tiling.seats;
  const uint32_t slot =
      settled(seated ? seat.window.slot + job.slot_bias : tiling.slot.guards - kNever);
  const auto is_present = [&](Shift::Window step) {
    return ((slot + step.slot) & tiling.slot.guards) == 0;
  };
  const int64_t first = job.first_window + seat.window.source;
  const T* dy = settled_global(static_cast<const T*>(data.dy) + first);
  const Index* index = settled_global(static_cast<const Index*>(data.index) + first);
  const int spare = settled(tiling.spares_offset + threadIdx.x * int{sizeof(Sum<T>)});
  Locator locator(tiling, job.locator, job.extent, seat);

#pragma unroll 1
  for (int first_step = 0; first_step < tiling.padded_steps; first_step += tiling.batch) {
    const Shift* batch = steps + first_step;
    const auto for_each_step = [&](const auto& body) {
#pragma unroll
      for (int n = 0; n < kLongBatch; ++n) {
        if (n < kShortBatch || tiling.batch == kLongBatch) body(n);
      }
    };
    typename Locator::Value indices[kLongBatch] = {};
    T values[kLongBatch] = {};
    for_each_step([&](int n) {
      const Shift::Window step = whole(batch[n].window);
      const bool present = is_present(step);
      indices[n] = present ? index[step.source] : Locator::kAbsent;
      if (present) values[n] = dy[step.source];
      locator.expect(present);
    });
    int sums[kLongBatch] = {};
    for_each_step([&](int n) {
      const Location location = locator.locate(indices[n], batch[n]);
      sums[n] = settled(location.in_tile ? location.sum : spare);
    });
    for_each_step([&](int n) {
      // The first also waits for the previous tile to leave.
      if (n == 0 || tiling.overlaps) __syncthreads();
      *shared_at<Sum<T>>(sums[n]) += static_cast<Sum<T>>(values[n]);
    });
  }
  return locator.report(data.fault, [&](const auto& visit) {
#pragma unroll 1
    for (int i = 0; i < tiling.steps; ++i) {
      if (is_present(steps[i].window)) visit(index[steps[i].window.source]);
    }
  });
}

template <class T, class Index>
__global__ void __launch_bounds__(kScatterThreads, 3)
    scatter_tiles(const __grid_constant__ ScatterTiling tiling, const GradientOperands data) {
  constexpr bool kCompact = std::is_unsigned_v<Index>;
  constexpr int kSumBytes = sizeof(Sum<T>);
  using Locator =
      std::conditional_t<kCompact, CompactLocator<kSumBytes>, PlaneLocator<Index, kSumBytes>>;
  static_assert(sizeof(Job<Locator>) <= kJobBytes);

  const int jobs =
      tiling.fewest_jobs + (static_cast<int>(blockIdx.x) < tiling.blocks_with_more ? 1 : 0);
  Shift seat = shift_by<kSumBytes>(tiling, windows_of_seat(tiling, threadIdx.x));
  seat.window = {settled(seat.window.source), settled(seat.window.slot)};
  if constexpr (kCompact) {
    seat.packed = {settled(seat.packed.sum), settled(seat.packed.cell)};
  } else {
    const Triple& start = seat.by_axis.start;
    seat.by_axis = {{settled(start[0]), settled(start[1]), settled(start[2])},
                    settled(seat.by_axis.sum)};
  }
  set_up_block<Locator>(tiling, jobs, static_cast<const T*>(data.dx));

  bool met_stray = false;
#pragma unroll 1
  for (int number = 0; number < jobs; ++number) {
    const Job<Locator>& job = shared_at<Job<Locator>>(tiling.jobs_offset)[number];
    met_stray = add_windows<T, Index>(tiling, data, job, seat) || met_stray;
    __syncthreads();
    T* dx = static_cast<T*>(data.dx) + job.first_cell;
    drain_box(tiling.sums, job.extent, shared_at<Sum<T>>(first_sum_of(dx)), dx);
  }
  if constexpr (!kCompact) {
    met_stray = __syncthreads_or(met_stray) != 0;
    if (threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
  }
}

using ScatterKernel = void (*)(ScatterTiling, GradientOperands);

ScatterKernel kernel_of(const PoolProblem& problem) {
  return visit_float(problem.dtype, [&]<class Stored>(Stored) -> ScatterKernel {
    using T = Native<Stored>;
    if (problem.index_bytes == 1) return scatter_tiles<T, uint8_t>;
    if (problem.index_bytes == 2) return scatter_tiles<T, uint16_t>;
    return problem.index_bytes == 4 ? scatter_tiles<T, int32_t> : scatter_tiles<T, int64_t>;
  });
}

}  // namespace

Prepared prepare_scatter(const PoolProblem& problem, const SmallProblem& small,
                         pyops_device device) {
  if (!problem.compact() && problem.input_plane() > INT32_MAX) {
    return Refusal{"a plane has 2^31 cells or more"};
  }
  const DeviceLimits& limits = limits_of(device);
  const std::optional<ScatterTiling> tiling = tile_scatter(problem, small, limits);
  if (!tiling) return Refusal{"no tile of these windows fits in shared memory"};
  const ScatterKernel kernel = kernel_of(problem);
  allow_shared_bytes(kernel, tiling->shared_bytes, device);

  const int64_t blocks = tiling->blocks;
  const auto run = [=, tiling = *tiling](const Call& call) {
    launch(kernel, {blocks, tiling.threads, tiling.shared_bytes}, call.stream, tiling,
           GradientOperands(call));
    if (!problem.compact()) queue_repair_of_strays(problem, blocks, call, limits);
  };
  return Launch{run, problem.compact() ? 0 : blocks};
}

}  // namespace pyops::cuda
