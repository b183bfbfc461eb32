// Forward kernels are written once, for both ways of walking the windows.
//
// Unless its thread `is_idle`, a Walk is made from its Plan and x. `reduce` calls
// `write(number, offset, states)` for each of the thread's results, where the offset counts from
// `targets()`, and the number gives the first lane's `window_of` and an average's `terms_of`.
// `is_any` polls the threads that must call `reduce` together.
#pragma once

#include "cuda/pool/columns/writers.cuh"
#include "cuda/pool/lanes/direct_walk.cuh"
#include "cuda/pool/lanes/lanes.h"
#include "cuda/pool/lanes/tile_walk.cuh"

namespace pyops::cuda {

template <class Plan, class Arguments>
using WalkKernel = void (*)(Plan, Arguments, ForwardOperands);

template <class Reducer, class Arguments>
std::optional<Launch> prepare_walk(WalkKernel<DirectPlan, Arguments> direct,
                                   WalkKernel<AxiswiseTiling, Arguments> in_tiles,
                                   const Arguments& arguments, const PoolProblem& problem,
                                   pyops_device device, IndexOrder order = IndexOrder::kRowMajor) {
  const auto launch_of = [&](auto kernel, const auto& plan) {
    allow_shared_bytes(kernel, plan.shared_bytes, device);
    return Launch{[plan, kernel, arguments](const Call& call) {
      launch(kernel, {plan.blocks, plan.threads, plan.shared_bytes}, call.stream, plan, arguments,
             ForwardOperands{call.data[0], call.data[1],
                             plan.index.bytes > 0 ? call.data[2] : nullptr});
    }};
  };
  const LaneJob job{.form = LaneStates<Reducer>::kForm, .order = order};
  if (const auto plan = plan_direct(problem, job)) return launch_of(direct, *plan);
  if (const auto plan = tile_axiswise(problem, job, limits_of(device)))
    return launch_of(in_tiles, *plan);
  return std::nullopt;
}

}  // namespace pyops::cuda
