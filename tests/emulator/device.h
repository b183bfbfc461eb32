// The device side of CUDA C++, for a host compiler. Each GPU thread is a fiber that runs until it
// reaches a barrier, so the emulator finds wrong indexing and most missing barriers.
#pragma once

#define __shared__ thread_local
#define __launch_bounds__(...)
#define __grid_constant__
#define __noinline__ __attribute__((noinline))
// The standard library spells an attribute with that last name.
#pragma push_macro("__noinline__")
#undef __noinline__
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#pragma pop_macro("__noinline__")

#include <cuda_runtime.h>

extern thread_local uint3 threadIdx;
extern thread_local uint3 blockIdx;
extern thread_local dim3 blockDim;
extern thread_local dim3 gridDim;

namespace emulator {

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// 48 KiB, unless the kernel has opted in to more.
size_t allowed_shared_bytes(const void* kernel);

template <class Kernel, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t* config, Kernel kernel, const Arguments&... arguments) {
  if (config->dynamicSmemBytes > allowed_shared_bytes(reinterpret_cast<const void*>(kernel))) {
    return cudaErrorInvalidValue;
  }
  return run_grid(*config, [&] { kernel(arguments...); });
}

// Waits for the block, and counts its threads that passed true.
int count_in_block(bool predicate);
// Waits for the warp, and gives the value of each of its 32 lanes.
const uint64_t* exchange_in_warp(uint64_t value);

template <class T>
T from_lane(T value, unsigned lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  const uint64_t* lanes = exchange_in_warp(bits);
  if (lane < 32) std::memcpy(&value, &lanes[lane], sizeof value);
  return value;
}

}  // namespace emulator

#define cudaLaunchKernelEx emulator::launch

inline void __syncthreads() { emulator::count_in_block(false); }
inline int __syncthreads_or(int predicate) { return emulator::count_in_block(predicate != 0); }
inline void __syncwarp() { emulator::exchange_in_warp(0); }

inline unsigned __ballot_sync(unsigned /*lanes*/, bool predicate) {
  const uint64_t* lanes = emulator::exchange_in_warp(predicate);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= static_cast<unsigned>(lanes[lane]) << lane;
  return ballot;
}

template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, unsigned lane) {
  return emulator::from_lane(value, lane % 32);
}

template <class T>
T __shfl_up_sync(unsigned /*lanes*/, T value, unsigned distance) {
  return emulator::from_lane(value, threadIdx.x % 32 - distance);
}

template <class T>
T __shfl_down_sync(unsigned /*lanes*/, T value, unsigned distance) {
  return emulator::from_lane(value, threadIdx.x % 32 + distance);
}

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, unsigned mask) {
  return emulator::from_lane(value, threadIdx.x % 32 ^ mask);
}

// A thread runs until its next barrier, so nothing comes between this read and write.
template <class T>
T atomicMax(T* address, T value) {
  const T old = *address;
  *address = std::max(old, value);
  return old;
}

template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

inline float __fdividef(float a, float b) { return a / b; }

template <class Real>
Real product_rounded_up(Real a, Real b) {
  const Real product = a * b;
  return product < static_cast<long double>(a) * b ? std::nextafter(product, INFINITY) : product;
}

inline float __fmul_ru(float a, float b) { return product_rounded_up(a, b); }
inline double __dmul_ru(double a, double b) { return product_rounded_up(a, b); }
inline int __ffs(unsigned word) { return __builtin_ffs(static_cast<int>(word)); }
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __popcll(uint64_t word) { return __builtin_popcountll(word); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }

inline unsigned __vmaxu4(unsigned a, unsigned b) {
  unsigned word = 0;
  for (unsigned byte = 0xff; byte != 0; byte <<= 8) word |= std::max(a & byte, b & byte);
  return word;
}

inline unsigned __vminu4(unsigned a, unsigned b) { return ~__vmaxu4(~a, ~b); }

inline unsigned __vmaxu2(unsigned a, unsigned b) {
  return std::max(a & 0xffff, b & 0xffff) | std::max(a >> 16, b >> 16) << 16;
}

inline unsigned __vminu2(unsigned a, unsigned b) { return ~__vmaxu2(~a, ~b); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) word |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return word;
}
