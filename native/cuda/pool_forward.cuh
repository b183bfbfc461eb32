// The tiled forward pooling kernel, for any reducer.
#pragma once

#include "common/kernel.h"
#include "cuda/pool_column.cuh"

namespace pyops::cuda {

struct ForwardOperands {
  const void* x;
  void* y;  // may be null if there is an index
  void* index;
};

// Where one column's results go, in shared or global memory.
struct Cursor {
  char* address;
  int64_t step;  // to the next output along the march
};

// A tile's part of one result.
class TileOutlet {
 public:
  __device__ __forceinline__ TileOutlet(const Outlet& outlet, const Tile& tile, void* array,
                                        int bytes)
      : outlet_(outlet),
        bytes_(bytes),
        first_(static_cast<char*>(array) + dot(tile.origin, outlet.layout.stride) * bytes) {}

  [[nodiscard]] __device__ __forceinline__ bool staged() const {
    return outlet_.shared_offset >= 0;
  }

  [[nodiscard]] __device__ __forceinline__ Cursor cursor(const Extent& place) const {
    const BoxLayout& layout = outlet_.layout;
    if (staged()) return {box() + dot(place, layout.pitch) * bytes_, layout.pitch[1] * bytes_};
    return {first_ + dot(place, layout.stride) * bytes_, layout.stride[1] * bytes_};
  }

  template <class T>
  __device__ __forceinline__ void flush(const Tile& tile) const {
    store_box(outlet_.layout, tile.extent, reinterpret_cast<const T*>(box()),
              reinterpret_cast<T*>(first_));
  }

 private:
  [[nodiscard]] __device__ __forceinline__ char* box() const {
    return shared_at<char>(outlet_.shared_offset + misalignment(first_, kChunkBytes));
  }

  const Outlet& outlet_;
  int bytes_;
  char* first_;
};

template <class T, int N>
__device__ __forceinline__ void store_indices(char* address, const int64_t (&indices)[N]) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.at[i] = static_cast<T>(indices[i]);
  *reinterpret_cast<Pack<T, N>*>(address) = pack;
}

// Finishes a column's windows, one after another, and stores them.
template <class Reducer, int kWords>
struct ResultWriter {
  using Words = Pack<typename Reducer::Word, kWords>;
  using States = std::array<typename Reducer::State, kWords>;
  static constexpr int kLanes = kWords * Reducer::kPerWord;

  const ForwardTiling& tiling;
  const SmallAxis& march;
  const Reducer& reducer;
  Cursor value;
  bool wants_value = true;
  Cursor index{};
  int64_t index_origin = 0;  // the plane index of the cross-section's first tap, in slice 0
  int cross_terms = 0;       // the cross-section's share of an average's divisor
  bool mending = false;      // replace only what isn't finite
  bool all_finite = true;

  __device__ __forceinline__ void operator()(int window, const States& states) {
    Words words;
    auto* stored = reinterpret_cast<Words*>(value.address);
    if constexpr (Reducer::kSums) {
      const int terms = cross_terms * march.divisor(window, tiling.count_include_pad);
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        words.at[w] = reducer.value(states[w], terms);
        all_finite = all_finite & Reducer::is_finite(words.at[w]);
      }
      if (Reducer::kCanOverflow && mending) {
        const Words before = *stored;
#pragma unroll
        for (int w = 0; w < kWords; ++w) {
          const bool sound = Reducer::is_finite(before.at[w]);
          words.at[w] = sound ? before.at[w] : reducer.rescued_value(states[w], terms);
        }
      }
    } else {
#pragma unroll
      for (int w = 0; w < kWords; ++w) words.at[w] = reducer.value(states[w]);
    }
    if (!Reducer::kHasCodes || wants_value) *stored = words;
    value.address += value.step;
    if constexpr (Reducer::kHasCodes) write_index(window, states);
  }

  __device__ __forceinline__ void write_index(int window, const States& states) {
    int64_t indices[kLanes];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      indices[lane] = Reducer::code(states[lane / Reducer::kPerWord], lane % Reducer::kPerWord);
    }
    if (tiling.index_bytes == 1) {
      store_indices<uint8_t>(index.address, indices);
    } else if (tiling.index_bytes == 2) {
      store_indices<uint16_t>(index.address, indices);
    } else {
      const int64_t origin = index_origin + march.start(window) * tiling.plane_stride[0];
#pragma unroll
      for (int64_t& found : indices) {
        // Each step to the next row or slice of taps skips the cells between.
        const uint32_t rows = tiling.taps[1].divide(static_cast<uint32_t>(found));
        const uint32_t slices = tiling.taps[0].divide(rows);
        found = origin + (static_cast<uint32_t>(found) * tiling.index_step[2] +
                          rows * tiling.index_step[1] + slices * tiling.index_step[0]);
      }
      if (tiling.index_bytes == 4) store_indices<int32_t>(index.address, indices);
      if (tiling.index_bytes == 8) store_indices<int64_t>(index.address, indices);
    }
    index.address += index.step;
  }
};

