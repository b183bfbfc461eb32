// Turns a device's sampling steps into a kernel for each sampling operator.
#pragma once

#include "common/sample_problem.h"

namespace pyops {

struct SampleSteps {
  // Never called for a mask without elements.
  void (*count)(const MaskTiling&, const MaskData&, const Call&);
  void (*pack_columns)(const Columns&, const uint8_t* bytes, uint64_t* words, const Call&);
  void (*total)(const MaskTiling&, const uint32_t* counts, int64_t* true_count, const Call&);
  // The counts and bits may be a caller's, so wrong ones must not lead outside them.
  void (*pick)(const MaskTiling&, const MaskData&, const Draw&, const Call&);
  // For putting packed columns in row-major order. Empty if `pack_columns` does that itself.
  PrepareCopy prepare_copy;
  // Whether a draw from bytes is faster if counting also leaves their bits. May be null.
  bool (*picks_need_bits)(const SampleProblem&) = nullptr;
};

// The steps for a device, or why it has none.
using FoundSampleSteps = std::variant<SampleSteps, Refusal>;
using FindSampleSteps = std::function<FoundSampleSteps(pyops_device)>;

void add_sample_kernels(KernelList& list, const char* variant, const FindSampleSteps& find_steps);

}  // namespace pyops
