// The copy between orders that share no fast axis, such as Fortran's and C's. Each side joins its
// fastest axes into a run of several cache lines, however short they are.
#pragma once

#include <optional>

#include "cpu/copy/copy.h"

namespace pyops::cpu {

// None if a side's run would be less than a line.
std::optional<Launch> prepare_transposition(const CopyProblem& problem,
                                            FindPanelKernel find_kernel);

}  // namespace pyops::cpu
