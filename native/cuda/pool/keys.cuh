// Signed integers that order as cells do, with every NaN above all numbers.
#pragma once

#include "cuda/chunks.cuh"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, uint64_t, PackBits<sizeof(T)>>;

template <class T>
using KeyOf = std::make_signed_t<BitsOf<T>>;

// The keys of the cells in a word. Integers are unsigned.
template <class T, class Word>
__device__ __forceinline__ Word keys_of(Word cells) {
  constexpr KeyOf<T> kLargest = std::numeric_limits<KeyOf<T>>::max();
  if constexpr (kIsHalf<T>) {
    return HalfKeyArgMax<T>{}.recode(cells);
  } else if constexpr (std::is_integral_v<T>) {
    return cells ^ (~Word{} / std::numeric_limits<T>::max() * (Word{kLargest} + 1));
  } else {
    // Adding zero turns -0 into 0.
    const T value = load_pack<T, 1>(&cells).at[0] + T{};
    const KeyOf<T> bits = load_pack<KeyOf<T>, 1>(&value).at[0];
    return value != value ? kLargest : bits ^ (bits >> (8 * sizeof(T) - 1) & kLargest);
  }
}

}  // namespace pyops::cuda
