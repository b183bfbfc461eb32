// The GPU's tuned sampling steps.
#pragma once

#include "common/sample_kernels.h"

namespace pyops::cuda {

void count_mask(const MaskTiling& tiling, const MaskData& mask, const Call& call,
                bool can_start_early);
bool picks_need_bits(const SampleProblem& problem);
void pack_columns(const Columns& columns, const uint8_t* bytes, uint64_t* words, const Call& call);
void pick_from_mask(const MaskTiling& tiling, const MaskData& mask, const Draw& draw,
                    const Call& call, bool can_start_early);

}  // namespace pyops::cuda
