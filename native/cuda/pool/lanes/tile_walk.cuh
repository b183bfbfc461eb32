// Forward pooling one axis at a time, for any reducer: see tiling.h.
#pragma once

#include "cuda/pool/lanes/passes.cuh"

namespace pyops::cuda {

template <class Reducer>
__device__ __forceinline__ void run_first_pass(const AxiswiseTiling& tiling, const LaneTile& tile,
                                               const Reducer& reducer, const char* box) {
  constexpr int kAtOnce = 2;
  const AxisPass& pass = tiling.passes[0];
  const TileRule<false, 1> rule(tiling, tile);
  const Offsets offsets(pass.places);
  const uint32_t lane_pitch = tile.spacing * tiling.groups.pitch.source;
  const uint32_t item_pitch = held(pass.item_pitch);
  const uint32_t tap_pitch = held(pass.tap_pitch);
  for_each_place(pass, [&](int number) {
    const Taps taps = rule.taps_of(offsets.slice_of(number));
    const char* tap = box + (offsets.of(number) + taps.first * item_pitch);
    int code = taps.skipped * pass.codes_per_tap;
    LaneStates<Reducer> states = blank_states(reducer, code);
    int left = taps.count;
#pragma unroll 1
    do {
      LaneWords<Reducer> words[kAtOnce];
#pragma unroll
      for (int t = 0; t < kAtOnce; ++t, tap += tap_pitch) {
        if (t == 0 || t < left) words[t].load(settled_global(tap), lane_pitch);
      }
#pragma unroll
      for (int t = 0; t < kAtOnce; ++t, code += pass.codes_per_tap) {
        if (t == 0 || t < left) words[t].merge_into(states, reducer, code);
      }
      left -= kAtOnce;
    } while (left > 0);
    store_place(pass, number, states);
  });
}

// A walk: see walks.cuh.
template <class Reducer>
class TileWalk {
 public:
  using Plan = AxiswiseTiling;
  static constexpr int kResidentThreads = kMostTileThreads;

  __device__ __forceinline__ TileWalk(const Plan& tiling, const typename Reducer::Element* x)
      : tiling_(tiling),
        tile_(open_tile</*kSpreads=*/false>(tiling, x)),
        box_(settled_global(reinterpret_cast<const char*>(x + tile_.source))) {}

  static __device__ __forceinline__ bool is_idle(const Plan& /*tiling*/) { return false; }
  static __device__ __forceinline__ bool is_any(bool holds) { return __syncthreads_or(holds) != 0; }

  [[nodiscard]] __device__ __forceinline__ Targets targets() const {
    return {tile_.target, tile_.spacing * tiling_.groups.pitch.target,
            tile_.spacing * tiling_.groups.pitch.index};
  }

  template <class Write>
  __device__ __forceinline__ void reduce(const Reducer& reducer, const Write& write) const {
    run_first_pass(tiling_, tile_, reducer, box_);
    run_later_passes<Reducer, false>(tiling_, tile_, write);
  }

  [[nodiscard]] __device__ __forceinline__ Extent window_of(int number) const {
    Extent window = place_at(tiling_.passes[2].places, number);
#pragma unroll
    for (int b = 1; b <= kSpatialAxes; ++b) window[b] += tile_.origin[b];
    return window;
  }

  [[nodiscard]] __device__ __forceinline__ int terms_of(int number) const {
    const Extent place = place_at(tiling_.passes[2].places, number);
    int terms = 1;
#pragma unroll
    for (int b = 1; b <= kSpatialAxes; ++b)
      terms *= terms_along<false>(tiling_, tile_, b, place[b]);
    return terms;
  }

 private:
  const Plan& tiling_;
  const LaneTile& tile_;
  const char* box_;
};

}  // namespace pyops::cuda
