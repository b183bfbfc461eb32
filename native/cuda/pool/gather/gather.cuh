// Gradients for the usual windows: the forward walk, backwards.
//
// A thread's column is a set of windows, and it owns the cells from each one's stride to the next.
// It reads every window over those cells, and a router adds their shares in registers, in the order
// of the windows.
#pragma once

#include <bit>

#include "cuda/dependent_launch.cuh"
#include "cuda/pool/columns/column.cuh"
#include "cuda/pool/plain/scatter.h"

namespace pyops::cuda {

// Along one axis. Cell j of window q's own is tap j + kPadding - n * kStride of window q + n.
template <int kKernelSize, int kStrideSize>
struct Reach {
  static constexpr int kKernel = kKernelSize;
  static constexpr int kStride = kStrideSize;
  static constexpr int kPadding = WindowShape{kKernel, kStride}.usual_padding();
  static constexpr int kBefore = (kKernel - 1 - kPadding) / kStride;  // neighbours that reach in
  static constexpr int kAfter = (kStride - 1 + kPadding) / kStride;

  // The thread's cell that this tap of this window is, both counted from its first.
  static constexpr int cell_of(int window, int tap) { return window * kStride - kPadding + tap; }
};

// What a thread covers in one slice.
template <int kShapeNumber, bool kHasRows, LaneAxis kLaneAxis, int kLanes>
struct Patch {
  static constexpr int kShape = kShapeNumber;
  static constexpr ColumnForm kForm{kLaneAxis, kLanes, 1};
  using Along = Reach<kWindowShapes[kShape].kernel, kWindowShapes[kShape].stride>;
  using Rows = std::conditional_t<kHasRows, Along, Reach<1, 1>>;
  static constexpr bool kAlongRow = kLaneAxis == LaneAxis::kRow;
  static constexpr int kWindows = kAlongRow ? kLanes : 1;
  static constexpr int kChannels = kLanes / kWindows;
  static constexpr int kCells = kWindows * Along::kStride;  // of a row
  using Sums = std::array<std::array<float, kCells * kChannels>, Rows::kStride>;
  // One for each tap along the march.
  using Ring = std::array<Sums, Along::kKernel>;

  // Calls `visit(row, window)` for each window over the thread's cells, in order.
  template <class Visit>
  static __device__ __forceinline__ void for_each_window(const Visit& visit) {
    unrolled<-Rows::kBefore, Rows::kAfter + 1>([&](auto row) {
      unrolled<-Along::kBefore, kWindows + Along::kAfter>([&](auto window) { visit(row, window); });
    });
  }

  // Calls `visit(row, cell, tap)` for each tap of that window's slice that is the thread's cell.
  template <class Visit>
  static __device__ __forceinline__ void for_each_own_tap(int row, int window, const Visit& visit) {
#pragma unroll
    for (int tap = 0; tap < Rows::kKernel * Along::kKernel; ++tap) {
      const int own_row = Rows::cell_of(row, tap / Along::kKernel);
      const int cell = Along::cell_of(window, tap % Along::kKernel);
      if (own_row >= 0 && own_row < Rows::kStride && cell >= 0 && cell < kCells)
        visit(own_row, cell, tap);
    }
  }

  __device__ __forceinline__ Patch(const ColumnTiling& tiling, const ColumnPlace& place)
      : tiling(tiling), row(settled(place.window[2])), window(settled(place.window[3])) {}

  // The elements from one cell of a row to the next.
  [[nodiscard]] __device__ __forceinline__ int pixel() const {
    return kAlongRow ? 1 : tiling.inner;
  }

  const ColumnTiling& tiling;
  int row;  // of the first window
  int window;
};

// dy or the index, read one slice after another.
template <class Item, class P>
class WindowReader {
  // Along a row, the neighbours on each side come in one load.
  static constexpr int kSide = P::kAlongRow ? std::bit_ceil(unsigned{P::Along::kAfter}) : 1;
  static constexpr int kBefore = ceil_div(+P::Along::kBefore, kSide);
  static constexpr int kAfter = ceil_div(+P::Along::kAfter, kSide);
  using Side = Pack<Item, kSide * P::kChannels>;

  struct Row {
    Side before[greater(kBefore, 1)];
    Pack<Item, P::kWindows * P::kChannels> own;
    Side after[greater(kAfter, 1)];
  };

