// What every fold is given, and its views of an element as bits.
#pragma once

#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

struct FoldArguments : ReducerArguments {
  explicit FoldArguments(const PoolProblem& problem)
      : ReducerArguments{.order = order_of(problem), .p = problem.p} {
    if (problem.reduction != Reduction::kMin || !contains(kFloats, problem.dtype)) return;
    const int bits = 8 * bytes_of(problem.dtype);
    for (int bit = bits - 1; bit < 64; bit += bits) signs |= uint64_t{1} << bit;
  }

  uint64_t signs = 0;  // to XOR floats with, which makes their minimum a maximum
};

template <int kBytes>
using Unsigned = std::conditional_t<kBytes == 8, uint64_t, PackBits<kBytes>>;

template <class T>
__device__ __forceinline__ Unsigned<sizeof(T)>* as_bits(T* address) {
  return reinterpret_cast<Unsigned<sizeof(T)>*>(address);
}

template <class To, class From>
__device__ __forceinline__ To same_bits(const From& from) {
  return load_pack<To, 1>(&from).at[0];
}

}  // namespace pyops::cuda
