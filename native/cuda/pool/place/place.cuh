// Moves values between windows and the cells that their indices name, a batch of windows to a
// thread.
#pragma once

#include "common/kernel.h"
#include "cuda/dependent_launch.cuh"
#include "cuda/pool/place/plan.h"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

struct PlaceOperands {
  const void* source;
  const void* index;
  void* destination;
  uint8_t* stray_flags;  // null if any window may read any cell
  FaultSink fault;
};

template <class T>
using PerWindow = std::array<T, kPlaceBatch>;

template <class T>
__device__ __forceinline__ PerWindow<T> all_of(T value) {
  PerWindow<T> values;
#pragma unroll
  for (T& each : values) each = value;
  return values;
}

// The axes before kFirstAxis are trivial.
template <int kFirstAxis>
struct Cell {
  std::array<uint32_t, kSpatialAxes> at{};
};

// A thread's windows. Outer slices count from the tile's first.
class WindowBatch {
 public:
  __device__ __forceinline__ WindowBatch(const PlacePlan& plan, const Tile& windows, int seat)
      : plan_(plan) {
    count = settled(plan.windows.take(seat, windows.extent, first));
#pragma unroll
    for (int a = 1; a < kBoxAxes; ++a) first[a] = settled(first[a] + windows.origin[a]);
    offset_ = settled(count > 0 ? dot(first, plan.window_stride) : 0);
  }

  // In y. It grows in row-major order.
  [[nodiscard]] __device__ __forceinline__ uint32_t offset(int n) const {
    return offset_ + n * plan_.step_in_y;
  }

  template <class T, class Loaded>
  __device__ __forceinline__ void load(const T* slice, PerWindow<Loaded>& items) const {
    slice = settled_global(slice + offset_);
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n, slice += plan_.step_in_y) {
      if (n < count) items[n] = *slice;
    }
  }

  // `base` is the position in y of the first outer slice. An absent window's index is bad.
  __device__ __forceinline__ PerWindow<int64_t> indices(const void* index, int64_t base) const {
    PerWindow<int64_t> indices = all_of<int64_t>(-1);
    if (plan_.index_bytes == 8) {
      load(static_cast<const int64_t*>(index) + base, indices);
    } else if (plan_.index_bytes == 4) {
      load(static_cast<const int32_t*>(index) + base, indices);
    } else if (plan_.index_bytes == 2) {
      load(static_cast<const uint16_t*>(index) + base, indices);
    } else {
      load(static_cast<const uint8_t*>(index) + base, indices);
    }
    return indices;
  }

  // Calls `visit(n, hits, cell)` for each window, present or not. It hits if its index names one
  // of its own cells. Gives a bit for each that doesn't.
  template <bool kMayAdapt, class Visit>
  __device__ __forceinline__ uint32_t follow(const PerWindow<int64_t>& indices,
                                             const Visit& visit) const {
    return plan_.is_flat
               ? follow_from<1, uint32_t>(indices, visit)
               : follow_from<0, std::conditional_t<kMayAdapt, uint64_t, uint32_t>>(indices, visit);
  }

  // Records the bad indices among these, and tells whether any is in another window instead.
  __device__ __forceinline__ bool has_strays(uint32_t misses, const PlaceOperands& data,
                                             int64_t base) const {
    bool has_strays = false;
#pragma unroll 1
    for (misses &= (1U << count) - 1; misses != 0; misses &= misses - 1) {
      const int64_t index =
          load_index(data.index, plan_.index_bytes, base + offset(__ffs(misses) - 1));
      const bool is_stray = !plan_.compact && static_cast<uint64_t>(index) < plan_.index_limit;
      if (!is_stray) data.fault.record(index);
      has_strays = has_strays | is_stray;
    }
    return has_strays;
  }

  Extent first;
  int count;

 private:
  template <int kFirstAxis, class Mark, class Visit>
  __device__ __forceinline__ uint32_t follow_from(const PerWindow<int64_t>& indices,
                                                  const Visit& visit) const {
    std::array<Mark, kSpatialAxes> biases;
#pragma unroll
    for (int a = kFirstAxis; a < kSpatialAxes; ++a) {
      const IndexAxis& axis = plan_.index_axis[a];
      biases[a] = static_cast<Mark>(int64_t{first[a + 1]} * axis.slope + axis.bias);
    }
    uint32_t misses = 0;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      bool hits = static_cast<uint64_t>(indices[n]) < plan_.index_limit;
      auto rest = static_cast<uint32_t>(indices[n]);
      Cell<kFirstAxis> cell;
#pragma unroll
      for (int a = kSpatialAxes - 1; a >= kFirstAxis; --a) {
        const IndexAxis& axis = plan_.index_axis[a];
        const uint32_t digit = a > kFirstAxis ? axis.digits.take_digit(rest) : rest;
        const Mark mark = Mark{digit} * axis.scale + biases[a];
        hits = hits & (mark < axis.limit);
        cell.at[a] = plan_.compact ? static_cast<uint32_t>(mark) : digit;
        biases[a] += static_cast<Mark>(axis.step);
      }
      if (!hits) misses |= 1U << n;
      visit(n, hits, cell);
    }
    return misses;
  }

  const PlacePlan& plan_;
  uint32_t offset_;
};

