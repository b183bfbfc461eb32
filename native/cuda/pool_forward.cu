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
  const PoolProblem& original = problem.original;
  if (original.reduction == Reduction::kAverage) {
    return average_kernels(original.dtype, problem.shape);
  }
  return (original.index_bytes > 0 ? argmax_kernels : max_kernels)(original.dtype, problem.shape);
}

bool is_multiple(const void* address, int bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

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
  const ForwardKernels kernels = kernels_of(problem);
  const DeviceLimits& limits = limits_of(device);
  const std::optional<ForwardTiling> single = tile_forward(problem, 1, limits);
  if (!single) return Refusal{"no tile of these windows fits in shared memory"};
  std::optional<ForwardTiling> packed;
  if (original.inner % kernels.lanes == 0 && knob("PK", 1))
    packed = tile_forward(problem, kernels.lanes, limits);
  allow_shared_bytes(kernels.single, single->shared_bytes, device);

  const int pack_bytes = kernels.lanes * bytes_of(original.dtype);
  const IntegerOrder order = order_of(original.dtype);
  return Launch{[kernels, single = *single, packed, pack_bytes, order](const Call& call) {
    const int index_bytes = single.index_bytes;
    const ForwardOperands data{call.data[0], call.data[1],
                               index_bytes > 0 ? call.data[2] : nullptr};
    const bool packs = packed && is_multiple(data.x, pack_bytes) &&
                       is_multiple(data.y, pack_bytes) &&
                       is_multiple(data.index, kernels.lanes * greater(index_bytes, 1));
    const ForwardTiling& tiling = packs ? *packed : single;
    launch(packs ? kernels.packed : kernels.single,
           {tiling.grid.count(), tiling.threads, tiling.shared_bytes}, call.stream, tiling, order,
           data);
  }};
}

}  // namespace pyops::cuda
