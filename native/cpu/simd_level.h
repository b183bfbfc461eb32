// The instruction sets that tuned kernels are compiled for.
#pragma once

#include <cstdint>

namespace pyops::cpu {

// On x86-64, the last two are the psABI's levels v3 and v4.
enum class SimdLevel : uint8_t { kBaseline, kAvx2, kAvx512 };

SimdLevel best_simd_level();
const char* name_of(SimdLevel level);

}  // namespace pyops::cpu
