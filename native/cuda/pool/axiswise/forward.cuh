// Forward pooling one axis at a time, for any reducer.
#pragma once

#include "cuda/pool/axiswise/passes.cuh"
#include "cuda/pool/columns/writers.cuh"

namespace pyops::cuda {

template <class Reducer>
using Bits = PackBits<sizeof(typename Reducer::Element)>;

// The Words of one tap, a lane at a time.
template <class Reducer>
struct LaneWords {
  using Word = typename Reducer::Word;
  using Element = typename Reducer::Element;
  using Held = std::conditional_t<Reducer::kPerWord == 1, Word, uint32_t>;
  static constexpr int kLanes = LaneStates<Reducer>::kForm.lanes;

  __device__ __forceinline__ void load(const char* first, uint32_t pitch) {
    using Stored = std::conditional_t<Reducer::kPerWord == 1, Word, Bits<Reducer>>;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      lanes[lane] = *in_lane(reinterpret_cast<const Stored*>(first), pitch, lane);
  }

  [[nodiscard]] __device__ __forceinline__ Word word(int w) const {
    if constexpr (Reducer::kPerWord == 1) {
      return lanes[w];
    } else {
      return with_bits_of<Word>(lanes[2 * w] + lanes[2 * w + 1] * 0x10000U);
    }
  }

  Held lanes[kLanes];
};

template <class Reducer>
__device__ __forceinline__ void store_word(void* first, uint32_t pitch, int w,
                                           typename Reducer::Word word) {
  if constexpr (Reducer::kPerWord == 1) {
    *in_lane(static_cast<typename Reducer::Word*>(first), pitch, w) = word;
  } else {
    using Stored = Bits<Reducer>;
    const auto pair = with_bits_of<uint32_t>(word);
    *in_lane(static_cast<Stored*>(first), pitch, 2 * w) = static_cast<Stored>(pair);
    *in_lane(static_cast<Stored*>(first), pitch, 2 * w + 1) = static_cast<Stored>(pair >> 16);
  }
}

template <class Reducer>
__device__ __forceinline__ typename Reducer::Word blank(const Reducer& reducer) {
  if constexpr (Reducer::kPerWord == 1) {
    return reducer.padding();
  } else {
    return with_bits_of<typename Reducer::Word>(with_bits_of<Bits<Reducer>>(reducer.padding()) *
                                                0x10001U);
  }
}

template <class Reducer>
__device__ __forceinline__ void run_first_pass(const AxiswiseTiling& tiling, const LaneTile& tile,
                                               const Reducer& reducer, const char* box) {
  constexpr int kAtOnce = 2;
  using States = LaneStates<Reducer>;
  const AxisPass& pass = tiling.passes[0];
  const TileRule<false, 1> rule(tiling, tile);
  const Offsets offsets(pass.places);
  const uint32_t lane_pitch = (tile.spacing * tiling.groups.source_pitch);
  const uint32_t item_pitch = held(pass.item_pitch);
  const uint32_t tap_pitch = held(pass.tap_pitch);
  for_each_place(pass, [&](int number) {
    const Taps taps = rule.taps_of(offsets.slice_of(number));
    const char* tap = box + (offsets.of(number) + taps.first * item_pitch);
    int code = taps.skipped * pass.codes_per_tap;
    States states;
#pragma unroll
    for (auto& state : states.at) state = reducer.lift(blank(reducer), code);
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
#pragma unroll
        for (int w = 0; w < States::kWords; ++w) {
          if (t == 0 || t < left)
            states.at[w] = Reducer::merge(states.at[w], reducer.lift(words[t].word(w), code));
        }
      }
      left -= kAtOnce;
    } while (left > 0);
    states.store(pass, number);
  });
}

template <class Reducer, class Write>
__device__ __forceinline__ void reduce_tiles(const AxiswiseTiling& tiling, const LaneTile& tile,
                                             const Reducer& reducer, const char* box,
                                             const Write& write) {
  run_first_pass(tiling, tile, reducer, box);
  run_later_passes<Reducer, false>(tiling, tile, write);
}

// Where a tile's results go.
template <class Reducer>
class Results {
 public:
  using Element = typename Reducer::Element;

  __device__ __forceinline__ Results(const AxiswiseTiling& tiling, const LaneTile& tile, void* y)
      : first_(settled_global(static_cast<Element*>(y) + tile.target)),
        pitch_((tile.spacing * tiling.groups.target_pitch * sizeof(Element))) {}

  template <class Value>
  __device__ __forceinline__ void store(uint32_t offset, const Value& value_of) const {
    Element* first = at(offset);
#pragma unroll
    for (int w = 0; w < LaneStates<Reducer>::kWords; ++w)
      store_word<Reducer>(first, pitch_, w, value_of(w));
  }

  [[nodiscard]] __device__ __forceinline__ Element stored(uint32_t offset, int lane) const {
    return *in_lane(at(offset), pitch_, lane);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Element* at(uint32_t offset) const {
    return settled_global(first_ + offset);
  }

  Element* first_;
  uint32_t pitch_;
};

// Opens the block's tile, and calls `find(tile, box)`.
template <class Reducer, class Find>
__device__ __forceinline__ void in_tile(const AxiswiseTiling& tiling, const void* x,
                                        const Find& find) {
  const auto* elements = static_cast<const typename Reducer::Element*>(x);
  const LaneTile& tile = open_tile</*kSpreads=*/false>(tiling, elements);
  find(tile, settled_global(reinterpret_cast<const char*>(elements + tile.source)));
}

template <class Reducer, class Arguments>
std::optional<Launch> prepare_passes(void (*kernel)(AxiswiseTiling, Arguments, ForwardOperands),
                                     const Arguments& arguments, const PoolProblem& problem,
                                     pyops_device device) {
  const std::optional<AxiswiseTiling> planned =
      tile_axiswise(problem, /*spreads=*/false, LaneStates<Reducer>::kForm, limits_of(device));
  if (!planned) return std::nullopt;
  allow_shared_bytes(kernel, planned->shared_bytes, device);
  return Launch{[tiling = *planned, kernel, arguments](const Call& call) {
    launch(kernel, {tiling.blocks, tiling.threads, tiling.shared_bytes}, call.stream, tiling,
           arguments,
           ForwardOperands{call.data[0], call.data[1],
                           tiling.index.bytes > 0 ? call.data[2] : nullptr});
  }};
}

}  // namespace pyops::cuda
