#include "cuda/pool_long.h"

namespace pyops::cuda {

double overlap_of(const PoolProblem& problem) {
  double overlap = 1;
  for (const Axis& axis : problem.axis) {
    overlap *= static_cast<double>(axis.output) *
               static_cast<double>(lesser(axis.kernel, axis.input)) /
               static_cast<double>(axis.input);
  }
  return overlap;
}

Prepared prepare_long_forward(const PoolProblem& problem, pyops_device device) {
  constexpr double kLeastOverlapForPasses = 4;
  if (overlap_of(problem) >= kLeastOverlapForPasses) {
    if (std::optional<Launch> launch = prepare_separable(problem, device))
      return *std::move(launch);
  }
  return prepare_wide(problem, device);
}

}  // namespace pyops::cuda
