#pragma once

#include "cuda/launch.cuh"

namespace pyops::cuda {

// A place in shared memory that stays in a register. For a pointer, the compiler would look up the
// start of shared memory again at every conditional load.
class SharedPlace {
 public:
  SharedPlace() = default;

  __device__ __forceinline__ explicit SharedPlace(int byte_offset) : address_(byte_offset) {
#ifdef __CUDA_ARCH__
    address_ = settled(address_ + static_cast<uint32_t>(__cvta_generic_to_shared(dynamic_shared)));
#endif
  }

  template <class T>
  __device__ __forceinline__ T load(int byte_offset) const {
#ifdef __CUDA_ARCH__
    // Through pointers, nvcc 13.0 never finishes compiling several places in a loop.
    const uint32_t address = address_ + byte_offset;
    std::conditional_t<sizeof(T) == 8, uint64_t,
                       std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>
        bits;
    if constexpr (sizeof(T) == 1)
      asm volatile("ld.shared.u8 %0, [%1];" : "=r"(bits) : "r"(address));
    if constexpr (sizeof(T) == 2)
      asm volatile("ld.shared.u16 %0, [%1];" : "=h"(bits) : "r"(address));
    if constexpr (sizeof(T) == 4)
      asm volatile("ld.shared.u32 %0, [%1];" : "=r"(bits) : "r"(address));
    if constexpr (sizeof(T) == 8)
      asm volatile("ld.shared.u64 %0, [%1];" : "=l"(bits) : "r"(address));
    if constexpr (sizeof(T) == 1) __builtin_assume(bits <= 0xff);
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
#else
    return *shared_at<T>(address_ + byte_offset);
#endif
  }

  __device__ __forceinline__ void operator+=(int bytes) { address_ += bytes; }

  __device__ __forceinline__ SharedPlace operator+(int bytes) const {
    SharedPlace moved = *this;
    moved += bytes;
    return moved;
  }

 private:
  uint32_t address_;
};

}  // namespace pyops::cuda
