// Which walk, if either, suits a forward problem.
#pragma once

#include "cuda/pool/axiswise/shapes.h"

namespace pyops::cuda {

bool suits_direct_walk(const PoolProblem& problem, const AxiswiseShapes& shapes);
bool suits_tile_walk(const PoolProblem& problem, const AxiswiseShapes& shapes);

}  // namespace pyops::cuda
