#include "cuda/launch.cuh"
#include "cuda/pool/stacks/plan.h"
#include "cuda/pool/stacks/stacks.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {

std::optional<Launch> prepare_stacks(const PoolProblem& problem, IndexOrder order,
                                     double rival_microseconds, pyops_device device) {
  using namespace stacks;
  const std::optional<StackPlans> plans =
      choose_plans(problem, order, rival_microseconds, limits_of(device));
  if (!plans) return std::nullopt;
  const auto kernel_of = [&](const StackPlan& plan) {
    const StackKernel kernel =
        plan.marches ? march_kernel(plan, problem.dtype) : tile_kernel(problem.dtype);
    allow_shared_bytes(kernel, plan.shared_bytes, device);
    return kernel;
  };
  return Launch{[plans = *plans, for_aligned = kernel_of(plans->aligned),
                 for_any = kernel_of(plans->any)](const Call& call) {
    const bool is_aligned = are_chunk_aligned({call.data[0], call.data[1], call.data[2]});
    const StackPlan& plan = is_aligned ? plans.aligned : plans.any;
    launch(is_aligned ? for_aligned : for_any, {plan.blocks, plan.threads, plan.shared_bytes},
           call.stream, plan, call.data[0], call.data[1], call.data[2]);
  }};
}

}  // namespace pyops::cuda
