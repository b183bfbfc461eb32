// An estimate of the time that a tiling takes.
#pragma once

#include "cuda/pool/place/tiling.h"

namespace pyops::cuda {

// Sets the threads that promise the least time, their shared memory and that time. Tells whether
// any block fits.
bool choose_threads(const PlaceProblem& problem, const DeviceLimits& limits, PlaceTiling& tiling);

// The part of that time that a repair takes.
double second_launch_microseconds();

}  // namespace pyops::cuda
