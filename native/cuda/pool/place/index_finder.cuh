// Finds the cell that each window's index names.
#pragma once

#include "common/pool_plain.h"
#include "cuda/pool/place/batch.cuh"

namespace pyops::cuda {

// Of the axis that this digit of an index counts along.
__device__ __forceinline__ int of_digit(const IndexRule& rule, const Extent& sizes, int digit) {
  if (digit == 0 || rule.joined == 0) return sizes[digit + 1];
  return digit == 1 || rule.joined == 1 ? sizes[digit] : sizes[1];
}

// A tile, for each digit.
struct DigitBounds {
  __device__ __forceinline__ static DigitBounds of(const PlacePlan& plan, const BlockTile& tile) {
    DigitBounds bounds;
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      const int unit = a == kSpatialAxes - 1 ? plan.index.row_cells : 1;
      bounds.origin[a] = of_digit(plan.index, tile.cells.origin, a) * unit;
      bounds.extent[a] = of_digit(plan.index, tile.cells.extent, a) * unit;
      bounds.first_window[a] = of_digit(plan.index, tile.windows.origin, a);
    }
    return bounds;
  }

  std::array<uint32_t, kSpatialAxes> origin;
  std::array<uint32_t, kSpatialAxes> extent;
  std::array<int, kSpatialAxes> first_window;
};

// A tile, in the words of PackedTaps.
struct PackedBounds {
  __device__ __forceinline__ static PackedBounds of(const PlacePlan& plan, const BlockTile& tile) {
    const PackedTaps& taps = plan.index.taps;
    PackedBounds bounds{taps.guards, 0, 2 * taps.guards, 0, 2 * taps.guards};
#pragma unroll
    for (int a = 0; a < kSpatialAxes; ++a) {
      const SpanAxis& axis = plan.axis[a];
      const int origin = tile.cells.origin[a + 1];
      const int extent = tile.cells.extent[a + 1];
      const uint32_t start = axis.fixed_start(tile.windows.origin[a + 1]) - origin;
      bounds.first_word += start * taps.unit[a];
      bounds.first_place += start * plan.pitch[a + 1];
      bounds.last_of_tile += (extent - 1) * taps.unit[a];
      bounds.first_of_plane -= lesser(origin, axis.extent) * taps.unit[a];
      bounds.last_of_plane +=
          (lesser(axis.input - origin, extent + axis.extent) - 1) * taps.unit[a];
    }
    return bounds;
  }

  // Of the first window's first tap.
  uint32_t first_word;
  uint32_t first_place;
  // A word's distances from these keep their guards if its cell is between them.
  uint32_t last_of_tile;
  uint32_t first_of_plane;
  uint32_t last_of_plane;
};

union alignas(kChunkBytes) IndexBounds {
  DigitBounds digits;
  PackedBounds packed;
};
static_assert(sizeof(IndexBounds) == kIndexBoundsBytes);

// With `kMayAdapt`, it takes the wide marks of long adaptive axes too. With `kParks`, the bounds
// wait in shared memory, as a parked tile does.
template <bool kMayAdapt, bool kParks = true>
class IndexFinder {
 public:
  static constexpr bool kFollowsIndex = true;

  __device__ __forceinline__ IndexFinder(const PlacePlan& plan, const PlaceOperands& data,
                                         const BlockTile& tile)
      : plan_(plan),
        data_(data),
        index_(
            settled_global(static_cast<const char*>(data.index) + tile.in_y * plan.index.bytes)) {
    prefetch_windows(plan, tile.windows, index_, plan.index.bytes);
    if (kParks && threadIdx.x != 0) return;
    if (plan.index.is_packed) {
      bounds().packed = PackedBounds::of(plan, tile);
    } else {
      bounds().digits = DigitBounds::of(plan, tile);
    }
  }

  // Where the tile's first cell is in the box.
  [[nodiscard]] __device__ __forceinline__ int first_cell() const { return 0; }

  // The whole block calls this before it finds anything, if the bounds are parked.
  __device__ __forceinline__ void get_ready() const { __syncthreads(); }

