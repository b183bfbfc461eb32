// What a thread holds of its lanes, and how it reads and writes them: see plan.h.
#pragma once

#include "cuda/pool/lanes/plan.h"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

// CUDA's 16-bit floats are not trivially copyable, as bit_cast demands.
template <class To, class From>
__device__ __forceinline__ To with_bits_of(const From& from) {
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

__device__ __forceinline__ int operator/(int number, PlaceDivisor divisor) {
  return static_cast<int>(__umulhi(number * kChunkBytes, divisor.multiplier));
}

template <class T>
__device__ __forceinline__ T* in_lane(T* first, uint32_t pitch_in_bytes, int lane) {
  return settled_global(
      reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(first) + uint64_t{pitch_in_bytes} * lane));
}

// What a place holds.
template <class Reducer>
struct LaneStates {
  using State = typename Reducer::State;
  // More lanes share a place's set-up, but fewer leave room for more places, and so less halo.
  static constexpr bool kIsShort = Reducer::kPerWord == 2 && sizeof(typename Reducer::Element) == 2;
  static constexpr int kWords = kIsShort ? 4 : 2 * kChunkBytes / sizeof(State);
  static constexpr int kChunks = kWords * sizeof(State) / kChunkBytes;
  static constexpr LaneForm kForm{kWords * Reducer::kPerWord, kChunks * kChunkBytes};

  State at[kWords];
};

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

  __device__ __forceinline__ void merge_into(LaneStates<Reducer>& states, const Reducer& reducer,
                                             int code) const {
#pragma unroll
    for (int w = 0; w < LaneStates<Reducer>::kWords; ++w)
      states.at[w] = Reducer::merge(states.at[w], reducer.lift(word(w), code));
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

// Before any tap. `code` is the first's.
template <class Reducer>
__device__ __forceinline__ LaneStates<Reducer> blank_states(const Reducer& reducer, int code) {
  LaneStates<Reducer> states;
#pragma unroll
  for (auto& state : states.at) state = reducer.lift(blank(reducer), code);
  return states;
}

// Where a walk's results go, in elements.
struct Targets {
  int64_t first;
  uint32_t pitch;        // from one lane to the next
  uint32_t index_pitch;  // the same, in a plane index
};

template <class Reducer>
class Results {
 public:
  using Element = typename Reducer::Element;

  __device__ __forceinline__ Results(const Targets& targets, void* y)
      : first_(settled_global(static_cast<Element*>(y) + targets.first)),
        pitch_(targets.pitch * sizeof(Element)) {}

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

}  // namespace pyops::cuda
