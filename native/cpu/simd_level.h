// The instruction sets that tuned kernels are compiled for, and how such kernels are registered.
//
// A kernel declares `template <SimdLevel> Prepared prepare_x(const XProblem&)`, and a source in
// simd/ defines it for `PYOPS_LEVEL::kLevel`. Then, outside simd/:
//
//   for_each_simd_level([&]<SimdLevel kLevel>() {
//     list.add<XProblem>("x", name_of(kLevel), if_supported(kLevel, prepare_x<kLevel>));
//   });
#pragma once

#include <cstdint>
#include <optional>

#include "common/error.h"
#include "common/kernel.h"

namespace pyops::cpu {

// On x86-64, the last two are the psABI's levels v3 and v4.
enum class SimdLevel : uint8_t { kBaseline, kAvx2, kAvx512 };

SimdLevel best_simd_level();
const char* name_of(SimdLevel level);

// Visits the levels in this build, best first.
template <class Visit>
void for_each_simd_level(const Visit& visit) {
#ifdef __x86_64__
  visit.template operator()<SimdLevel::kAvx512>();
  visit.template operator()<SimdLevel::kAvx2>();
#endif
  visit.template operator()<SimdLevel::kBaseline>();
}

inline std::optional<Refusal> refusal_of(SimdLevel level) {
  if (level <= best_simd_level()) return std::nullopt;
  return Refusal{concat("this CPU lacks ", name_of(level))};
}

// Refuses without entering `prepare`, which may itself use instructions that this CPU lacks.
template <class Problem>
auto if_supported(SimdLevel level, Prepared (*prepare)(const Problem&)) {
  return [level, prepare](const Problem& problem, pyops_device /*device*/) -> Prepared {
    if (const std::optional<Refusal> refusal = refusal_of(level)) return *refusal;
    return prepare(problem);
  };
}

}  // namespace pyops::cpu