 public:
  class Slice {
   public:
    [[nodiscard]] __device__ __forceinline__ Pack<Item, P::kChannels> at(int row,
                                                                         int window) const {
      const Row& loaded = rows_[row + P::Rows::kBefore];
      if constexpr (P::kAlongRow) {
        if (window < 0) return {loaded.before[0].at[window + kSide]};
        if (window < P::kWindows) return {loaded.own.at[window]};
        return {loaded.after[0].at[window - P::kWindows]};
      } else {
        if (window < 0) return loaded.before[window + kBefore];
        return window == 0 ? loaded.own : loaded.after[window - 1];
      }
    }

   private:
    friend WindowReader;
    Row rows_[P::Rows::kBefore + 1 + P::Rows::kAfter];
  };

  __device__ __forceinline__ WindowReader(const ColumnTiling& tiling, const void* array,
                                          const ColumnPlace& place)
      : next_(settled_global(static_cast<const Item*>(array) +
                             (place.position - P::Along::kBefore * tiling.output_slice))) {}

  // A window that doesn't exist reads as zero.
  __device__ __forceinline__ Slice load(const P& patch, bool slice_exists) {
    const auto& [march, rows, taps] = patch.tiling.axis;
    const auto is_within = [](int first, int offset, int size) {
      return offset < 0 ? first + offset >= 0 : offset == 0 || first + offset < size;
    };
    Slice slice;
#pragma unroll
    for (int row = -P::Rows::kBefore; row <= P::Rows::kAfter; ++row) {
      const auto load = [&]<int N>(Pack<Item, N>& pack, int window) {
        const bool exists = slice_exists && is_within(patch.row, row, rows.output) &&
                            is_within(patch.window, window, taps.output);
        pack = load_pack_if<Item, N>(exists, next_ + (row * taps.output + window) * patch.pixel());
      };
      Row& loaded = slice.rows_[row + P::Rows::kBefore];
#pragma unroll
      for (int n = 0; n < kBefore; ++n) load(loaded.before[n], (n - kBefore) * kSide);
      load(loaded.own, 0);
#pragma unroll
      for (int n = 0; n < kAfter; ++n) load(loaded.after[n], P::kWindows + n * kSide);
    }
    next_ += patch.tiling.output_slice;
    return slice;
  }

  // The slice after the next.
  __device__ __forceinline__ void prefetch_ahead(const P& patch) const {
    prefetch(next_ + patch.tiling.output_slice);
  }