// Terms this much smaller can't overflow a sum of 2^16, and a power of two changes no rounding.
inline constexpr float kSafeScale = 0x1p-17F;

template <class Reducer, int kWords, int kShapeNumber>
__global__ void __launch_bounds__(kForwardThreads, kWords == 1 ? 4 : 3)
    pool_tiles(const __grid_constant__ ForwardTiling tiling, const IntegerOrder order,
               const ForwardOperands data) {
  using Element = typename Reducer::Element;
  using Walker = Column<Reducer, kWords, kShapeNumber>;
  constexpr int kLanes = kWords * Reducer::kPerWord;

  const Tile tile = tiling.grid.tile_of(blockIdx.x);
  Tile read = tile;
#pragma unroll
  for (int a = 1; a <= kSpatialAxes; ++a) {
    const Range<int> cells = cells_read(tiling.axis[a - 1], tile.origin[a], tile.extent[a]);
    read.origin[a] = cells.begin;
    read.extent[a] = cells.end - cells.begin;
  }
  const auto* x = static_cast<const Element*>(data.x);
  const int64_t first = dot(read.origin, tiling.input.stride);
  const Element* source = x + first;
  if constexpr (kLanes == 1) {
    source = start_box_load(tiling.input, read.extent, x, first, shared_at<Element>(0));
  }
  const TileOutlet values(tiling.value, tile, data.y, sizeof(Element));
  const TileOutlet indices(tiling.index, tile, data.index, tiling.index_bytes);
  const SmallAxis march = Walker::march_of(tiling);
  if constexpr (kLanes == 1) wait_for_boxes();

#pragma unroll 1
  for (int number = threadIdx.x; number < tiling.column_count; number += blockDim.x) {
    Extent place;
    Extent window;
    bool inside = true;
    uint32_t rest = number;
#pragma unroll
    for (int a = kInnerAxis; a >= 0; --a) {
      place[a] = a > 0 ? tiling.columns[a].take_digit(rest) : rest;
      place[a] *= a == kInnerAxis ? kLanes : a == 1 ? tiling.strip : 1;
      window[a] = tile.origin[a] + place[a];
      inside = inside & (place[a] < tile.extent[a]);
    }
    if (!inside) continue;
    const Range<int> windows{window[1],
                             window[1] + lesser(tiling.strip, tile.extent[1] - place[1])};
    const Walker column(tiling, source + (place[0] * tiling.input.pitch[0] + place[kInnerAxis]),
                        read.origin, window);
    Reducer reducer{};
    reducer.arguments = {order, 1.0F};
    ResultWriter<Reducer, kWords> writer{tiling, march, reducer, values.cursor(place)};
    if constexpr (Reducer::kHasCodes) {
      writer.wants_value = data.y != nullptr;
      writer.index = indices.cursor(place);
      writer.index_origin = tiling.axis[1].start(window[2]) * tiling.plane_stride[1] +
                            tiling.axis[2].start(window[3]);
    }
    if constexpr (Reducer::kSums) {
      writer.cross_terms = tiling.axis[1].divisor(window[2], tiling.count_include_pad) *
                           tiling.axis[2].divisor(window[3], tiling.count_include_pad);
    }
#pragma unroll 1
    while (true) {
      column.walk(reducer, windows, writer);
      if constexpr (Reducer::kSums) {
        if (Reducer::kCanOverflow && !writer.all_finite && !writer.mending) {
          writer.value.address -= (windows.end - windows.begin) * writer.value.step;
          writer.mending = true;
          reducer.arguments.scale = kSafeScale;
          continue;
        }
      }
      break;
    }
  }

  if constexpr (kLanes == 1) {
    if (!values.staged() && !indices.staged()) return;
    __syncthreads();
    if (values.staged() && data.y != nullptr) values.flush<Element>(tile);
    if constexpr (Reducer::kHasCodes) {
      if (indices.staged()) indices.flush<uint8_t>(tile);
    }
  }
}

using ForwardKernel = void (*)(ForwardTiling, IntegerOrder, ForwardOperands);

// A reducer's kernels for one window shape. Both sum in the same order.
struct ForwardKernels {
  ForwardKernel single;  // a thread takes one channel
  ForwardKernel packed;  // a thread takes `lanes`, where their number and the addresses allow
  int lanes;
};

template <class Single, class Packed, int kWords, int kFrom = 0>
ForwardKernels kernels_for(const WindowShape& shape) {
  if constexpr (kFrom + 1 < std::ssize(kWindowShapes)) {
    if (shape != kWindowShapes[kFrom]) return kernels_for<Single, Packed, kWords, kFrom + 1>(shape);
  }
  return {pool_tiles<Single, 1, kFrom>, pool_tiles<Packed, kWords, kFrom>,
          kWords * Packed::kPerWord};
}

// Each is a file of its own, so that they compile side by side.
ForwardKernels max_kernels(pyops_dtype dtype, const WindowShape& shape);
ForwardKernels argmax_kernels(pyops_dtype dtype, const WindowShape& shape);
ForwardKernels average_kernels(pyops_dtype dtype, const WindowShape& shape);

}  // namespace pyops::cuda
