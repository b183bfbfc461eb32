// Where a tile would be mostly halo, each axis is a launch of its own, and they meet in the
// workspace.
#pragma once

#include <optional>

#include "common/kernel.h"
#include "cpu/pool/tiles.h"

namespace pyops::cpu::pool {

// Its first operand is the source, and its second the result.
struct Stage {
  Launch launch;
  double cycles;
};

using PreparedStage = std::variant<Stage, Refusal>;

struct Staging {
  // A stage that isn't the first reads the workspace, and one that isn't the last writes it.
  std::function<PreparedStage(const PoolProblem&, bool is_first, bool is_last)> prepare;
  int between_bytes;  // of an element in the workspace; 0 if the axes can't be taken apart
  bool is_gradient;
};

inline constexpr int kMostStageOperands = 5;

// In one stage or several, whichever is likely the faster. All get the same further `operands`.
Prepared prepare_stages(const PoolProblem& problem, int operands, const Staging& staging);

}  // namespace pyops::cpu::pool
