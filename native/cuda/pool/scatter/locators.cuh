// Where the indices of the max gradient point, among the sums of a tile.
#pragma once

#include "common/kernel.h"
#include "cuda/box.cuh"
#include "cuda/pool/scatter/tiling.h"

namespace pyops::cuda {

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
};

// A locator serves one thread for one tile. Its PerTile part is the same for the whole block; there
// `lead` is the input coordinate of the first window's first tap, and `first_sum` is where the
// tile's first cell is summed. kAbsent stands in for the index of a window that doesn't exist.

template <class Index, int kSumBytes>
class PlaneLocator {
 public:
  using Value = Index;
  static constexpr Value kAbsent = -1;

  struct PerTile {
    Triple origin;
    Triple start;  // of the first window, in the tile
    int first_sum;
  };

  static __device__ __forceinline__ PerTile per_tile(const ScatterTiling& /*tiling*/,
                                                     const Tile& tile, const Triple& lead,
                                                     int first_sum) {
    PerTile shared{{}, {}, first_sum};
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      shared.origin[a] = tile.origin[a + 1];
      shared.start[a] = lead[a] - tile.origin[a + 1];
    }
    return shared;
  }

  __device__ __forceinline__ PlaneLocator(const ScatterTiling& tiling, const PerTile& shared,
                                          const Extent& extent, const Shift& seat)
      : tiling_(tiling), sum_(shared.first_sum + seat.by_axis.sum), origin_(shared.origin) {
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      extent_[a] = extent[a + 1];
      start_[a] = shared.start[a] + seat.by_axis.start[a];
    }
  }

  __device__ __forceinline__ void expect(bool present) { unplaced_ += present ? 1 : 0; }

  __device__ __forceinline__ Location locate(Value index, const Shift& step) {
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
    unplaced_ -= in_window ? 1 : 0;
    return {static_cast<int>(sum_ + shift.sum + cell * kSumBytes), in_tile && in_window};
  }

  // Records any bad index, and tells whether a good one was outside its window. `for_each_index`
  // goes over the thread's indices again.
  template <class ForEach>
  __device__ __forceinline__ bool report(const FaultSink& fault, const ForEach& for_each_index) {
    if (unplaced_ == 0) return false;
    for_each_index([&](Value index) {
      if (is_in_plane(index)) return;
      fault.record(index);
      --unplaced_;
    });
    return unplaced_ > 0;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool is_in_plane(Value index) const {
    return static_cast<std::make_unsigned_t<Index>>(index) <= tiling_.plane_last;
  }

  const ScatterTiling& tiling_;
  int sum_;
  Triple origin_;
  std::array<uint32_t, kSpatialAxes> extent_;
  Triple start_;      // of the seat's window, in the tile
  int unplaced_ = 0;  // indices that were expected but not found in their windows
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
  using Value = int;
  static constexpr Value kAbsent = -1;

  struct PerTile {
    Range<uint32_t> tile;  // as biases of packed cells
    Range<uint32_t> plane;
    int sum;  // of the first window's first tap
  };

  static __device__ __forceinline__ PerTile per_tile(const ScatterTiling& tiling, const Tile& tile,
                                                     const Triple& lead, int first_sum) {
    Range<Triple> in_tile;
    Range<Triple> in_plane;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      in_tile.begin[a] = tile.origin[a + 1] - lead[a];
      in_tile.end[a] = in_tile.begin[a] + tile.extent[a + 1];
      in_plane.begin[a] = -lead[a];
      in_plane.end[a] = tiling.axis[a].input - lead[a];
      first_sum -= in_tile.begin[a] * tiling.sums.pitch[a + 1] * kSumBytes;
    }
    const auto biases = [&](const Range<Triple>& bounds) {
      return Range<uint32_t>{tiling.cell.bias(bounds.begin) + kNever, tiling.cell.bias(bounds.end)};
    };
    return {biases(in_tile), biases(in_plane), first_sum};
  }

  __device__ __forceinline__ CompactLocator(const ScatterTiling& tiling, const PerTile& shared,
                                            const Extent& /*extent*/, const Shift& seat)
      : tiling_(tiling), shared_(shared), seat_cell_(seat.packed.cell) {
    shared_.sum += seat.packed.sum;
  }

  __device__ __forceinline__ void expect(bool /*present*/) {}

  __device__ __forceinline__ Location locate(Value index, const Shift& step) {
    const Tap tap =
        whole(shared_at<Tap>(tiling_.taps_offset)[lesser<uint32_t>(index, tiling_.taps)]);
    const Shift::Packed shift = whole(step.packed);
    const uint32_t cell = seat_cell_ + shift.cell + tap.cell;
    const auto within = [&](Range<uint32_t> biases) {
      return ((~(cell + biases.begin) | (cell + biases.end)) & tiling_.cell.guards) == 0;
    };
    if (!within(shared_.plane)) bad_index_ = greater(bad_index_, index);
    return {shared_.sum + shift.sum + tap.sum, within(shared_.tile)};
  }

  // A compact index can't stray: outside its window it is bad.
  template <class ForEach>
  __device__ __forceinline__ bool report(const FaultSink& fault, const ForEach& /*unused*/) const {
    if (bad_index_ != kAbsent) fault.record(bad_index_);
    return false;
  }

 private:
  const ScatterTiling& tiling_;
  PerTile shared_;
  uint32_t seat_cell_;
  int bad_index_ = kAbsent;
};

}  // namespace pyops::cuda
