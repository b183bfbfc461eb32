// The argmax of narrow integers: see reducers.cuh.
#pragma once

#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

// A one- or two-byte integer above its code's complement, so that a merge is one maximum.
template <class T>
struct KeyArgMax : Maximum {
  using Element = T;
  using Word = T;
  using State = uint32_t;
  static constexpr int kPerWord = 1;
  static constexpr bool kHasCodes = true;

  __device__ State lift(Word word, int code) const {
    const uint32_t value = sizeof(T) == 1 ? lesser<uint32_t>(word, arguments.order.largest) : word;
    return value << 16 ^ (static_cast<uint32_t>(arguments.order.flip) << 16 | (0xffffU - code));
  }

  __device__ Element padding() const { return static_cast<T>(arguments.order.flip); }
  static __device__ State merge(State first, State later) { return greater(first, later); }
  static __device__ State merge_by_codes(State one, State other) { return greater(one, other); }
  static __device__ State moved(State state, int codes) { return state - codes; }
  __device__ Word value(State state) const {
    return static_cast<T>(state >> 16 ^ arguments.order.flip);
  }
  static __device__ int code(State state, int /*element*/) { return ~state & 0xffff; }
};

}  // namespace pyops::cuda
