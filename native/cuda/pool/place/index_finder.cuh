// Finds the cell that each window's index names.
#pragma once

#include "common/pool_plain.h"
#include "cuda/pool/place/batch.cuh"

namespace pyops::cuda {

// With `kMayAdapt`, it takes the wide marks of long adaptive axes too.
template <bool kMayAdapt>
class IndexFinder {
 public:
  static constexpr bool kFollowsIndex = true;

  __device__ __forceinline__ IndexFinder(const PlacePlan& plan, const PlaceOperands& data,
                                         const BlockTile& tile)
      : plan_(plan),
        data_(data),
        cells_(tile.cells),
        windows_(tile.windows),
        index_(
            settled_global(static_cast<const char*>(data.index) + tile.in_y * plan.index.bytes)) {
    if (plan.index.roams) cells_.extent[kSpatialAxes] = static_cast<int>(plan.index.limit);
    prefetch_windows(plan, tile.windows, index_, plan.index.bytes);
  }

  // Where the tile's first cell is in the box.
  [[nodiscard]] __device__ __forceinline__ int first_cell() const { return 0; }

  // The whole block calls this before it finds anything.
  __device__ __forceinline__ void get_ready() const { __syncthreads(); }

  // Calls `visit(n, is_ours, place)` for each window of the batch: whether it names a cell of the
  // tile, and where in the box that is. Gives a bit for each that names no cell of its own.
  template <class Visit>
  __device__ __forceinline__ uint32_t find(const WindowBatch& batch, const Visit& visit) {
    const PerWindow<uint32_t> indices = load(batch);
    const IndexRule& rule = plan_.index;
    uint32_t misses;
    if (kMayAdapt && rule.has_wide_marks) {
      misses = follow<0, uint64_t>(batch, indices, visit);
    } else if (rule.first_axis == 2) {
      misses = follow<2, uint32_t>(batch, indices, visit);
    } else if (rule.first_axis == 1) {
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
    if (data_.stray_flags != nullptr && threadIdx.x == 0) data_.stray_flags[blockIdx.x] = met_stray;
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

  template <int kFirstAxis, class Mark, class Visit>
  __device__ __forceinline__ uint32_t follow(const WindowBatch& batch,
                                             const PerWindow<uint32_t>& indices,
                                             const Visit& visit) const {
    const IndexRule& rule = plan_.index;
    std::array<Mark, kSpatialAxes> biases;
#pragma unroll
    for (int a = kFirstAxis; a < kSpatialAxes; ++a) {
      const int window = windows_.origin[a + 1] + batch.first[a + 1];
      biases[a] = static_cast<Mark>(int64_t{window} * rule.axis[a].slope + rule.axis[a].bias);
    }
    const uint32_t plane =
        batch.first[kOuterAxis] * plan_.pitch[kOuterAxis] + batch.first[kInnerAxis];
    uint32_t misses = 0;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      const uint32_t steps = batch.steps_to(n);
      uint32_t rest = indices[n];
      bool hits = rest < rule.limit;
      std::array<uint32_t, kSpatialAxes> cell;
#pragma unroll
      for (int a = kSpatialAxes - 1; a >= kFirstAxis; --a) {
        const IndexAxis& axis = rule.axis[a];
        const uint32_t digit = a > kFirstAxis ? axis.digits.take_digit(rest) : rest;
        const Mark mark =
            Mark{digit} * axis.scale + (steps * static_cast<Mark>(axis.step) + biases[a]);
        hits = hits & (mark < axis.limit);
        cell[a] = rule.compact ? static_cast<uint32_t>(mark) : digit;
      }
      if (!hits) misses |= 1U << n;
      bool is_ours = hits;
      uint32_t place = plane + steps * plan_.step_in_box;
#pragma unroll
      for (int a = kSpatialAxes - 1; a >= kFirstAxis; --a) {
        const uint32_t along = cell[a] - cells_.origin[a + 1];
        is_ours = is_ours & (along < static_cast<uint32_t>(cells_.extent[a + 1]));
        place += along * plan_.pitch[a + 1];
      }
      visit(n, is_ours, place);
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
  Tile cells_;
  const Tile& windows_;
  const char* index_;  // of the first window
  bool met_stray_ = false;
};

}  // namespace pyops::cuda
