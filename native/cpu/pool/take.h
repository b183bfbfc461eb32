// The traversal that reads each window's value from the cell that its index names.
#pragma once

#include "common/kernel.h"
#include "common/pool_problem.h"

namespace pyops::cpu::pool {

Prepared prepare_take(const PoolProblem& problem, pyops_device device);

// Whether two windows can name one cell.
bool may_share_cells(const PoolProblem& problem);

// Whether the unpool gradient's marks stay cached, and threads can share one outer slice.
bool has_marks_in_bands(const PoolProblem& problem);

// Of the windows that name one cell, only the last reads it.
Prepared prepare_unpool_gradient(const PoolProblem& problem, pyops_device device);

}  // namespace pyops::cpu::pool