__device__ __forceinline__ Tile windows_over(const PlacePlan& plan, const Tile& cells) {
  Tile windows = cells;
#pragma unroll
  for (int a = 0; a < kSpatialAxes; ++a) {
    const SpanAxis& axis = plan.problem.axis[a];
    windows.extent[a + 1] = axis.output;
    if (cells.extent[a + 1] == axis.input) continue;
    windows.origin[a + 1] = axis.windows_over(cells.origin[a + 1]).begin;
    windows.extent[a + 1] = axis.windows_over(cells.origin[a + 1] + cells.extent[a + 1] - 1).end -
                            windows.origin[a + 1];
  }
  return windows;
}

inline constexpr int kElsewhere = -1;

// Where in the tile's box a window's cell is, or kElsewhere.
template <int kFirstAxis>
__device__ __forceinline__ int locate(const PlacePlan& plan, const Tile& tile,
                                      const WindowBatch& batch, int n, bool hits,
                                      const Cell<kFirstAxis>& cell) {
  uint32_t place = batch.first[kOuterAxis] * plan.cells.pitch[kOuterAxis] +
                   batch.first[kInnerAxis] - tile.origin[kInnerAxis] + n * plan.step_in_box;
#pragma unroll
  for (int a = kFirstAxis; a < kSpatialAxes; ++a) {
    const uint32_t along = cell.at[a] - tile.origin[a + 1];
    hits = hits & (along < static_cast<uint32_t>(tile.extent[a + 1]));
    place += along * plan.cells.pitch[a + 1];
  }
  return hits ? static_cast<int>(place) : kElsewhere;
}

template <int kFirstAxis>
__device__ __forceinline__ int pixel_of(const PlacePlan& plan, const Cell<kFirstAxis>& cell) {
  const auto& [depth, height, width] = plan.problem.axis;
  return (cell.at[0] * height.input + cell.at[1]) * width.input + cell.at[2];
}

// The whole block calls this.
__device__ __forceinline__ void clear_shared(const PlacePlan& plan) {
  // A warp clears kClearedTogether bytes a turn.
  const int lane = threadIdx.x % kWarpSize;
  constexpr int kChunks = kClearedTogether / (kWarpSize * kChunkBytes);
#pragma unroll 1
  for (int i = ((threadIdx.x - lane) * kChunks + lane) * kChunkBytes; i < plan.shared_bytes;
       i += blockDim.x * kChunks * kChunkBytes) {
#pragma unroll
    for (int n = 0; n < kChunks; ++n) shared_at<uint4>(i)[n * kWarpSize] = {};
  }
  __syncthreads();
}

