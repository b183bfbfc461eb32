// What the kernels share that fold whole chunks straight from the array.
#pragma once

#include "cuda/pool/pieces/folds.cuh"

namespace pyops::cuda {

using Chunk = Pack<uint32_t, kChunkBytes / sizeof(uint32_t)>;

// Zeros stand for the bytes outside [0, end). Apart, since only the ends of the array need it.
inline __device__ __noinline__ Chunk load_bytes(const char* start, int at, int end) {
  Chunk chunk{};
#pragma unroll
  for (int i = 0; i < kChunkBytes; ++i) {
    if (at + i >= 0 && at + i < end)
      chunk.at[i / 4] |= uint32_t{static_cast<uint8_t>(start[at + i])} << i % 4 * 8;
  }
  return chunk;
}

// A word of the Packed fold that changes no result.
template <class Folds>
__device__ __forceinline__ typename Folds::Packed::Word filler_of(const FoldArguments& arguments) {
  if constexpr (Folds::Packed::kSums) {
    return {};
  } else {
    return PackedMaxFold<typename Folds::Type>{arguments}.neutral();
  }
}

template <class Fold>
__device__ __forceinline__ typename Fold::State moved(const typename Fold::State& state,
                                                      int codes) {
  if constexpr (Fold::kHasCodes) return Fold::moved(state, codes);
  return state;
}

}  // namespace pyops::cuda
