#include "cuda/pool/place/place.cuh"
#include "cuda/pool/plain/scatter.h"
#include "cuda/pool/plain/unpool.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// Each window over a cell costs a phase.
constexpr int kMostPhases = 1024;

using PlaceKernel = void (*)(PlacePlan, PlaceOperands);

PlaceKernel kernel_of(const PoolProblem& problem, PlaceJob job, Clash clash) {
  if (clash == Clash::kAdds) {
    return visit_summable(problem.dtype, []<class Stored>(Stored) -> PlaceKernel {
      return place_values<Native<Stored>, Clash::kAdds>;
    });
  }
  const bool writes_x = job == PlaceJob::kAdd || job == PlaceJob::kUnpool;
  return visit_unsigned(bytes_of(problem.dtype), [&]<class T>(T) -> PlaceKernel {
    if (clash == Clash::kLastWins)
      return writes_x ? place_values<T, Clash::kLastWins> : take_for_last_writers<T>;
    return writes_x ? place_values<T, Clash::kImpossible> : take_values<T>;
  });
}

Prepared prepare_job(const PoolProblem& problem, PlaceJob job, pyops_device device) {
  if (!has_small_slices(problem)) return Refusal{"an outer slice has 2^31 elements or more"};
  const std::optional<SpanProblem> spans = SpanProblem::of(problem);
  if (!spans) return Refusal{SpanProblem::kRefusal};
  if (job == PlaceJob::kAdd && spans->most_windows_over_a_cell() > kMostPhases)
    return Refusal{"over 1024 windows share a cell"};

  const DeviceLimits& limits = limits_of(device);
  const PlacePlan plan(problem, *spans, job, limits);
  const Grid grid{plan.grid.count(), plan.threads, plan.shared_bytes};
  if (grid.blocks > INT32_MAX) return Refusal{"there are 2^31 tiles or more"};
  const PlaceKernel kernel = kernel_of(problem, job, plan.clash);
  const bool can_stray = job != PlaceJob::kTake && !problem.compact();
  const auto run = [=](const Call& call) {
    auto* flags = can_stray ? static_cast<uint8_t*>(call.workspace) : nullptr;
    launch(kernel, grid, call.stream, plan,
           PlaceOperands{call.data[0], call.data[1], call.data[2], flags, call.fault});
    if (!can_stray) return;
    if (job == PlaceJob::kAdd) {
      queue_repair_of_strays(problem, grid.blocks, call, limits);
    } else {
      queue_repair_of_unpooling(problem, job == PlaceJob::kUnpoolGradient, grid.blocks, call,
                                limits);
    }
  };
  return Launch{run, can_stray ? grid.blocks : 0};
}

}  // namespace

Prepared prepare_placed_gradient(const PoolProblem& problem, pyops_device device) {
  return prepare_job(problem, PlaceJob::kAdd, device);
}

Prepared prepare_unpool(const PoolProblem& problem, pyops_device device) {
  return prepare_job(problem, PlaceJob::kUnpool, device);
}

Prepared prepare_unpool_gradient(const PoolProblem& problem, pyops_device device) {
  return prepare_job(problem, PlaceJob::kUnpoolGradient, device);
}

Prepared prepare_take(const PoolProblem& problem, pyops_device device) {
  return prepare_job(problem, PlaceJob::kTake, device);
}

}  // namespace pyops::cuda
