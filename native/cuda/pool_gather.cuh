// The max gradient for the usual windows: the forward walk, backwards.
//
// A thread's column is a set of windows, and it owns the cells from each one's stride to the next.
// It reads every window over those cells and adds the ones that point at them, in registers and in
// the order of the windows.
#pragma once

#include "common/kernel.h"
#include "cuda/column.cuh"
#include "cuda/dependent_launch.cuh"
#include "cuda/pool_reducers.cuh"
#include "cuda/scatter_plain.h"

namespace pyops::cuda {

// Along one axis. Cell j of window q's own is tap j + kPadding - n * kStride of window q + n.
template <int kKernelSize, int kStrideSize>
struct Reach {
  static constexpr int kKernel = kKernelSize;
  static constexpr int kStride = kStrideSize;
  static constexpr int kPadding = WindowShape{kKernel, kStride}.usual_padding();
  static constexpr int kBefore = (kKernel - 1 - kPadding) / kStride;  // neighbours that reach in
  static constexpr int kAfter = (kStride - 1 + kPadding) / kStride;

  // The taps of a window that are on the input, as bits that are `spacing` apart.
  static __device__ __forceinline__ uint32_t taps_on_input(int window, int input, int spacing) {
    uint32_t bits = 0;
#pragma unroll
    for (int tap = 0; tap < kKernel; ++tap) {
      const auto cell = static_cast<uint32_t>(window * kStride - kPadding + tap);
      const bool is_own = tap >= kPadding && tap < kPadding + kStride;
      if (is_own || cell < static_cast<uint32_t>(input)) bits |= 1U << tap * spacing;
    }
    return bits;
  }
};

// Adds each value to its sum if its half of `codes` is `code`.
__device__ __forceinline__ void add_where_equal(uint32_t codes, uint32_t code, float2 values,
                                                float& first, float& second) {
#ifdef __CUDA_ARCH__
  // Small integers are distinct as float16 too, and that comparison takes two at once.
  asm("{.reg .pred p, q; setp.eq.f16x2 p|q, %2, %3; @p add.f32 %0, %0, %4; @q add.f32 %1, %1, %5;}"
      : "+f"(first), "+f"(second)
      : "r"(codes), "r"(code * 0x10001U), "f"(values.x), "f"(values.y));
#else
  if ((codes & 0xffffU) == code) first += values.x;
  if (codes >> 16 == code) second += values.y;
#endif
}

template <class T, class Index, int kShape, bool kHasRows, LaneAxis kLaneAxis, int kLanes>
class Gatherer {
 public:
  static constexpr ColumnForm kForm{kLaneAxis, kLanes, 1};
  static constexpr bool kCompact = std::is_unsigned_v<Index>;

  __device__ __forceinline__ Gatherer(const ColumnTiling& tiling, const ColumnPlace& place,
                                      const GradientOperands& data)
      : tiling_(tiling), fault_(data.fault), row_(settled(place.window[2])), tap_(settled(place.window[3])) {
    const auto& [march, rows, taps] = tiling.axis;
    windows_ = {settled(place.window[1]), settled(place.window[1] + place.length)};
    const int64_t first = place.position - Along::kBefore * tiling.output_slice;
    dy_ = settled_global(static_cast<const T*>(data.dy) + first);
    index_ = settled_global(static_cast<const Index*>(data.index) + first);
    Extent cell = place.window;
    cell[1] *= Along::kStride;
    cell[2] *= Rows::kStride;
    cell[3] *= Along::kStride;
    dx_ = settled_global(static_cast<T*>(data.dx) + position_in_input(tiling, cell));
    first_cell_ = settled(cell[2] * taps.input + cell[3]);
#pragma unroll
    for (int w = 0; kCompact && w < kWindows; ++w) {
      good_taps_[w] = settled(Along::taps_on_input(tap_ + w, taps.input, 1) *
                              Rows::taps_on_input(row_, rows.input, Along::kKernel));
    }
  }

  // Tells whether dx must be computed again, because an index was outside its window.
  __device__ __forceinline__ bool walk() {
    const int first = windows_.begin - Along::kBefore;
    const int end = windows_.end + Along::kAfter;
    const auto exists = [&](int window) {
      return window >= 0 && window < lesser(end, tiling_.axis[0].output);
    };
    WindowSlice ahead;
    if constexpr (kLoadsAhead) ahead = load_slice(exists(first));
#pragma unroll 1
    for (int window = first; window < end; ++window) {
      const WindowSlice slice = kLoadsAhead ? ahead : load_slice(exists(window));
      if (kLoadsAhead) ahead = load_slice(exists(window + 1));
      if (tiling_.prefetches && exists(window + kPrefetchSlices + kLoadsAhead)) {
        prefetch(dy_ + (kPrefetchSlices - 1) * tiling_.output_slice);
        prefetch(index_ + (kPrefetchSlices - 1) * tiling_.output_slice);
      }
      add_slice(window, slice);
      if (exists(window)) check(window, slice[Rows::kBefore].own.indices);
      store_finished(window);
    }
    return met_stray_;
  }

