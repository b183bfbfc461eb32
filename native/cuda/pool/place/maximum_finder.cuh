// Finds each window's maximum in a box of x, whose cells are first turned into signed integers
// that order as they do.
#pragma once

#include "cuda/pool/keys.cuh"
#include "cuda/pool/place/batch.cuh"
#include "cuda/pool/place/runs.cuh"
#include "cuda/pool/place/shared_address.cuh"

namespace pyops::cuda {

// Of the taps so far, which come from the last to the first.
template <class Key>
class BestTap {
 public:
  __device__ __forceinline__ void offer(Key key, int tap) {
    if (key < key_) return;
    key_ = key;
    tap_ = tap;
  }

  [[nodiscard]] __device__ __forceinline__ int tap() const { return tap_; }

 private:
  Key key_ = std::numeric_limits<Key>::min();
  int tap_ = 0;
};

template <class Key>
  requires(sizeof(Key) <= kPackedBytes)
class BestTap<Key> {
 public:
  __device__ __forceinline__ void offer(Key key, int tap) {
    word_ = greater(word_, key * kPackedNumbers + (kPackedNumbers - 1 - tap));
  }

  [[nodiscard]] __device__ __forceinline__ int tap() const { return ~word_ & (kPackedNumbers - 1); }

 private:
  int word_ = INT32_MIN;
};

// Its members are those of IndexFinder.
template <class T>
class MaximumFinder {
 public:
  static constexpr bool kFollowsIndex = false;

  __device__ __forceinline__ MaximumFinder(const PlacePlan& plan, const PlaceOperands& data,
                                           const BlockTile& tile)
      : plan_(plan), windows_(tile.windows) {
    const Tile& cells = tile.cells;
    const Tile& windows = tile.windows;
    Tile box = cells;
#pragma unroll
    for (int a = 1; a <= kSpatialAxes; ++a) {
      const SpanAxis& axis = plan.axis[a - 1];
      const int last = windows.origin[a] + windows.extent[a] - 1;
      const int start = axis.fixed_start(windows.origin[a]);
      const int stop = axis.fixed_start(last) + axis.extent;
      box.origin[a] = lesser(greater(start, 0), cells.origin[a]);
      box.extent[a] =
          greater(lesser(stop, axis.input), cells.origin[a] + cells.extent[a]) - box.origin[a];
      first_cell_ += (cells.origin[a] - box.origin[a]) * plan.pitch[a];
      first_tap_ += (start - box.origin[a]) * plan.pitch[a];
      is_padded_ = is_padded_ | (start < 0) | (stop > axis.input);
    }
    keys_ = start_loading_runs(plan.loaded, box.extent, static_cast<const Key*>(data.x),
                               position_of(box, plan.x_stride), shared_at<Key>(plan.parts.loaded));
  }

  [[nodiscard]] __device__ __forceinline__ int first_cell() const { return first_cell_; }

  __device__ __forceinline__ void get_ready() const {
    wait_for_boxes();
    if (std::is_integral_v<T> && plan_.is_signed) return;
    using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
#pragma unroll 2
    for (int i = plan_.parts.loaded + threadIdx.x * kChunkBytes; i < plan_.parts.notes;
         i += blockDim.x * kChunkBytes) {
      auto words = load_pack<Word, kPerChunk<Word>>(shared_at<Word>(i));
#pragma unroll
      for (Word& word : words.at) word = keys_of<T>(word);
      store_pack(shared_at<Word>(i), words);
    }
    __syncthreads();
  }

  template <class Visit>
  __device__ __forceinline__ void find(const WindowBatch& batch, const Visit& visit) const {
    const int first = first_tap_ + dot(batch.first, plan_.window_pitch);
    const auto start_of = [&](int n) { return first + batch.steps_to(n) * plan_.step_in_box; };
    PerWindow<SharedAddress<const Key>> starts;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) starts[n] = SharedAddress(keys_ + start_of(n));
    const auto key_at = [&](int n, int tap) { return starts[n][tap]; };
    PerWindow<BestTap<Key>> best;
    if (is_padded_) {
      const PerWindow<uint32_t> padding = taps_on_padding(batch);
      for_each_tap([&](int n, int tap, uint32_t bits) {
        if ((padding[n] & bits) == 0) best[n].offer(key_at(n, tap), tap);
      });
    } else {
      for_each_tap([&](int n, int tap, uint32_t /*bits*/) { best[n].offer(key_at(n, tap), tap); });
    }
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) visit(n, true, start_of(n) + best[n].tap());
  }

  __device__ __forceinline__ void finish() const { __syncthreads(); }

 private:
  using Key = KeyOf<T>;

  // Calls `visit(n, tap, bits)` from the last tap to the first, with its offset in the box.
  template <class Visit>
  __device__ __forceinline__ void for_each_tap(const Visit& visit) const {
    const auto along = [&](int a, int tap, uint32_t bits, const auto& inner) {
      const TapAxis& axis = plan_.taps[a];
      uint32_t bit = axis.last_bit;
      int offset = axis.last;
#pragma unroll 1
      for (int left = plan_.axis[a - 1].kernel; left > 0; --left, bit >>= 1, offset -= axis.pitch)
        inner(tap + offset, bits | bit);
    };
    along(1, 0, 0, [&](int slice, uint32_t of_slice) {
      along(2, slice, of_slice, [&](int row, uint32_t of_row) {
        along(3, row, of_row, [&](int tap, uint32_t bits) {
#pragma unroll
          for (int n = 0; n < kPlaceBatch; ++n) visit(n, tap, bits);
        });
      });
    });
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t taps_on_padding(int a, int window) const {
    return plan_.taps_on_padding[plan_.taps[a].entry_of(window)];
  }

  [[nodiscard]] __device__ __forceinline__ PerWindow<uint32_t> taps_on_padding(
      const WindowBatch& batch) const {
    const int walked = plan_.windows.axis;
    uint32_t across = 0;
    int window = 0;
#pragma unroll
    for (int a = 1; a <= kSpatialAxes; ++a) {
      if (a == walked) {
        window = windows_.origin[a] + batch.first[a];
      } else {
        across |= taps_on_padding(a, windows_.origin[a] + batch.first[a]);
      }
    }
    PerWindow<uint32_t> bits;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      const int own = window + batch.steps_to(n) * plan_.windows.spacing.divisor();
      bits[n] = settled(across | taps_on_padding(walked, own));
    }
    return bits;
  }

  const PlacePlan& plan_;
  const Tile& windows_;
  const Key* keys_;
  int first_cell_ = 0;
  int first_tap_ = 0;  // of the first window, in the box
  bool is_padded_ = false;
};

}  // namespace pyops::cuda