// The whole block calls this.
__device__ __forceinline__ void flag_strays(const PlaceOperands& data, bool met_stray) {
  if (data.stray_flags == nullptr) return;
  met_stray = __syncthreads_or(met_stray) != 0;
  if (threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
}

// Leaves in each of these places the offset of the last window that names it.
__device__ __forceinline__ void claim(const WindowBatch& batch, const PerWindow<int>& places,
                                      uint32_t* writers) {
#pragma unroll
  for (int n = 0; n < kPlaceBatch; ++n) {
    if (places[n] != kElsewhere) atomicMax(writers + places[n], batch.offset(n));
  }
}

template <class T, Clash kClash>
using Held = std::conditional_t<kClash == Clash::kAdds, Sum<T>, T>;

// The whole block calls this.
template <class T>
__device__ __forceinline__ void add_in_phases(const PlacePlan& plan, const WindowBatch& batch,
                                              const PerWindow<int>& places,
                                              const PerWindow<T>& values, Sum<T>* box) {
  // The batch's axis gives the last digit of a phase.
  uint32_t shared_digits = 0;
  uint32_t along = 0;
#pragma unroll
  for (int a = 1; a <= kSpatialAxes; ++a) {
    uint32_t window = batch.first[a];
    if (a == plan.windows.axis) {
      along = window;
    } else if (plan.phases[a].divisor() > 1) {
      shared_digits = shared_digits * plan.phases[a].divisor() + plan.phases[a].take_digit(window);
    }
  }
  const FastDivisor& period = plan.phases[plan.windows.axis];
  PerWindow<int> phases;
#pragma unroll
  for (int n = 0; n < kPlaceBatch; ++n, along += plan.windows.step[plan.windows.axis]) {
    uint32_t window = along;
    const int phase = shared_digits * period.divisor() + period.take_digit(window);
    phases[n] = settled(places[n] == kElsewhere ? -1 : phase);
  }
#pragma unroll 1
  for (int phase = 0; phase < plan.phase_count; ++phase) {
    PerWindow<Sum<T>> sums{};
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (phases[n] == phase) sums[n] = box[places[n]];
    }
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (phases[n] == phase) box[places[n]] = sums[n] + static_cast<Sum<T>>(values[n]);
    }
    __syncthreads();
  }
}

// The whole block calls this, and then sees all the values in the box.
template <Clash kClash, class T>
__device__ __forceinline__ void put_values(const PlacePlan& plan, const WindowBatch& batch,
                                           const PerWindow<int>& places, const PerWindow<T>& values,
                                           Held<T, kClash>* box) {
  if constexpr (kClash == Clash::kAdds) {
    add_in_phases(plan, batch, places, values, box);
  } else {
    auto* writers = shared_at<uint32_t>(plan.writers_offset);
    if constexpr (kClash == Clash::kLastWins) {
      claim(batch, places, writers);
      __syncthreads();
    }
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (places[n] != kElsewhere &&
          (kClash == Clash::kImpossible || writers[places[n]] == batch.offset(n)))
        box[places[n]] = values[n];
    }
    __syncthreads();
  }
}

// As drain_box, which would take longer to find a short run than to store it.
template <class T, class Held>
__device__ __forceinline__ void drain_vectors(const PlacePlan& plan, Extent extent, Held* box, T* x,
                                              bool clears) {
  constexpr int kLanes = kPerChunk<Held>;
  extent[kInnerAxis] /= kLanes;
  Extent step = plan.vectors.step;
  step[kInnerAxis] *= kLanes;
  const int step_in_box = dot(step, plan.cells.pitch);
  const int64_t step_in_x = dot(step, plan.cells.stride);
#pragma unroll 1
  for (int seat = threadIdx.x; seat < plan.vectors.count; seat += blockDim.x) {
    Extent first;
    const int count = plan.vectors.take(seat, extent, first);
    first[kInnerAxis] *= kLanes;
    Held* from = box + dot(first, plan.cells.pitch);
    T* to = settled_global(x + dot(first, plan.cells.stride));
#pragma unroll 4
    for (int n = 0; n < count; ++n, from += step_in_box, to += step_in_x) {
      const auto held = load_pack<Held, kLanes>(from);
      if (clears) store_pack(from, Pack<Held, kLanes>{});
      Pack<T, kLanes> stored;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) stored.at[lane] = static_cast<T>(held.at[lane]);
      store_pack(to, stored);
    }
  }
}

