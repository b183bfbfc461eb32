// A thread's columns of dy and of dx, as it marches: see plan.h.
#pragma once

#include "cuda/pool/place/shared_address.cuh"
#include "cuda/pool/reducers.cuh"
#include "cuda/pool/ring/plan.h"

namespace pyops::cuda {

// What one column has in a few steps.
template <class Real>
using Stage = Pack<Real, kPerChunk<Real>>;

// A column's place in a section.
__device__ __forceinline__ Extent place_in(const RingSection& section, int column) {
  Extent place;
  int slower = 0;
#pragma unroll
  for (int a = 0; a < kBoxAxes; ++a) {
    const int quotient = a < kInnerAxis ? __umulhi(2 * column, section.reciprocals[a]) : column;
    place[a] = quotient - slower * section.size[a];
    slower = quotient;
  }
  return place;
}

// An element in a register of its own: packing two would wait for their loads.
template <class T>
class Loaded {
 public:
  Loaded() = default;
  __device__ __forceinline__ explicit Loaded(const T* address)
      : bits_(*reinterpret_cast<const Bits*>(address)) {}

  [[nodiscard]] __device__ __forceinline__ Sum<T> value() const {
    return static_cast<Sum<T>>(bit_cast<T>(static_cast<Bits>(bits_)));
  }

 private:
  using Bits = std::conditional_t<kIsHalf<T>, uint16_t, T>;

  std::conditional_t<kIsHalf<T>, uint32_t, T> bits_;
};

// A thread's columns of dy.
template <class T, int kColumns>
class RingSources {
 public:
  using Real = Sum<T>;
  static constexpr int kSteps = kPerChunk<Real>;

  __device__ __forceinline__ explicit RingSources(const RingPlan& plan) : plan_(plan) {
    for_each([&](int n, int column) {
      const Extent place = place_in(plan.windows, column);
      offsets_[n] = settled(dot(place, plan.windows.stride));
      shares_[n] = plan.march.scale;
#pragma unroll
      for (int a = 0; a < kSpatialAxes; ++a)
        shares_[n] *= shared_at<Real>(plan.windows.tables[a])[place[a + 1]];
    });
  }

  __device__ __forceinline__ void load(const T* dy, int first_step) {
    const auto rows =
        load_pack<uint32_t, kSteps>(shared_at<uint32_t>(plan_.source_table) + first_step);
    for_each([&](int n, int /*column*/) {
#pragma unroll
      for (int s = 0; s < kSteps; ++s) loaded_[n][s] = Loaded(dy + (rows.at[s] + offsets_[n]));
    });
  }

  // Puts the shares of what was loaded in shared memory.
  __device__ __forceinline__ void put(int room) const {
    for_each([&](int n, int column) {
      Stage<Real> stage;
#pragma unroll
      for (int s = 0; s < kSteps; ++s) stage.at[s] = loaded_[n][s].value() * shares_[n];
      store_pack(shared_at<Stage<Real>>(room) + column, stage);
    });
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int n = 0; n < kColumns; ++n) {
      const int column = threadIdx.x + n * blockDim.x;
      if (column < plan_.windows.columns) visit(n, column);
    }
  }

  const RingPlan& plan_;
  uint32_t offsets_[kColumns];
  Real shares_[kColumns];
  Loaded<T> loaded_[kColumns][kSteps];
};

// A thread's columns of dx. Those past the section's last are that one again.
template <class Real, int kDepth>
class Ring {
 public:
  static constexpr int kSteps = kPerChunk<Real>;

  // Calls `set_up(n, place)` for each.
  template <class SetUp>
  __device__ __forceinline__ Ring(const RingPlan& plan, const SetUp& set_up) : plan_(plan) {
#pragma unroll
    for (int n = 0; n < kRingColumns; ++n) {
      const Extent place =
          place_in(plan.cells, lesser<int>(threadIdx.x + n * blockDim.x, plan.cells.columns - 1));
      set_up(n, place);
      RingTaps taps{
          place[kOuterAxis] * plan.windows.pitch[kOuterAxis] + place[kInnerAxis] * kChunkBytes, 1};
#pragma unroll
      for (int a = 0; a < kSpatialAxes; ++a) {
        const RingTaps along = shared_at<RingTaps>(plan.cells.tables[a])[place[a + 1]];
        taps = {taps.first + along.first, taps.mask * along.mask};
      }
      first_taps_[n] = SharedAddress(shared_at<char>(taps.first));
      masks_[n] = settled(taps.mask);
    }
  }

  // Goes through one stage, and calls `write(row, end, sums)` for rows that have the same sums.
  template <class Write>
  __device__ __forceinline__ void march(int room, int first_step, const Write& write) {
    Stage<Real> across[kRingColumns];
    add_across(room, across);
    const auto* steps = shared_at<RingStep<Real>>(plan_.step_table) + first_step;
    if (kDepth <= 4 && plan_.march.takes_slices) {
      uint32_t row = steps->begin;
      if (row == steps->end) return;
#pragma unroll
      for (int s = 0; s < kSteps; ++s, row += plan_.march.row_step) {
        Real sums[kRingColumns];
#pragma unroll
        for (int n = 0; n < kRingColumns; ++n) sums[n] = across[n].at[s];
        write(row, row + plan_.march.row_step, sums);
      }
      return;
    }
#pragma unroll
    for (int s = 0; s < kSteps; ++s) {
      const RingStep<Real> step = steps[s];
      Real latest[kRingColumns];
#pragma unroll
      for (int n = 0; n < kRingColumns; ++n) latest[n] = step.share != 0 ? across[n].at[s] : 0;
      Real full[kRingColumns];
#pragma unroll
      for (int slot = 0; slot < kDepth; ++slot) {
        if (slot > 0 && slot >= plan_.march.depth) break;
#pragma unroll
        for (int n = 0; n < kRingColumns; ++n) {
          (slot == 0 ? full[n] : sums_[greater(slot - 1, 0)][n]) =
              std::fma(latest[n], step.share, slot + 1 < kDepth ? sums_[slot][n] : 0);
        }
      }
      if (step.begin != step.full_end) write(step.begin, step.full_end, full);
      if (step.full_end == step.end) continue;
      Real rest[kRingColumns];
#pragma unroll
      for (int n = 0; n < kRingColumns; ++n)
        rest[n] = kDepth > 2 && plan_.march.skips_rows ? 0 : sums_[0][n];
      write(step.full_end, step.end, rest);
    }
  }

 private:
  __device__ __forceinline__ void add_across(int room, Stage<Real>* sums) const {
    const auto load = [&](int n, int tap, int offset) {
      return load_pack_if<Real, kSteps>((masks_[n] & 1U << tap) != 0, &first_taps_[n][offset]);
    };
#pragma unroll
    for (int n = 0; n < kRingColumns; ++n) sums[n] = load(n, 0, room);
#pragma unroll 1
    for (int tap = 1; tap < plan_.taps; ++tap) {
#pragma unroll
      for (int n = 0; n < kRingColumns; ++n) {
        const Stage<Real> terms = load(n, tap, room + plan_.tap_offsets[tap]);
#pragma unroll
        for (int s = 0; s < kSteps; ++s) sums[n].at[s] += terms.at[s];
      }
    }
  }

  const RingPlan& plan_;
  SharedAddress<char> first_taps_[kRingColumns];
  uint32_t masks_[kRingColumns];
  // Each slot has the sum of one step fewer than the one before. Those past the depth stay zero.
  Real sums_[kDepth - 1][kRingColumns] = {};
};

}  // namespace pyops::cuda
