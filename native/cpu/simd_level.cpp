#include "cpu/simd_level.h"

#include <array>
#include <cstddef>

namespace pyops::cpu {

SimdLevel best_simd_level() {
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx2) return has_avx512 ? SimdLevel::kAvx512 : SimdLevel::kAvx2;
#endif
  return SimdLevel::kBaseline;
}

const char* name_of(SimdLevel level) {
  constexpr std::array kNames{"baseline", "avx2", "avx512"};
  return kNames[static_cast<size_t>(level)];
}

}  // namespace pyops::cpu
