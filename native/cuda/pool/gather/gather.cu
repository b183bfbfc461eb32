#include "cuda/pool/gather/gather.cuh"
#include "cuda/pool/tiled.h"

namespace pyops::cuda {

std::optional<Launch> prepare_gather(const PoolProblem& problem, const SmallProblem& small,
                                     const DeviceLimits& limits) {
  const MarchedProblem marched(problem, small, /*gathers=*/true);
  if (!marched.is_regular() || !contains(kFloats, problem.dtype) ||
      problem.input_plane() * problem.inner > INT32_MAX) {
    return std::nullopt;
  }
  const bool has_index = problem.index_bytes > 0;
  const ColumnChoice choice(
      has_index ? max_gather_kernels(marched) : average_gather_kernels(marched), marched, limits);
  // With an index, the kernel with one lane is there for odd addresses: odd sizes scatter faster.
  if (!choice.takes_any_address() || (has_index && !choice.has_lanes())) return std::nullopt;
  const bool can_stray = has_index && !problem.compact();
  const auto run = [=](const Call& call) {
    const GradientOperands data(call, has_index);
    const auto& [kernel, tiling] = choice.for_addresses(data.dx, data.dy, data.index);
    const Grid grid{tiling.grid.count(), tiling.threads, tiling.shared_bytes,
                    limits.can_start_early};
    launch(kernel.function, grid, call.stream, tiling, data);
    if (can_stray) queue_repair_of_strays(problem, grid.blocks, call, limits);
  };
  return Launch{run, can_stray ? choice.most_blocks() : 0};
}

}  // namespace pyops::cuda
