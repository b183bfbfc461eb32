// A block's passes over its tiles: see tiling.h.
#pragma once

#include "cuda/pool/lanes/states.cuh"
#include "cuda/pool/lanes/tile.cuh"

namespace pyops::cuda {

// Keeps a parameter in a register, by adding a zero that the assembler can't see. It would
// otherwise spend an instruction on fetching it for each use.
template <class Int>
__device__ __forceinline__ Int held(Int parameter) {
  return settled(static_cast<Int>(parameter + threadIdx.y));
}

__device__ __forceinline__ PlaceDivisor held(PlaceDivisor divisor) {
  divisor.multiplier = held(divisor.multiplier);
  return divisor;
}

__device__ __forceinline__ Extent place_at(const Places& places, int number) {
  Extent place;
  int before = 0;
#pragma unroll
  for (int b = 0; b < kBoxAxes; ++b) {
    const int through = b == kInnerAxis ? number : number / places.volume_after[b];
    place[b] = through - before * places.shape[b];
    before = through;
  }
  return place;
}

template <class States>
__device__ __forceinline__ States load_place(int offset, int chunk_pitch) {
  Pack<uint4, States::kChunks> chunks;
#pragma unroll
  for (int c = 0; c < States::kChunks; ++c)
    chunks.at[c] = *shared_at<uint4>(offset + c * chunk_pitch);
  return with_bits_of<States>(chunks);
}

template <class States>
__device__ __forceinline__ void store_place(const AxisPass& pass, int number,
                                            const States& states) {
  const auto chunks = with_bits_of<Pack<uint4, States::kChunks>>(states);
#pragma unroll
  for (int c = 0; c < States::kChunks; ++c)
    *shared_at<uint4>(pass.target + number * kChunkBytes + c * pass.target_chunk_pitch) =
        chunks.at[c];
}

template <class Visit>
__device__ __forceinline__ void for_each_place(const AxisPass& pass, const Visit& visit) {
  const int count = held(pass.places.count);
  const int step = held(blockDim.x);
#pragma unroll 1
  for (int number = threadIdx.x; number < count; number += step) visit(number);
}

// The offsets of places in an array.
class Offsets {
 public:
  __device__ __forceinline__ explicit Offsets(const Places& places)
      : places_(places),
        by_plane_(held(places.volume_after[0])),
        by_slice_(held(places.volume_after[1])),
        gaps_{held(places.gaps[0]), held(places.gaps[1]), held(places.gaps[kInnerAxis])},
        slices_(held(places.shape[1])),
        has_inner_gaps_(places.has_inner_gaps) {}

  [[nodiscard]] __device__ __forceinline__ uint32_t of(int number) const {
    uint32_t offset =
        number / by_plane_ * gaps_[0] + number / by_slice_ * gaps_[1] + number * gaps_[2];
    if (has_inner_gaps_) {
#pragma unroll
      for (int b = 2; b < kInnerAxis; ++b)
        offset += number / places_.volume_after[b] * places_.gaps[b];
    }
    return offset;
  }

  [[nodiscard]] __device__ __forceinline__ int slice_of(int number) const {
    return number / by_slice_ - number / by_plane_ * slices_;
  }

 private:
  const Places& places_;
  PlaceDivisor by_plane_;
  PlaceDivisor by_slice_;
  uint32_t gaps_[3];
  int slices_;
  bool has_inner_gaps_;
};

// An axis's rule, from the places of a tile to those of its box.
template <bool kSpreads, int kAxis>
class TileRule {
 public:
  __device__ __forceinline__ TileRule(const AxiswiseTiling& tiling, const LaneTile& tile)
      : rule_(tiling.rules[kAxis - 1]),
        tile_(tile),
        is_plain_(rule_.is_plain),
        spans_(tile.taps[kAxis - 1]),
        by_stride_(kSpreads ? held(rule_.by_short_stride) : PlaceDivisor{}) {}

