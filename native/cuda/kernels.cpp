#include "cuda/kernels.h"

#include "common/pool_kernels.h"
#include "cuda/pool.h"
#include "cuda/pool_long.h"

namespace pyops::cuda {

namespace {

Prepared prepare_gradient(const PoolProblem& problem, pyops_device device) {
  const std::optional<SmallProblem> small = narrowed(problem);
  if (!small) return Refusal{"an axis has 2^31 cells or more"};
  if (std::optional<Launch> launch = prepare_gather(problem, *small, limits_of(device)))
    return *std::move(launch);
  if (problem.index_bytes == 0)
    return Refusal{"the window is unusual, or its stride doesn't divide the input"};
  return prepare_scatter(problem, *small, device);
}

}  // namespace

KernelList kernels() {
  KernelList list(/*on_gpu=*/true);
  add_pool_kernels(list, "tiled",
                   {.forward = prepare_forward,
                    .scatter = prepare_gradient,
                    .gradient_from_input = prepare_retrace,
                    .average_gradient = prepare_gradient,
                    .abilities = kAllAbilities & ~kAdaptiveWindows});
  add_pool_kernels(list, "wide",
                   {.forward = prepare_long_forward,
                    .scatter = prepare_placed_gradient,
                    .average_gradient = prepare_spread,
                    .lp_gradient = prepare_lp_gradient,
                    .unpool = prepare_unpool,
                    .unpool_gradient = prepare_unpool_gradient,
                    .take = prepare_take,
                    .abilities = kAllAbilities});
  add_reference_kernels(list);
  add_copying_kernels(list);
  add_sampling_kernels(list);
  return list;
}

}  // namespace pyops::cuda