 private:
  using Along = Reach<kWindowShapes[kShape].kernel, kWindowShapes[kShape].stride>;
  using Rows = std::conditional_t<kHasRows, Along, Reach<1, 1>>;
  static constexpr int kPrefetchSlices = 2;
  // With stride 1, two slices don't fit in registers.
  static constexpr bool kLoadsAhead = Along::kStride > 1;
  static constexpr int kWindows = kLaneAxis == LaneAxis::kRow ? kLanes : 1;
  static constexpr int kChannels = kLanes / kWindows;
  static constexpr int kCells = kWindows * Along::kStride;  // of a row
  static constexpr int kTapsPerSlice = Rows::kKernel * Along::kKernel;
  static_assert(kTapsPerSlice * Along::kKernel <= 32 && Along::kBefore <= 1 && Along::kAfter <= 1);

  template <int kItems>
  struct Windows {
    Pack<T, kItems> dy;
    Pack<Index, kItems> indices;
  };

  struct WindowRow {
    Windows<kChannels> before;
    Windows<kLanes> own;
    Windows<kChannels> after;
  };

  using WindowSlice = std::array<WindowRow, Rows::kBefore + 1 + Rows::kAfter>;

  // The elements from one cell of a row to the next.
  [[nodiscard]] __device__ __forceinline__ int pixel() const {
    return kLaneAxis == LaneAxis::kRow ? 1 : tiling_.inner;
  }

  // Loads the next slice of windows. One that doesn't exist reads as zeros, and so adds nothing.
  __device__ __forceinline__ WindowSlice load_slice(bool slice_exists) {
    const auto& [march, rows, taps] = tiling_.axis;
    WindowSlice slice;
#pragma unroll
    for (int row = -Rows::kBefore; row <= Rows::kAfter; ++row) {
      const bool exists = slice_exists && (row >= 0 || row_ > 0) && (row <= 0 || row_ + 1 < rows.output);
      const auto load = [&]<int kItems>(Windows<kItems>& windows, int first, bool in_row) {
        const int offset = (row * taps.output + first) * pixel();
        windows = {load_pack_if<T, kItems>(exists && in_row, dy_ + offset),
                   load_pack_if<Index, kItems>(exists && in_row, index_ + offset)};
      };
      WindowRow& loaded = slice[row + Rows::kBefore];
      load(loaded.before, -1, Along::kBefore > 0 && tap_ > 0);
      load(loaded.own, 0, true);
      load(loaded.after, kWindows, Along::kAfter > 0 && tap_ + kWindows < taps.output);
    }
    dy_ += tiling_.output_slice;
    index_ += tiling_.output_slice;
    return slice;
  }

  __device__ __forceinline__ void add_slice(int window, const WindowSlice& slice) {
    unrolled<-Rows::kBefore, Rows::kAfter + 1>([&](auto row) {
      constexpr int kRow = decltype(row)::value;
      const WindowRow& loaded = slice[kRow + Rows::kBefore];
      if constexpr (Along::kBefore > 0) add<kRow, -1>(window, loaded.before);
      add<kRow, 0>(window, loaded.own);
      if constexpr (Along::kAfter > 0) add<kRow, kWindows>(window, loaded.after);
    });
  }

  // Adds windows that start kRow rows and kFirst windows from the thread's own.
  template <int kRow, int kFirst, int kItems>
  __device__ __forceinline__ void add(int window, const Windows<kItems>& windows) {
    const uint32_t row_cells = tiling_.axis[2].input;
    const uint32_t slice_cells = tiling_.axis[1].input * row_cells;
    const uint32_t origin = first_cell_ + (window * Along::kStride - Along::kPadding) * slice_cells;
    // Channels go in pairs where one comparison can take two.
    constexpr int kStep = kCompact && kChannels > 1 ? 2 : 1;
#pragma unroll
    for (int item = 0; item < kItems; item += kStep) {
      const float2 values{static_cast<float>(windows.dy.at[item]), static_cast<float>(windows.dy.at[item + kStep - 1])};
      const auto index = static_cast<uint32_t>(windows.indices.at[item]);
#pragma unroll
      for (int tap = 0; tap < Along::kKernel * kTapsPerSlice; ++tap) {
        const int slice = tap / kTapsPerSlice;
        const int row = tap / Along::kKernel % Rows::kKernel + kRow * Rows::kStride - Rows::kPadding;
        const int cell = tap % Along::kKernel + (kFirst + item / kChannels) * Along::kStride - Along::kPadding;
        if (row < 0 || row >= Rows::kStride || cell < 0 || cell >= kCells) continue;
        const int sum = cell * kChannels + item % kChannels;
        if constexpr (kStep == 2) {
          const uint32_t word = load_pack<PackBits<kItems>, 1>(&windows.indices).at[0];
          add_where_equal(__byte_perm(word, 0, item == 0 ? 0x4140 : 0x4342), tap, values,
                          sums_[slice][row][sum], sums_[slice][row][sum + 1]);
        } else if (index == (kCompact ? tap : origin + slice * slice_cells + row * row_cells + cell)) {
          sums_[slice][row][sum] += values.x;
        }
      }
    }
  }

