// What a thread holds of its lanes, and how it reads and writes them: see plan.h.
#pragma once

#include "cuda/pool/keys.cuh"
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

__device__ __forceinline__ int operator/(int number, CodeDivisor divisor) {
  return static_cast<int>(__umulhi(number * kChunkBytes, divisor.multiplier));
}

template <class T>
__device__ __forceinline__ T* in_lane(T* first, uint32_t pitch_in_bytes, int lane) {
#ifdef __CUDA_ARCH__
  // These become one wide multiply-add. That unit is slow, so odd lanes add instead.
  if (lane > 1) {
    asm("{.reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.u32 low, %1, %2, low;"
        "madc.hi.u32 high, %1, %2, high; mov.b64 %0, {low, high};}"
        : "+l"(first)
        : "r"(pitch_in_bytes), "r"(lane & ~1));
    lane &= 1;
  }
#endif
  return settled_global(
      reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(first) + uint64_t{pitch_in_bytes} * lane));
}

// What a place holds.
template <class Reducer>
struct LaneStates {
  using State = typename Reducer::State;
  // More lanes share a place's set-up, but fewer leave room for more places, and so less halo.
  static constexpr bool kIsShort =
      Reducer::kPerWord == 2 && (sizeof(typename Reducer::Element) == 2 || Reducer::kHasCodes);
  static constexpr int kWords = kIsShort ? 4 : 2 * kChunkBytes / sizeof(State);
  static constexpr int kChunks = kWords * sizeof(State) / kChunkBytes;
  // With more, a sliding thread's registers would spill.
  static constexpr int kThreads = Reducer::kSums || Reducer::kHasCodes ? 896 : 1024;
  static constexpr LaneForm kForm{kWords * Reducer::kPerWord, kChunks * kChunkBytes, kThreads};

  State at[kWords];
};

template <class Reducer>
using Bits = BitsOf<typename Reducer::Element>;

// The Words of one tap, a lane at a time or, if the lanes adjoin, as a vector.
template <class Reducer>
struct LaneWords {
  using Word = typename Reducer::Word;
  static constexpr int kBytes = sizeof(typename Reducer::Element);
  static constexpr int kLanes = LaneStates<Reducer>::kForm.lanes;
  using Held = std::conditional_t<kBytes == 8, uint64_t, uint32_t>;
  static constexpr int kPerHeld = sizeof(Held) / kBytes;

  // Doesn't wait for them.
  __device__ __forceinline__ void load(const char* first, uint32_t pitch, bool adjoin) {
    if (adjoin) {
      const auto vector = load_pack<Held, kLanes / kPerHeld>(first);
#pragma unroll
      for (int i = 0; i < kLanes / kPerHeld; ++i) lanes[i] = vector.at[i];
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      lanes[lane] = *in_lane(reinterpret_cast<const Bits<Reducer>*>(first), pitch, lane);
  }

  // Once, between `load` and `word`.
  __device__ __forceinline__ void unpack(bool adjoin) {
    if (!adjoin) return;
#pragma unroll
    for (int lane = kLanes - 1; lane >= 0; --lane) {
      const int within = lane % kPerHeld;
      const Held vector = lanes[lane / kPerHeld];
      if constexpr (Reducer::kPerWord == kPerHeld) {
        lanes[lane] = within == 0 ? vector : 0;
      } else {
        lanes[lane] = static_cast<Bits<Reducer>>(vector >> 8 * kBytes * within);
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ Word word(int w) const {
    if constexpr (Reducer::kPerWord == 1) {
      return with_bits_of<Word>(static_cast<Bits<Reducer>>(lanes[w]));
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

template <class T, int kLanes, class Value>
__device__ __forceinline__ void store_lanes(void* first, uint32_t pitch, bool adjoin,
                                            const Value (&values)[kLanes]) {
  if (adjoin) {
    Pack<T, kLanes> vector;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) vector.at[lane] = static_cast<T>(values[lane]);
    return store_pack(first, vector);
  }
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane)
    *in_lane(static_cast<T*>(first), pitch, lane) = static_cast<T>(values[lane]);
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
  bool adjoin;
};

template <class Reducer>
class Results {
 public:
  using Element = typename Reducer::Element;

  // `y` is null where only the index is wanted.
  __device__ __forceinline__ Results(const Targets& targets, void* y)
      : first_(settled_global(reinterpret_cast<Element*>(reinterpret_cast<uintptr_t>(y) +
                                                         targets.first * sizeof(Element)))),
        pitch_(targets.pitch * sizeof(Element)),
        adjoin_(targets.adjoin) {}

  template <class Value>
  __device__ __forceinline__ void store(uint32_t offset, const Value& value_of) const {
    Bits<Reducer> values[LaneStates<Reducer>::kForm.lanes];
#pragma unroll
    for (int w = 0; w < LaneStates<Reducer>::kWords; ++w) {
      const typename Reducer::Word word = value_of(w);
      if constexpr (Reducer::kPerWord == 1) {
        values[w] = with_bits_of<Bits<Reducer>>(word);
      } else {
        const auto pair = with_bits_of<uint32_t>(word);
        values[2 * w] = static_cast<Bits<Reducer>>(pair);
        values[2 * w + 1] = static_cast<Bits<Reducer>>(pair >> 16);
      }
    }
    store_lanes<Bits<Reducer>>(at(offset), pitch_, adjoin_, values);
  }

  [[nodiscard]] __device__ __forceinline__ Element* address(uint32_t offset, int lane) const {
    return at(offset) + pitch_ / sizeof(Element) * lane;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Element* at(uint32_t offset) const {
    return settled_global(first_ + offset);
  }

  Element* first_;
  uint32_t pitch_;
  bool adjoin_;
};

}  // namespace pyops::cuda
