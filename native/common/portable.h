// What host and device code both build on.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define PYOPS_HD __host__ __device__ __forceinline__
// For long code that rarely runs, and would slow the build if it were copied into each caller.
#define PYOPS_HD_OUTLINED __host__ __device__ inline __noinline__
#define PYOPS_ROLLED _Pragma("unroll 1")
#else
#define PYOPS_HD inline __attribute__((always_inline))
#define PYOPS_HD_OUTLINED inline
#define PYOPS_ROLLED
#endif

namespace pyops {

template <class T>
PYOPS_HD constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
PYOPS_HD constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

// For a >= 0 and b > 0.
template <class T>
PYOPS_HD constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
PYOPS_HD constexpr T round_up(T a, T multiple) {
  return ceil_div(a, multiple) * multiple;
}

template <class To, class From>
PYOPS_HD To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

// [begin, end)
template <class T>
struct Range {
  T begin;
  T end;

  [[nodiscard]] PYOPS_HD constexpr bool holds(T value) const {
    return begin <= value && value < end;
  }
};

}  // namespace pyops
