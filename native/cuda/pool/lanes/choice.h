// Which walk, if either, suits a forward problem.
#pragma once

#include "cuda/pool/lanes/shapes.h"

namespace pyops::cuda {

bool suits_direct_walk(const PoolProblem& problem, const LaneShapes& shapes);
bool suits_tile_walk(const PoolProblem& problem, const LaneShapes& shapes);

}  // namespace pyops::cuda
