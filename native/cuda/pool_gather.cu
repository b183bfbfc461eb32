#include "cuda/knob.h"
#include "cuda/pool.h"
#include "cuda/pool_gather.cuh"

namespace pyops::cuda {
namespace {

using GatherKernel = ColumnKernel<void (*)(ColumnTiling, GradientOperands)>;
using GatherKernels = std::vector<GatherKernel>;

template <class T, class Index, int kShape, bool kHasRows, LaneAxis kLaneAxis, int kLanes>
GatherKernel kernel_with() {
  using Walker = Gatherer<T, Index, kShape, kHasRows, kLaneAxis, kLanes>;
  return {gather_columns<Walker>, Walker::kForm};
}

template <class T, class Index, int kShape, bool kHasRows>
GatherKernels kernels_with() {
  constexpr WindowShape kKnown = kWindowShapes[kShape];
  // Each load and store is at most one vector, so a warp moves whole sectors.
  constexpr int kChannels = lesser(kPerChunk<Index>, 4);
  GatherKernels kernels{kernel_with<T, Index, kShape, kHasRows, LaneAxis::kChannels, kChannels>()};
  if constexpr (kKnown.stride > 1) {
    // Overlapping windows of a volume keep too many sums for more.
    constexpr int kWindows = kHasRows && kKnown.kernel > kKnown.stride ? 2 : kPerChunk<T> / kKnown.stride;
    kernels.push_back(kernel_with<T, Index, kShape, kHasRows, LaneAxis::kRow, kWindows>());
  }
  kernels.push_back(kernel_with<T, Index, kShape, kHasRows, LaneAxis::kChannels, 1>());
  return kernels;
}

template <class T, class Index>
GatherKernels kernels_for(int shape, bool has_rows) {
  return visit_shape<true>(shape, [&](auto known) -> GatherKernels {
    constexpr int kShape = decltype(known)::value;
    constexpr WindowShape kKnown = kWindowShapes[kShape];
    // With stride 1 each index is compared with every tap, which beats the scatter only where that
    // has thick halos and few bytes to hide behind.
    if constexpr (kKnown.stride > 1 || (kKnown.kernel == 3 && sizeof(Index) == 1)) {
      return has_rows ? kernels_with<T, Index, kShape, true>() : kernels_with<T, Index, kShape, false>();
    }
    return {};
  });
}

GatherKernels kernels_of(const MarchedProblem& problem) {
  const PoolProblem& original = problem.original;
  const bool has_rows = problem.has_rows();
  const bool fits = problem.is_regular() && original.input_plane() * original.inner <= INT32_MAX;
  if (!fits || !contains(kFloats, original.dtype)) return {};
  return visit_float(original.dtype, [&]<class Stored>(Stored) -> GatherKernels {
    if constexpr (sizeof(Stored) <= sizeof(float)) {
      if (original.index_bytes == 1) return kernels_for<Native<Stored>, uint8_t>(problem.shape, has_rows);
      if (original.index_bytes == 8) return kernels_for<Native<Stored>, int64_t>(problem.shape, has_rows);
    }
    return {};
  });
}

}  // namespace

std::optional<Launch> prepare_gather(const PoolProblem& problem, const SmallProblem& small,
                                     const DeviceLimits& limits) {
  const MarchedProblem marched(problem, small, /*gathers=*/true);
  const ColumnChoice choice(kernels_of(marched), marched, limits);
  // The kernel with one lane is there for odd addresses; odd sizes scatter faster.
  if (!choice.takes_any_address() || !choice.has_lanes() || !knob("GA", 1)) return std::nullopt;
  const auto run = [problem, choice, limits](const Call& call) {
    const auto& [kernel, tiling] = choice.for_addresses(call.data[2], call.data[0], call.data[1]);
    const Grid grid{tiling.grid.count(), tiling.threads, 0, limits.can_start_early};
    launch(kernel.function, grid, call.stream, tiling, GradientOperands(call));
    if (!problem.compact()) queue_repair_of_strays(problem, grid.blocks, call, limits);
  };
  return Launch{run, problem.compact() ? 0 : choice.most_blocks()};
}

}  // namespace pyops::cuda