// A block fills a tile of x in shared memory.
template <class T, Clash kClash>
__global__ void __launch_bounds__(kPlaceThreads, 4)
    place_values(const __grid_constant__ PlacePlan plan,
                 const __grid_constant__ PlaceOperands data) {
  let_next_kernel_start();
  Tile tile = plan.grid.tile_of(blockIdx.x);
  const int rounds = plan.rounds > 1 ? tile.extent[kOuterAxis] : 1;
  if (plan.rounds > 1) tile.extent[kOuterAxis] = 1;
  const Tile windows = windows_over(plan, tile);
  bool met_stray = false;
#pragma unroll 1
  for (int turn = 0; turn < plan.windows.count; turn += blockDim.x) {
    const WindowBatch batch(plan, windows, turn + threadIdx.x);
    int64_t base = int64_t{tile.origin[kOuterAxis]} * plan.window_stride[kOuterAxis];
    T* x = static_cast<T*>(data.destination) + dot(tile.origin, plan.cells.stride);
    const auto box = [&] { return shared_at<Held<T, kClash>>(0) + misalignment(x, kPerChunk<T>); };
    // A round's loads are in flight while the round before is stored.
#pragma unroll 1
    for (int round = 0;; ++round, base += plan.window_stride[kOuterAxis]) {
      PerWindow<T> values{};
      PerWindow<int64_t> indices{};
      if (round < rounds) {
        batch.load(static_cast<const T*>(data.source) + base, values);
        indices = batch.indices(data.index, base);
      }
      if (round > 0 && turn + static_cast<int>(blockDim.x) >= plan.windows.count) {
        if (plan.vectors.count > 0 && misalignment(x, kPerChunk<T>) == 0) {
          drain_vectors(plan, tile.extent, box(), x, round < rounds);
        } else {
          drain_box(plan.cells, tile.extent, box(), x);
        }
        x += plan.input_slice;
      }
      if (round == rounds) break;
      if (turn + round == 0) clear_shared(plan);
      if (round > 0) __syncthreads();
      PerWindow<int> places = all_of(kElsewhere);
      if (batch.count > 0) {
        const uint32_t misses =
            batch.follow<kClash == Clash::kAdds>(indices, [&](int n, bool hits, const auto& cell) {
              places[n] = locate(plan, tile, batch, n, hits, cell);
            });
        met_stray = met_stray | batch.has_strays(misses, data, base);
      }
      put_values<kClash>(plan, batch, places, values, box());
    }
  }
  flag_strays(data, met_stray);
}

// What a window reads where it must give zero, and where another block sees to it.
inline constexpr int kNoPixel = -1;
inline constexpr int kNotOurs = -2;

template <class T>
__device__ __forceinline__ void take_pixels(const PlacePlan& plan, const PlaceOperands& data,
                                            int outer, const WindowBatch& batch,
                                            const PerWindow<int>& pixels) {
  const T* x = settled_global(
      static_cast<const T*>(data.source) +
      (int64_t{outer + batch.first[kOuterAxis]} * plan.input_slice + batch.first[kInnerAxis]));
  PerWindow<T> values{};
#pragma unroll
  for (int n = 0; n < kPlaceBatch; ++n, x += plan.step_in_x) {
    if (pixels[n] >= 0) values[n] = x[static_cast<uint32_t>(pixels[n] * plan.problem.inner)];
  }
  T* y = settled_global(static_cast<T*>(data.destination) +
                        (int64_t{outer} * plan.window_stride[kOuterAxis] + batch.offset(0)));
#pragma unroll
  for (int n = 0; n < kPlaceBatch; ++n) {
    if (n < batch.count && pixels[n] != kNotOurs) y[int64_t{plan.step_in_y} * n] = values[n];
  }
}

