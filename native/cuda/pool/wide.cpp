#include "cuda/pool/wide.h"

#include "cuda/pool/place/place.h"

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

bool suits_long_forward(const PoolProblem& problem) {
  // Within any of these limits, a window's pieces or a pass's lines fit.
  constexpr int64_t kTapsOfOnePiece = 512;
  constexpr double kOverlapOfFewPieces = 32;
  constexpr int64_t kLongestLine = 1024;
  const auto is_short = [](const Axis& axis) { return axis.kernel <= kLongestLine; };
  return !is_dilated(problem) &&
         (problem.tap_count() <= kTapsOfOnePiece || overlap_of(problem) <= kOverlapOfFewPieces ||
          (is_separable(problem) && std::ranges::all_of(problem.axis, is_short)));
}

Prepared prepare_long_forward(const PoolProblem& problem, pyops_device device) {
  if (suits_small_norms(problem)) return prepare_small_norms(problem);
  if (overlap_of(problem) >= kLeastOverlapForPasses) {
    if (std::optional<Launch> launch = prepare_separable(problem, device))
      return *std::move(launch);
  }
  return prepare_wide(problem, device);
}

Prepared prepare_placed_gradient(const PoolProblem& problem, pyops_device device) {
  return prepare_place(problem, PlaceJob::kAdd, device);
}

Prepared prepare_unpool(const PoolProblem& problem, pyops_device device) {
  return prepare_place(problem, PlaceJob::kUnpool, device);
}

Prepared prepare_unpool_gradient(const PoolProblem& problem, pyops_device device) {
  return prepare_place(problem, PlaceJob::kUnpoolGradient, device);
}

Prepared prepare_take(const PoolProblem& problem, pyops_device device) {
  return prepare_place(problem, PlaceJob::kTake, device);
}

}  // namespace pyops::cuda
