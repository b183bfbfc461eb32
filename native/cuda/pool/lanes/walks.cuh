// Forward kernels are written once, for both ways of walking the windows.
//
// Unless its thread `is_idle`, a Walk is made from its Plan and x. `reduce` calls
// `write(number, offset, states)` for each of the thread's results, where the offset counts from
// `targets()`. The number gives an average's `terms_of`, and `start_of`, which is the plane index
// of the first lane's first tap.
// `repeats_if_any` polls the threads that must call `reduce` again together.
#pragma once

#include <memory>

#include "cuda/pool/columns/writers.cuh"
#include "cuda/pool/lanes/choice.h"
#include "cuda/pool/lanes/deferred.h"
#include "cuda/pool/lanes/direct_walk.cuh"
#include "cuda/pool/lanes/lanes.h"
#include "cuda/pool/lanes/slide_walk.cuh"

namespace pyops::cuda {

template <class Plan, class Arguments>
using WalkKernel = void (*)(Plan, Arguments, ForwardOperands);

template <class Reducer, class Arguments>
std::optional<Launch> prepare_walk(WalkKernel<DirectWalkPlan, Arguments> direct,
                                   WalkKernel<SlidePlan, Arguments> sliding,
                                   const Arguments& arguments, const PoolProblem& problem,
                                   pyops_device device, LaneJob job = {}) {
  const auto launch_of = [&](auto kernel, const auto& plan, WalkKind kind) {
    allow_shared_bytes(kernel, plan.shared_bytes, device);
    std::shared_ptr<DeferredLaunch> misaligned;
    if (plan.vector_lanes > 0) {
      job.is_misaligned = true;
      // Each walk adds in an order of its own.
      if (!problem.selects() && contains(kFloats, problem.dtype)) job.walk = kind;
      misaligned = std::make_shared<DeferredLaunch>(
          [=] { return prepare_walk<Reducer>(direct, sliding, arguments, problem, device, job); });
    }
    return Launch{[plan, kernel, arguments, misaligned](const Call& call) {
      const ForwardOperands data{call.data[0], call.data[1],
                                 plan.index.bytes > 0 ? call.data[2] : nullptr};
      const auto fitted = for_addresses(plan, data.x, data.y, data.index);
      if (misaligned && !fitted.adjoin && misaligned->run(call)) return;
      launch(kernel, {plan.blocks, plan.threads, plan.shared_bytes}, call.stream, fitted, arguments,
             data);
    }};
  };
  job.form = LaneStates<Reducer>::kForm;
  const WalkPlan walk = plan_walk(problem, job, limits_of(device));
  if (const auto* plan = std::get_if<DirectWalkPlan>(&walk))
    return launch_of(direct, *plan, WalkKind::kDirect);
  if (const auto* plan = std::get_if<SlidePlan>(&walk))
    return launch_of(sliding, *plan, WalkKind::kSlide);
  return std::nullopt;
}

}  // namespace pyops::cuda
