// The CPU's strided copies.
#pragma once

#include "common/copy_problem.h"
#include "cpu/simd_level.h"

namespace pyops::cpu {

Prepared prepare_plain_copy(const CopyProblem& problem, pyops_device device);

}  // namespace pyops::cpu
