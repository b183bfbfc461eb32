// Maxima are found along a row, across rows and then along the march, and dy goes back the same
// way. Within a slice, neighbours trade a key that is on its way in for a share that is on its way
// out, a few slices behind.
#include "cuda/pool/keys.cuh"
#include "cuda/pool/retrace/slices.h"

namespace pyops::cuda {
namespace {

constexpr int kMarch = SliceTiling::kMarch;
constexpr int kCells = SliceTiling::kCellsPerThread;

constexpr int kBelowAllKeys = INT32_MIN;

// A byte of flags for each cell of a thread.
constexpr uint32_t kExists = 1;
constexpr uint32_t kIsCentre = 2;
constexpr uint32_t kIsOwn = 4;

// Which neighbour won, if any, along a row and then across rows.
constexpr uint32_t kBefore = 1;
constexpr uint32_t kAfter = 2;
constexpr int kBitsPerAxis = 2;
constexpr int kBitsPerSlice = 2 * kBitsPerAxis;

// In one instruction, where the compiler would shift first.
__device__ __forceinline__ bool has_any(uint32_t word, uint32_t bits) {
  return settled(word & bits) != 0;
}

// The first of equals wins.
struct Winner {
  __device__ __forceinline__ Winner(int first, int middle, int last)
      : key(greater(greater(first, middle), last)),
        is_first(first == settled(key)),
        is_last(!is_first & (middle != settled(key))) {}

  int key;
  bool is_first;
  bool is_last;
};

template <class T, bool kHasRows>
class SliceRetracer {
 public:
  __device__ __forceinline__ SliceRetracer(const SliceTiling& tiling, const T* x, const T* dy,
                                           T* dx)
      : tiling_(tiling),
        first_place_(
            settled(threadIdx.x / kWarpSize * kWarpSize * kCells + threadIdx.x % kWarpSize)) {
    const Tile tile = tiling.grid.tile_of(blockIdx.x);
    own_ = {tile.origin[kMarch], tile.origin[kMarch] + tile.extent[kMarch]};
    read_ = {greater(own_.begin - SliceTiling::kHalo, 0),
             lesser(own_.end + SliceTiling::kHalo, tiling.input[kMarch])};
    // Offsets count from the first cell and window that exist.
    Extent first_cell;
    Extent first_window;
#pragma unroll
    for (int a = 0; a < kBoxAxes; ++a) {
      first_cell[a] = greater(tile.origin[a] - tiling.halo[a], 0);
      first_window[a] =
          lesser(greater(first_cell[a] - tiling.first_centre[a], 0), tiling.output[a] - 1);
    }
    first_cell[kMarch] = read_.begin;
    first_window[kMarch] = read_.begin - 1 - tiling.first_centre[kMarch];
    x_ = x + dot(first_cell, tiling.x_stride);
    dy_ = dy + dot(first_window, tiling.y_stride);
    dx_ = dx + (dot(first_cell, tiling.x_stride) - kLag * tiling.x_stride[kMarch]);
#pragma unroll
    for (int n = 0; n < kCells; ++n) locate(n, tile, first_cell, first_window);
    lay_guard</*kAcrossRows=*/false>();
    if constexpr (kHasRows) lay_guard</*kAcrossRows=*/true>();
    flags_ = settled(flags_);
  }

  __device__ __forceinline__ void march() {
    load_x(read_.begin);
#pragma unroll 1
    for (int slice = read_.begin; slice < own_.end + kLag; ++slice) {
      load_dy(slice - 1);
      const uint32_t flags = flags_if(slice < read_.end);
      Each<int> keys;
#pragma unroll
      for (int n = 0; n < kCells; ++n) {
        keys[n] = has(flags, n, kExists) ? key_of(cells_[n].x) : kBelowAllKeys;
        cells_[n].winners <<= kBitsPerSlice;
      }
      load_x(slice + 1);
      trade</*kAcrossRows=*/false>(keys, leaving_);
      store(slice - kLag);
      if constexpr (kHasRows) {
        trade</*kAcrossRows=*/true>(keys, finished_);
        leaving_ = finished_;
      } else {
        __syncthreads();
      }
      share_among_slices(keys, kHasRows ? finished_ : leaving_);
    }
  }

 private:
  template <class Item>
  using Each = std::array<Item, kCells>;
  using Share = std::conditional_t<std::is_integral_v<T>, uint32_t, float>;

  // The slices from the one that is read to the one that is stored.
  static constexpr int kLag = kHasRows ? 4 : 3;