// A block fills a tile of y.
template <class T>
__global__ void __launch_bounds__(kPlaceThreads, 5)
    take_values(const __grid_constant__ PlacePlan plan,
                const __grid_constant__ PlaceOperands data) {
  let_next_kernel_start();
  const Tile tile = plan.grid.tile_of(blockIdx.x);
  const int64_t base = int64_t{tile.origin[kOuterAxis]} * plan.window_stride[kOuterAxis];
  bool met_stray = false;
#pragma unroll 1
  for (int seat = threadIdx.x; seat < plan.windows.count; seat += blockDim.x) {
    const WindowBatch batch(plan, tile, seat);
    const PerWindow<int64_t> indices = batch.indices(data.index, base);
    PerWindow<int> pixels = all_of(kNoPixel);
    uint32_t misses = 0;
    if (plan.compact || data.stray_flags != nullptr) {
      misses = batch.follow<false>(indices, [&](int n, bool hits, const auto& cell) {
        pixels[n] = hits ? pixel_of(plan, cell) : kNoPixel;
      });
    } else {
#pragma unroll
      for (int n = 0; n < kPlaceBatch; ++n) {
        const bool exists = static_cast<uint64_t>(indices[n]) < plan.index_limit;
        pixels[n] = exists ? static_cast<int>(indices[n]) : kNoPixel;
        if (!exists) misses |= 1U << n;
      }
    }
    take_pixels<T>(plan, data, tile.origin[kOuterAxis], batch, pixels);
    met_stray = met_stray | batch.has_strays(misses, data, base);
  }
  flag_strays(data, met_stray);
}

// A block finds the last writers of a tile of x, and then serves the windows that name its cells.
template <class T>
__global__ void __launch_bounds__(kPlaceThreads, 4)
    take_for_last_writers(const __grid_constant__ PlacePlan plan,
                          const __grid_constant__ PlaceOperands data) {
  let_next_kernel_start();
  const Tile tile = plan.grid.tile_of(blockIdx.x);
  const Tile windows = windows_over(plan, tile);
  const int64_t base = int64_t{tile.origin[kOuterAxis]} * plan.window_stride[kOuterAxis];
  auto* writers = shared_at<uint32_t>(0);
  // The turns go out claiming and come back reading, so the last one does both.
  const int last = (plan.windows.count - 1) / blockDim.x;
  bool met_stray = false;
#pragma unroll 1
  for (int turn = -last; turn <= last; ++turn) {
    const WindowBatch batch(plan, windows, (last - abs(turn)) * blockDim.x + threadIdx.x);
    const PerWindow<int64_t> indices = batch.indices(data.index, base);
    if (turn == -last) clear_shared(plan);
    PerWindow<int> places = all_of(kElsewhere);
    PerWindow<int> pixels = all_of(kNoPixel);
    const uint32_t misses = batch.follow<false>(indices, [&](int n, bool hits, const auto& cell) {
      places[n] = locate(plan, tile, batch, n, hits, cell);
      pixels[n] = !hits ? kNoPixel : places[n] == kElsewhere ? kNotOurs : pixel_of(plan, cell);
    });
    if (turn <= 0) claim(batch, places, writers);
    if (turn == 0) __syncthreads();
    if (turn < 0) continue;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (places[n] != kElsewhere && writers[places[n]] != batch.offset(n)) pixels[n] = kNoPixel;
    }
    take_pixels<T>(plan, data, tile.origin[kOuterAxis], batch, pixels);
    met_stray = met_stray | batch.has_strays(misses, data, base);
  }
  flag_strays(data, met_stray);
}

}  // namespace pyops::cuda