  [[nodiscard]] __device__ __forceinline__ PerWindow<uint32_t> load(
      const WindowBatch& batch) const {
    PerWindow<uint32_t> indices;
    if (plan_.index.bytes == 8) {
      const PerWindow<uint64_t> wide = batch.load(reinterpret_cast<const uint64_t*>(index_));
#pragma unroll
      for (int n = 0; n < kPlaceBatch; ++n)
        indices[n] = wide[n] >> 32 == 0 ? static_cast<uint32_t>(wide[n]) : kBad;
    } else if (plan_.index.bytes == 4) {
      indices = batch.load(reinterpret_cast<const uint32_t*>(index_));
    } else if (plan_.index.bytes == 2) {
      indices = batch.load<uint16_t, uint32_t>(reinterpret_cast<const uint16_t*>(index_));
    } else {
      indices = batch.load<uint8_t, uint32_t>(reinterpret_cast<const uint8_t*>(index_));
    }
    if (plan_.index.renumbering.is_needed()) {
#pragma unroll
      for (uint32_t& index : indices) index = plan_.index.renumbering(index);
    }
    return indices;
  }

  // Calls `visit(n, is_ours, place)` for each window of the batch: whether it names a cell of the
  // tile, and where in the box that is. Gives a bit for each that names no cell of its own.
  template <class Visit>
  __device__ __forceinline__ uint32_t find(const WindowBatch& batch, const Visit& visit) {
    return find(batch, load(batch), visit);
  }

  template <class Visit>
  __device__ __forceinline__ uint32_t find(const WindowBatch& batch,
                                           const PerWindow<uint32_t>& indices, const Visit& visit) {
    const IndexRule& rule = plan_.index;
    uint32_t misses;
    if (rule.is_packed) {
      misses = rule.first_axis == 1 ? follow_taps<1>(batch, indices, visit)
                                    : follow_taps<0>(batch, indices, visit);
    } else if (kMayAdapt && rule.has_wide_marks) {
      misses = follow<0, uint64_t>(batch, indices, visit);
    } else if (rule.first_axis == 2) {
      misses = follow<2, uint32_t>(batch, indices, visit);
    } else if (rule.first_axis == 1 && !rule.compact) {
      misses = follow<1, uint32_t>(batch, indices, visit);
    } else {
      misses = follow<0, uint32_t>(batch, indices, visit);
    }
    report(batch, misses);
    return misses;
  }

  // The whole block calls this when it has found all, and meets at a barrier. Tells whether it
  // met a stray that no later launch will see to.
  __device__ __forceinline__ bool finish() const {
    const bool met_stray = __syncthreads_or(met_stray_) != 0;
    if (plan_.needs_repair && threadIdx.x == 0)
      static_cast<uint8_t*>(data_.workspace)[blockIdx.x] = met_stray;
    return met_stray && !plan_.needs_repair;
  }

  // The cell of its plane that the window at this offset names, if that is below the rule's limit.
  [[nodiscard]] __device__ __forceinline__ uint64_t cell_named_at(uint32_t offset) const {
    const IndexRule& rule = plan_.index;
    const int64_t index = load_index(index_, rule.bytes, offset);
    return rule.renumbering.is_needed() ? rule.renumbering(index) : index;
  }

 private:
  static constexpr uint32_t kBad = UINT32_MAX;

  [[nodiscard]] __device__ __forceinline__ IndexBounds& bounds() const {
    return kParks ? *shared_at<IndexBounds>(plan_.parts.bounds) : own_bounds_;
  }