  struct alignas(8) Message {
    int key;
    Share share;
  };

  struct Cell {
    uint32_t in_x;
    uint32_t in_y;
    uint32_t x = 0;
    T dy{};
    uint32_t winners = 0;  // of the last few slices
    // The maxima around the cell in the two slices before, and what they have won so far.
    int keys[2]{kBelowAllKeys, kBelowAllKeys};
    Share shares[2]{};
  };

  __device__ __forceinline__ void locate(int n, const Tile& tile, const Extent& first_cell,
                                         const Extent& first_window) {
    uint32_t rest = first_place_ + n * kWarpSize;
    uint32_t in_x = 0;
    uint32_t in_y = 0;
    bool exists = true;
    bool is_centre = true;
    bool is_own = true;
#pragma unroll
    for (int a = kInnerAxis; a >= 0; --a) {
      if (a == kMarch || (a == kMarch + 1 && !kHasRows)) continue;
      const uint32_t in_tile = (a > 0 ? tiling_.box[a].take_digit(rest) : rest) - tiling_.halo[a];
      const uint32_t cell = tile.origin[a] + in_tile;
      const uint32_t window = cell - tiling_.first_centre[a];
      in_x += (cell - first_cell[a]) * static_cast<uint32_t>(tiling_.x_stride[a]);
      in_y += (window - first_window[a]) * static_cast<uint32_t>(tiling_.y_stride[a]);
      const bool is_within = in_tile < static_cast<uint32_t>(tile.extent[a]);
      is_own = is_own & is_within;
      exists =
          exists & (a == kOuterAxis ? is_within : cell < static_cast<uint32_t>(tiling_.input[a]));
      is_centre = is_centre & exists & (window < static_cast<uint32_t>(tiling_.output[a]));
    }
    cells_[n].in_x = settled(exists ? in_x : 0);
    cells_[n].in_y = settled(is_centre ? in_y : 0);
    flags_ |= ((exists ? kExists : 0) | (is_centre ? kIsCentre : 0) | (is_own ? kIsOwn : 0))
              << 8 * n;
  }

  // The flags, or none.
  [[nodiscard]] __device__ __forceinline__ uint32_t flags_if(bool holds) const {
    return settled(holds ? flags_ : 0);
  }

  static __device__ __forceinline__ bool has(uint32_t flags, int n, uint32_t flag) {
    return has_any(flags, flag << 8 * n);
  }

  [[nodiscard]] __device__ __forceinline__ int key_of(uint32_t cell) const {
    if (std::is_integral_v<T> && tiling_.is_signed) return static_cast<KeyOf<T>>(cell);
    return static_cast<KeyOf<T>>(keys_of<T>(cell));
  }

  __device__ __forceinline__ void load_x(int slice) {
    const auto* x = settled_global(reinterpret_cast<const BitsOf<T>*>(x_));
    x_ += tiling_.x_stride[kMarch];
    if (slice >= read_.end) return;
#pragma unroll
    for (Cell& cell : cells_) cell.x = x[cell.in_x];
  }

  __device__ __forceinline__ void load_dy(int centre) {
    const uint32_t window = centre - tiling_.first_centre[kMarch];
    const uint32_t flags =
        flags_if(window < static_cast<uint32_t>(tiling_.output[kMarch]) && centre <= own_.end);
    const T* dy = settled_global(dy_);
#pragma unroll
    for (int n = 0; n < kCells; ++n)
      cells_[n].dy = has(flags, n, kIsCentre) ? dy[cells_[n].in_y] : T{};
    dy_ += tiling_.y_stride[kMarch];
  }

  __device__ __forceinline__ void store(int slice) {
    const uint32_t flags = flags_if(slice >= own_.begin);
    T* dx = settled_global(dx_);
#pragma unroll
    for (int n = 0; n < kCells; ++n) {
      if (has(flags, n, kIsOwn)) dx[cells_[n].in_x] = static_cast<T>(leaving_[n]);
    }
    dx_ += tiling_.x_stride[kMarch];
  }

  template <bool kAcrossRows>
  [[nodiscard]] __device__ __forceinline__ const SliceTiling::Post& post() const {
    return tiling_.posts[kAcrossRows ? 1 : 0];
  }

  // The cells at both ends of the box read it. It lies between the messages backwards and forwards.
  template <bool kAcrossRows>
  __device__ __forceinline__ void lay_guard() const {
    Message* guard = shared_at<Message>(post<kAcrossRows>().backwards) + blockDim.x * kCells;
#pragma unroll 1
    for (int i = threadIdx.x; i < post<kAcrossRows>().pitch; i += blockDim.x)
      guard[i] = {kBelowAllKeys, Share{}};
  }

