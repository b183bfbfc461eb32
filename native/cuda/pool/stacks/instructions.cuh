// Instructions that the compiler doesn't find by itself.
#pragma once

#include "cuda/launch.cuh"

namespace pyops::cuda::stacks {

__device__ __forceinline__ uint32_t greatest(uint32_t a, uint32_t b, uint32_t c) {
#ifdef __CUDA_ARCH__
  return __vimax3_u32(a, b, c);
#else
  return greater(greater(a, b), c);
#endif
}

__device__ __forceinline__ uint32_t greatest_halves(uint32_t a, uint32_t b, uint32_t c) {
#ifdef __CUDA_ARCH__
  return __vimax3_u16x2(a, b, c);
#else
  return __vmaxu2(__vmaxu2(a, b), c);
#endif
}

__device__ __forceinline__ uint32_t add_halves(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  return __vadd2(a, b);
#else
  return ((a + b) & 0xffffU) | ((a & ~0xffffU) + (b & ~0xffffU));
#endif
}

// Fills each half with the top bit of one of the bytes.
template <int kLow, int kHigh>
__device__ __forceinline__ uint32_t masks_of_signs(uint32_t bytes) {
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(bytes) : "n"(0x8888 + kLow * 0x11 + kHigh * 0x1100));
  return bytes;
#else
  return (__byte_perm(bytes, 0, 0x4040 + kLow + kHigh * 0x100) >> 7 & 0x10001U) * 0xffffU;
#endif
}

// The compiler would add always and then select, which takes the busiest unit twice.
template <class Number>
__device__ __forceinline__ void add_if_zero(uint32_t bits, Number value, Number& sum) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Number, float>) {
    asm("{.reg .pred p; setp.eq.u32 p, %1, 0; @p add.f32 %0, %0, %2;}"
        : "+f"(sum)
        : "r"(bits), "f"(value));
    return;
  }
#endif
  if (bits == 0) sum += value;
}

}  // namespace pyops::cuda::stacks
