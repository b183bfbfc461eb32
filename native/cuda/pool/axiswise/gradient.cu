// The average's gradient, one axis at a time.
#include "cuda/pool/axiswise/passes.cuh"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {
namespace {

template <class T>
__device__ __forceinline__ void divide_windows(const AxiswiseTiling& tiling,
                                               const LoadedTile<true>& tile) {
  const AxisPass& pass = tiling.passes[0];
  const auto share_of = [](int terms) -> Sum<T> {
    if constexpr (std::is_same_v<T, double>) return 1.0 / terms;
    return __fdividef(1.0F, static_cast<float>(terms));
  };
  for_each_column(pass, [&](const Extent& place, int source, int target) {
    const ColumnDivisors shares(tiling, pass.walked, tile.box, place, share_of);
#pragma unroll 2
    for (int at = entry_of(place, pass.walked); at < pass.length; at += pass.step) {
      *shared_at<Sum<T>>(target) =
          static_cast<Sum<T>>(*shared_at<T>(source + tile.skew)) * shares.at(at);
      source += pass.source_step;
      target += pass.target_step;
    }
  });
}

template <class T>
__global__ void __launch_bounds__(kMostAxiswiseThreads, 4)
    spread_axiswise(const __grid_constant__ AxiswiseTiling tiling, const void* dy, void* dx) {
  const LoadedTile<true> tile(tiling, static_cast<const T*>(dy));
  divide_windows<T>(tiling, tile);
  T* cells = settled_global(static_cast<T*>(dx) + tile.position);
  run_later_passes<Average<T>>(tiling, tile, [&](const Extent& /*place*/) {
    return [&](int /*at*/, int target, Sum<T> sum) { cells[target] = static_cast<T>(sum); };
  });
}

}  // namespace

std::optional<Launch> prepare_axiswise_gradient(const PoolProblem& problem, pyops_device device) {
  const int sum_bytes = greater<int>(bytes_of(problem.dtype), sizeof(float));
  const std::optional<AxiswiseTiling> planned =
      tile_axiswise(problem, /*spreads=*/true, sum_bytes, limits_of(device));
  if (!planned) return std::nullopt;
  const AxiswiseTiling& tiling = *planned;
  const auto kernel =
      visit_float(problem.dtype, []<class T>(T) { return &spread_axiswise<Native<T>>; });
  allow_shared_bytes(kernel, tiling.shared_bytes, device);
  return Launch{[tiling, kernel](const Call& call) {
    launch(kernel, {tiling.blocks, tiling.threads, tiling.shared_bytes}, call.stream, tiling,
           call.data[0], call.data[1]);
  }};
}

}  // namespace pyops::cuda