  // Whether one of the thread's own indices names an input element of its window.
  [[nodiscard]] __device__ __forceinline__ bool is_sound(int window, int lane, Index index) const {
    if constexpr (kCompact) {
      const uint32_t good = good_taps_[lane / kChannels] *
                            Along::taps_on_input(window, tiling_.axis[0].input, kTapsPerSlice);
      return index < 32 && (good >> index & 1U) != 0;
    } else {
      auto rest = static_cast<uint32_t>(index);
      const uint32_t tap = tiling_.input_sizes[1].take_digit(rest) - (tap_ + lane / kChannels) * Along::kStride;
      const uint32_t row = kHasRows ? tiling_.input_sizes[0].take_digit(rest) - row_ * Rows::kStride : 0;
      const uint32_t slice = rest - window * Along::kStride;
      return is_in_plane(index) & (tap + Along::kPadding < Along::kKernel) &
             (row + Rows::kPadding < Rows::kKernel) & (slice + Along::kPadding < Along::kKernel);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool is_in_plane(Index index) const {
    const auto& [march, rows, taps] = tiling_.axis;
    return !kCompact && static_cast<uint64_t>(index) < static_cast<uint32_t>(march.input * rows.input * taps.input);
  }

  __device__ __forceinline__ void check(int window, const Pack<Index, kLanes>& indices) {
    bool all_sound = true;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) all_sound = all_sound & is_sound(window, lane, indices.at[lane]);
    if (all_sound) return;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const Index index = indices.at[lane];
      if (is_sound(window, lane, index)) continue;
      if (!is_in_plane(index)) fault_.record(index);
      // Only an index's low half is compared with cells, so even a bad one may have been added.
      met_stray_ = met_stray_ || is_in_plane(static_cast<uint32_t>(index));
    }
  }

  // No later window reaches the first slices of this one.
  __device__ __forceinline__ void store_finished(int window) {
    const int row_pitch = tiling_.axis[2].input * pixel();
    const int slice_pitch = tiling_.axis[1].input * row_pitch;
#pragma unroll
    for (int slice = 0; slice < Along::kStride; ++slice) {
      const int cell = window * Along::kStride - Along::kPadding + slice;
      if (cell < windows_.begin * Along::kStride || cell >= windows_.end * Along::kStride) continue;
#pragma unroll
      for (int row = 0; row < Rows::kStride; ++row) {
        constexpr int kVector = kLaneAxis == LaneAxis::kRow ? kCells : kChannels;
#pragma unroll
        for (int vector = 0; vector < kCells * kChannels / kVector; ++vector) {
          Pack<T, kVector> pack;
#pragma unroll
          for (int i = 0; i < kVector; ++i) pack.at[i] = static_cast<T>(sums_[slice][row][vector * kVector + i]);
          store_pack(dx_ + (row * row_pitch + vector * pixel()), pack);
        }
      }
      dx_ += slice_pitch;
    }
#pragma unroll
    for (int slice = 0; slice < Along::kKernel; ++slice) {
      sums_[slice] = slice + Along::kStride < Along::kKernel ? sums_[slice + Along::kStride] : Slice{};
    }
  }

  using Slice = std::array<std::array<float, kCells * kChannels>, Rows::kStride>;

  const ColumnTiling& tiling_;
  const FaultSink& fault_;
  int row_;
  int tap_;
  Range<int> windows_;
  const T* dy_;
  const Index* index_;
  T* dx_;
  uint32_t first_cell_;           // the plane index of the thread's first cell in slice 0
  uint32_t good_taps_[kWindows];  // of a slice, as bits
  Slice sums_[Along::kKernel] = {};
  bool met_stray_ = false;
};

template <class Walker>
__global__ void __launch_bounds__(kColumnThreads, 3)
    gather_columns(const __grid_constant__ ColumnTiling tiling,
                   const __grid_constant__ GradientOperands data) {
  ColumnPlace place;
  const bool has_column = place_column(tiling, tiling.grid.tile_of(blockIdx.x), threadIdx.x,
                                       Walker::kForm.lane_axis, Walker::kForm.lanes, place);
  wait_for_previous_kernel();
  bool met_stray = has_column && Walker(tiling, place, data).walk();
  if constexpr (!Walker::kCompact) {
    met_stray = __syncthreads_or(met_stray) != 0;
    if (threadIdx.x == 0) data.stray_flags[blockIdx.x] = met_stray;
  }
}

}  // namespace pyops::cuda