 private:
  const Item* next_;
};

// Stores the slices that no later window reaches, and moves the ring on.
template <class T, class P>
__device__ __forceinline__ void store_finished(const P& patch, Range<int> windows, int window,
                                               typename P::Ring& ring, T*& dx) {
  using Along = typename P::Along;
  // A row's worth of elements is one vector if the lanes run along it.
  constexpr int kVector = P::kAlongRow ? P::kCells : P::kChannels;
  const int row_pitch = patch.tiling.axis[2].input * patch.pixel();
#pragma unroll
  for (int tap = 0; tap < Along::kStride; ++tap) {
    const int slice = Along::cell_of(window, tap);
    if (slice < windows.begin * Along::kStride || slice >= windows.end * Along::kStride) continue;
#pragma unroll
    for (int row = 0; row < P::Rows::kStride; ++row) {
#pragma unroll
      for (int vector = 0; vector < P::kCells * P::kChannels / kVector; ++vector) {
        Pack<T, kVector> pack;
#pragma unroll
        for (int i = 0; i < kVector; ++i)
          pack.at[i] = static_cast<T>(ring[tap][row][vector * kVector + i]);
        store_pack(dx + (row * row_pitch + vector * patch.pixel()), pack);
      }
    }
    dx += patch.tiling.axis[1].input * row_pitch;
  }
#pragma unroll
  for (int tap = 0; tap < Along::kKernel; ++tap) {
    ring[tap] =
        tap + Along::kStride < Along::kKernel ? ring[tap + Along::kStride] : typename P::Sums{};
  }
}

// Tells whether dx must be computed again, because an index was outside its window.
// `target` stands for the element of dx at `target_position`.
template <class Router, bool kStages>
__device__ __forceinline__ bool gather_column(const ColumnTiling& tiling, const ColumnPlace& place,
                                              const GradientOperands& data,
                                              typename Router::Element* target,
                                              int64_t target_position) {
  using P = typename Router::P;
  using Along = typename P::Along;
  // A slice is loaded while the one before is added, if registers allow.
  constexpr bool kLoadsAhead = Along::kStride > 1 || sizeof(typename Router::Slice) <= 48;
  const P patch(tiling, place);
  const Range<int> windows{settled(place.window[1]), settled(place.window[1] + place.length)};
  Extent cell = place.window;
  cell[1] *= Along::kStride;
  cell[2] *= P::Rows::kStride;
  cell[3] *= Along::kStride;
  auto* dx = target + (position_in_input(tiling, cell) - target_position);
  if constexpr (!kStages) dx = settled_global(dx);
  Router router(patch, place, data);
  typename P::Ring ring{};

  const int first = windows.begin - Along::kBefore;
  const int end = windows.end + Along::kAfter;
  const auto exists = [&](int window) {
    return window >= 0 && window < lesser(end, tiling.axis[0].output);
  };
  typename Router::Slice ahead;
  if constexpr (kLoadsAhead) ahead = router.load(exists(first));
#pragma unroll 1
  for (int window = first; window < end; ++window) {
    const typename Router::Slice slice = kLoadsAhead ? ahead : router.load(exists(window));
    if (kLoadsAhead) ahead = router.load(exists(window + 1));
    if (tiling.prefetches && exists(window + 2 + kLoadsAhead)) router.prefetch_ahead();
    router.add(window, exists(window), slice, ring);
    store_finished(patch, windows, window, ring, dx);
  }
  return router.met_stray();
}

// The block copies elements to an address that is as far from a chunk boundary.
template <class T>
__device__ __forceinline__ void store_together(const T* from, T* to, int count) {
  constexpr int kChunk = kPerChunk<T>;
  const int head = lesser(-misalignment(to, kChunk) & (kChunk - 1), count);
  const int whole = (count - head) & -kChunk;
#pragma unroll 2
  for (int i = head + threadIdx.x * kChunk; i < head + whole; i += blockDim.x * kChunk)
    store_pack(to + i, load_pack<T, kChunk>(from + i));
  const int edge = threadIdx.x + (static_cast<int>(threadIdx.x) < head ? 0 : whole);
  if (edge < count) to[edge] = from[edge];
}

// With `kStages` the block's tile is whole planes, which leave from shared memory.
template <class Router, bool kStages>
__global__ void __launch_bounds__(kColumnThreads, 3)
    gather_columns(const __grid_constant__ ColumnTiling tiling,
                   const __grid_constant__ GradientOperands data) {
  constexpr ColumnForm kForm = Router::P::kForm;
  ColumnPlace place;
  const Tile tile = tiling.grid.tile_of(blockIdx.x);
  const bool has_column =
      place_column(tiling, tile, threadIdx.x, kForm.lane_axis, kForm.lanes, place);
  wait_for_previous_kernel();
  look_ahead(tiling.lookahead, data.dy);
  const auto* planes = static_cast<const typename Router::Element*>(data.dy);
  prefetch_together(planes + int64_t{tile.origin[0]} * tiling.prefetched_plane,
                    tile.extent[0] * tiling.prefetched_plane);
  using Element = typename Router::Element;
  const int64_t first_cell = kStages ? tile.origin[0] * tiling.input.stride[0] : 0;
  Element* dx = static_cast<Element*>(data.dx) + first_cell;
  Element* target = kStages ? shared_at<Element>(0) + misalignment(dx, kPerChunk<Element>) : dx;
  bool met_stray =
      has_column && gather_column<Router, kStages>(tiling, place, data, target, first_cell);
  if constexpr (kStages) {
    __syncthreads();
    store_together(target, dx, tile.extent[0] * static_cast<int>(tiling.input.stride[0]));
  }
  if constexpr (Router::kCanStray) {
    met_stray = __syncthreads_or(met_stray) != 0;
    if (threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
  }
}

using GatherKernel = ColumnKernel<void (*)(ColumnTiling, GradientOperands)>;
using GatherKernels = std::vector<GatherKernel>;

template <class Router, bool kStages = false>
GatherKernel gather_kernel() {
  ColumnForm form = Router::P::kForm;
  form.stages_planes = kStages;
  return {gather_columns<Router, kStages>, form};
}

// None for what they don't suit. Each is a file of its own, so that they compile side by side.
GatherKernels max_gather_kernels(const MarchedProblem& problem);
GatherKernels average_gather_kernels(const MarchedProblem& problem);

}  // namespace pyops::cuda
