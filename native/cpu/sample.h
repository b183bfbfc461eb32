// The CPU's tuned sampling steps.
#pragma once

#include "common/sample_kernels.h"
#include "cpu/simd_level.h"

namespace pyops::cpu {

// Replaces those that read the mask.
template <SimdLevel>
void tune_sample_steps(SampleSteps& steps);

}  // namespace pyops::cpu