  template <int kFirstAxis, class Mark, class Visit>
  __device__ __forceinline__ uint32_t follow(const WindowBatch& batch,
                                             const PerWindow<uint32_t>& indices,
                                             const Visit& visit) const {
    const IndexRule& rule = plan_.index;
    std::array<Mark, kSpatialAxes> biases;
    const DigitBounds bounds = this->bounds().digits;
#pragma unroll
    for (int a = kFirstAxis; a < kSpatialAxes; ++a) {
      // Three digits mean that no axes are joined.
      const int window = bounds.first_window[a] +
                         (kFirstAxis == 0 ? batch.first[a + 1] : of_digit(rule, batch.first, a));
      biases[a] = static_cast<Mark>(int64_t{window} * rule.axis[a].slope + rule.axis[a].bias);
    }
    const uint32_t plane =
        batch.first[kOuterAxis] * plan_.pitch[kOuterAxis] + batch.first[kInnerAxis];
    uint32_t misses = 0;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      const uint32_t steps = batch.steps_to(n);
      uint32_t rest = indices[n];
      bool is_ours = rest < rule.limit;
      bool hits = is_ours;
      std::array<uint32_t, kSpatialAxes> cell;
#pragma unroll
      for (int a = kSpatialAxes - 1; a >= kFirstAxis; --a) {
        const IndexAxis& axis = rule.axis[a];
        const uint32_t digit = a > kFirstAxis ? axis.digits.take_digit(rest) : rest;
        const Mark mark =
            Mark{digit} * axis.scale + (steps * static_cast<Mark>(axis.step) + biases[a]);
        hits = hits & (mark < axis.limit);
        cell[a] = kFirstAxis != 1 && rule.compact ? static_cast<uint32_t>(mark) : digit;
      }
      if (!hits) misses |= 1U << n;
      uint32_t place = plane + steps * plan_.step_in_box;
#pragma unroll
      for (int a = kSpatialAxes - 1; a >= kFirstAxis; --a) {
        const uint32_t along = cell[a] - bounds.origin[a];
        is_ours = is_ours & (along < bounds.extent[a]);
        place += along * rule.axis[a].pitch;
      }
      visit(n, is_ours, place);
    }
    return misses;
  }

  // The same for a compact index, with all coordinates in one word.
  template <int kFirstAxis, class Visit>
  __device__ __forceinline__ uint32_t follow_taps(const WindowBatch& batch,
                                                  const PerWindow<uint32_t>& indices,
                                                  const Visit& visit) const {
    const PackedTaps& taps = plan_.index.taps;
    const PackedBounds bounds = this->bounds().packed;
    const uint32_t first_word = bounds.first_word + wrapping_dot(batch.first, taps.word_pitch);
    const uint32_t first_place = bounds.first_place + wrapping_dot(batch.first, taps.box_pitch);
    uint32_t misses = 0;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      const uint32_t steps = batch.steps_to(n);
      uint32_t word = first_word + steps * taps.word_step;
      uint32_t place = first_place + steps * taps.box_step;
#pragma unroll
      for (int q = 0; q < kSpatialAxes - kFirstAxis; ++q) {
        const uint32_t quotient =
            q == 0 ? indices[n] : __umulhi(indices[n], taps.reciprocals[q - 1]);
        word += quotient * taps.in_word[q];
        place += quotient * taps.in_box[q];
      }
      const bool is_tap = indices[n] < plan_.index.limit;
      const auto is_within = [&](uint32_t first, uint32_t last) {
        return is_tap & ((~((word - first) & (last - word)) & taps.guards) == 0);
      };
      if (!is_within(bounds.first_of_plane, bounds.last_of_plane)) misses |= 1U << n;
      visit(n, is_within(0, bounds.last_of_tile), place);
    }
    return misses;
  }

  // Records the bad indices among these, and notes any that is in another window instead.
  __device__ __forceinline__ void report(const WindowBatch& batch, uint32_t misses) {
    const IndexRule& rule = plan_.index;
#pragma unroll 1
    for (; misses != 0; misses &= misses - 1) {
      const int64_t index = load_index(index_, rule.bytes, batch.offset(__ffs(misses) - 1));
      const bool is_stray = !rule.compact && static_cast<uint64_t>(index) < rule.limit;
      if (!is_stray) data_.fault.record(index);
      met_stray_ = met_stray_ | is_stray;
    }
  }

  const PlacePlan& plan_;
  const PlaceOperands& data_;
  mutable IndexBounds own_bounds_{};
  const char* index_;  // of the first window
  bool met_stray_ = false;
};

}  // namespace pyops::cuda
