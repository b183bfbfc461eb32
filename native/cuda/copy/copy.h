// The GPU's strided copies.
#pragma once

#include "common/copy_problem.h"

namespace pyops::cuda {

// Each accepts every problem.
Launch prepare_tiled_copy(const CopyProblem& problem, pyops_device device);
Prepared prepare_plain_copy(const CopyProblem& problem, pyops_device device);

}  // namespace pyops::cuda
