// How long each walk takes, in cycles of a multiprocessor, as fitted to an H100.
#pragma once

#include "cuda/pool/lanes/slide_shape.h"

namespace pyops::cuda {

// Of moving the operands once.
double memory_cycles(const PoolProblem& problem, const DeviceLimits& limits);

// Of the traversals that would take large and adaptive windows otherwise.
double pieces_cycles(const PoolProblem& problem, const LaneJob& job, const DeviceLimits& limits);

// Infinite where the cache would lose a window's lines before its neighbours read them.
double direct_cycles(const PoolProblem& problem, const LaneShapes& shapes,
                     const DeviceLimits& limits);

double slide_cycles(const PoolProblem& problem, const LaneShapes& shapes, const SlideShape& shape,
                    const DeviceLimits& limits);

}  // namespace pyops::cuda
