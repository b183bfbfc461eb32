#include "cuda/knob.h"
#include "cuda/pool_forward.cuh"
#include "cuda/pool_tiled.h"

namespace pyops::cuda {
namespace {

constexpr int64_t kMostTaps = 1 << 16;
// A float32 sum that takes more additions in a row than this may drift.
constexpr int64_t kLongestSum = 96;

IntegerOrder order_of(pyops_dtype dtype) {
  const uint64_t sign_bit = uint64_t{1} << (8 * bytes_of(dtype) - 1);
  return {contains(kSigned, dtype) ? sign_bit : 0, dtype == PYOPS_BOOL ? 1U : 0xffU};
}

ForwardKernels kernels_of(const ForwardProblem& problem) {
  if (problem.original.reduction == Reduction::kAverage) return average_kernels(problem);
  return problem.original.index_bytes > 0 ? argmax_kernels(problem) : max_kernels(problem);
}

struct TiledKernel {
  ForwardKernel kernel;
  ForwardTiling tiling;

  // Whether the operands are aligned for this kernel's vectors.
  [[nodiscard]] bool can_take(const ForwardOperands& data, int bytes) const {
    const auto is_aligned = [&](const void* address, int lane_bytes) {
      const int vector = lesser(kernel.form.lanes * lane_bytes, kChunkBytes);
      return reinterpret_cast<uintptr_t>(address) % vector == 0;
    };
    const int step = kernel.form.lane_axis == LaneAxis::kRow ? tiling.axis[2].stride : 1;
    return is_aligned(data.x, bytes * step) && is_aligned(data.y, bytes) &&
           is_aligned(data.index, greater(tiling.index_bytes, 1));
  }
};

}  // namespace

Prepared prepare_tiled_forward(const PoolProblem& original, pyops_device device) {
  const std::optional<SmallProblem> small = narrowed(original);
  if (!small) return Refusal{"an axis has 2^31 cells or more"};
  if (original.tap_count() > kMostTaps) return Refusal{"the window has over 65536 taps"};
  const ForwardProblem problem(original, *small);
  const auto& [march, rows, taps] = problem.marched.axis;
  if (original.reduction == Reduction::kAverage && original.dtype == PYOPS_FLOAT32 &&
      march.kernel + rows.kernel * taps.kernel > kLongestSum) {
    return Refusal{"the window is too large to sum in float32"};
  }
  std::vector<TiledKernel> choices;
  for (const ForwardKernel& kernel : kernels_of(problem)) {
    if (!knob("PK", 1) && kernel.form.lanes > 1) continue;
    const std::optional<ForwardTiling> tiling = tile_forward(problem, kernel.form, limits_of(device));
    if (tiling) choices.push_back({kernel, *tiling});
  }
  if (choices.empty() || choices.back().kernel.form.lanes > 1) {
    return Refusal{"no tile of these windows fits in shared memory"};
  }
  allow_shared_bytes(choices.back().kernel.function, choices.back().tiling.shared_bytes, device);

  const int bytes = bytes_of(original.dtype);
  const IntegerOrder order = order_of(original.dtype);
  const bool has_index = original.index_bytes > 0;
  return Launch{[choices, bytes, order, has_index](const Call& call) {
    const ForwardOperands data{call.data[0], call.data[1], has_index ? call.data[2] : nullptr};
    const TiledKernel* choice = choices.data();
    while (!choice->can_take(data, bytes)) ++choice;
    const ForwardTiling& tiling = choice->tiling;
    launch(choice->kernel.function, {tiling.grid.count(), tiling.threads, tiling.shared_bytes},
           call.stream, tiling, order, data);
  }};
}

}  // namespace pyops::cuda