  // Along one axis of a slice, each key becomes the greatest of three, and each share goes to the
  // cell that won when its own slice was here.
  template <bool kAcrossRows>
  __device__ __forceinline__ void trade(Each<int>& keys, Each<Share>& shares) {
    constexpr int kShift = kAcrossRows ? kBitsPerAxis : 0;
    constexpr int kOldShift = kShift + (kAcrossRows ? kLag - 1 : kLag) * kBitsPerSlice;
    const SliceTiling::Post& axis = post<kAcrossRows>();
    Message* backwards = shared_at<Message>(axis.backwards) + first_place_;
    Message* forwards = shared_at<Message>(axis.forwards) + first_place_;
#pragma unroll
    for (int n = 0; n < kCells; ++n) {
      const bool before_won = has_any(cells_[n].winners, kBefore << kOldShift);
      const bool after_won = has_any(cells_[n].winners, kAfter << kOldShift);
      backwards[n * kWarpSize] = {keys[n], before_won ? shares[n] : Share{}};
      forwards[n * kWarpSize] = {keys[n], after_won ? shares[n] : Share{}};
      if (before_won | after_won) shares[n] = {};
    }
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kCells; ++n) {
      const Message before = load_pack<Message, 1>(forwards - axis.pitch + n * kWarpSize).at[0];
      const Message after = load_pack<Message, 1>(backwards + axis.pitch + n * kWarpSize).at[0];
      const Winner winner(before.key, keys[n], after.key);
      if (winner.is_first) cells_[n].winners = settled(cells_[n].winners + (kBefore << kShift));
      if (winner.is_last) cells_[n].winners = settled(cells_[n].winners + (kAfter << kShift));
      keys[n] = winner.key;
      shares[n] = before.share + shares[n] + after.share;
    }
  }

  // For the windows that end in this slice. The one where they begin then has all its shares.
  __device__ __forceinline__ void share_among_slices(const Each<int>& keys, Each<Share>& finished) {
#pragma unroll
    for (int n = 0; n < kCells; ++n) {
      Cell& cell = cells_[n];
      const auto dy = static_cast<Share>(cell.dy);
      const Winner winner(cell.keys[0], cell.keys[1], keys[n]);
      finished[n] = winner.is_first ? cell.shares[0] + dy : cell.shares[0];
      cell.shares[0] = winner.is_first | winner.is_last ? cell.shares[1] : cell.shares[1] + dy;
      cell.shares[1] = winner.is_last ? dy : Share{};
      cell.keys[0] = cell.keys[1];
      cell.keys[1] = keys[n];
    }
  }

  const SliceTiling& tiling_;
  int first_place_;  // in the box; the thread's other cells are a warp apart
  Range<int> own_;   // slices
  Range<int> read_;
  const T* x_;
  const T* dy_;
  T* dx_;
  uint32_t flags_ = 0;
  Each<Cell> cells_;
  Each<Share> finished_{};  // still to go across rows
  Each<Share> leaving_{};   // still to go along a row
};

template <class T, bool kHasRows>
__global__ void __launch_bounds__(SliceTiling::kMostThreads, 1)
    retrace_slices(const __grid_constant__ SliceTiling tiling, const void* x, const void* dy,
                   void* dx) {
  SliceRetracer<T, kHasRows>(tiling, static_cast<const T*>(x), static_cast<const T*>(dy),
                             static_cast<T*>(dx))
      .march();
}

using SliceKernel = void (*)(SliceTiling, const void*, const void*, void*);

}  // namespace

Launch prepare_slice_retrace(const SliceTiling& tiling, pyops_dtype dtype, pyops_device device) {
  const SliceKernel kernel = visit_summable(dtype, [&]<class Stored>(Stored) -> SliceKernel {
    using T = Native<Stored>;
    if constexpr (sizeof(T) == 2 || std::is_same_v<T, float>)
      return tiling.has_rows ? retrace_slices<T, true> : retrace_slices<T, false>;
    return nullptr;
  });
  allow_shared_bytes(kernel, tiling.shared_bytes, device);
  return Launch{[kernel, tiling](const Call& call) {
    launch(kernel, {tiling.grid.count(), tiling.threads, tiling.shared_bytes}, call.stream, tiling,
           call.data[0], call.data[1], call.data[2]);
  }};
}

}  // namespace pyops::cuda