  [[nodiscard]] __device__ __forceinline__ Taps taps_of(int place) const {
    if (is_plain_) {
      if (!kSpreads) return spans_.at(place);
      // A stride on, since a cell between two windows may lie before the box.
      const int cell = spans_.start + spans_.stride + place;
      const int first = greater(cell - spans_.kernel, 0) / by_stride_;
      return {first, lesser(cell / by_stride_, spans_.end) - first, 0};
    }
    const int result = tile_.origin[kAxis] + place;
    Taps taps = kSpreads ? rule_.windows_of(result) : rule_.cells_of(result);
    taps.first -= tile_.box[kAxis];
    return taps;
  }

 private:
  const AxisRule& rule_;
  const LaneTile& tile_;
  bool is_plain_;
  Spans spans_;
  PlaceDivisor by_stride_;
};

// What an axis contributes to the divisor of a window of the tile or, if it spreads, of the box.
template <bool kSpreads>
__device__ __forceinline__ int terms_along(const AxiswiseTiling& tiling, const LaneTile& tile,
                                           int b, int place) {
  if (tiling.is_plain) return Spans(tile.terms[b - 1]).at(place).count;
  return tiling.rules[b - 1].terms_of((kSpreads ? tile.box : tile.origin)[b] + place,
                                      tiling.count_include_pad);
}

// Calls `write(number, states)` for this thread's results of a pass that reads shared memory.
template <class Reducer, bool kSpreads, int kAxis, class Write>
__device__ __forceinline__ void run_pass(const AxiswiseTiling& tiling, const LaneTile& tile,
                                         const Write& write) {
  using States = LaneStates<Reducer>;
  const AxisPass& pass = tiling.passes[kAxis - 1];
  __syncthreads();
  if (threadIdx.x >= static_cast<uint32_t>(pass.places.count)) return;
  const TileRule<kSpreads, kAxis> rule(tiling, tile);
  const PlaceDivisor by_inner = held(pass.places.volume_after[kAxis]);
  const PlaceDivisor by_line = held(pass.places.volume_after[kAxis - 1]);
  const int length = held(pass.places.shape[kAxis]);
  const int item_pitch = held(pass.item_pitch);
  const int tap_pitch = held(pass.tap_pitch);
  const int source_length = held(pass.source_length);
  const int source = kAxis == 2 ? int{sizeof(LaneTile)} : held(pass.source);
  const int chunk_pitch = States::kChunks > 1 ? held(pass.source_chunk_pitch) : 0;
  const int codes_per_tap = pass.codes_per_tap;
  const auto read = [&](int offset, int code) {
    States states = load_place<States>(offset, chunk_pitch);
    if constexpr (Reducer::kHasCodes) {
#pragma unroll
      for (auto& state : states.at) state = Reducer::moved(state, code);
    }
    return states;
  };
  for_each_place(pass, [&](int number) {
    const int row = number / by_inner;
    const int line = number / by_line;
    const Taps taps = rule.taps_of(row - line * length);
    int offset =
        source + number * kChunkBytes + (line * source_length + taps.first - row) * item_pitch;
    int code = taps.skipped * codes_per_tap;
    States states{};
    if (!kSpreads || taps.count > 0) states = read(offset, code);
#pragma unroll 1
    for (int left = taps.count - 1; left > 0; --left) {
      const States next = read(offset += tap_pitch, code += codes_per_tap);
#pragma unroll
      for (int w = 0; w < States::kWords; ++w) {
        if constexpr (Reducer::kHasCodes) {
          states.at[w] = Reducer::merge_by_codes(states.at[w], next.at[w]);
        } else {
          states.at[w] = Reducer::merge(states.at[w], next.at[w]);
        }
      }
    }
    write(number, states);
  });
}

// The passes after the first. `write(number, offset, states)` gets the results.
template <class Reducer, bool kSpreads, class Write>
__device__ __forceinline__ void run_later_passes(const AxiswiseTiling& tiling, const LaneTile& tile,
                                                 const Write& write) {
  using States = LaneStates<Reducer>;
  if (const AxisPass& middle = tiling.passes[1]; middle.places.count > 0) {
    run_pass<Reducer, kSpreads, 2>(tiling, tile, [&](int number, const States& states) {
      store_place(middle, number, states);
    });
  }
  const Offsets offsets(tiling.passes[2].places);
  run_pass<Reducer, kSpreads, 3>(tiling, tile, [&](int number, const States& states) {
    write(number, offsets.of(number), states);
  });
}

}  // namespace pyops::cuda
