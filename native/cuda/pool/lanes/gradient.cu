// The average's gradient, one axis at a time.
#include "cuda/pool/lanes/lanes.h"
#include "cuda/pool/lanes/passes.cuh"

namespace pyops::cuda {
namespace {

template <class T>
__device__ __forceinline__ Sum<T> share_of(int terms) {
  if constexpr (std::is_same_v<T, double>) return 1.0 / terms;
  return __fdividef(1.0F, static_cast<float>(terms));
}

// Each window's share is its dy over all its terms, so later passes only add.
template <class T>
__device__ __forceinline__ void share_out_slices(const AxiswiseTiling& tiling, const LaneTile& tile,
                                                 const T* box) {
  using Shares = LaneStates<Average<T>>;
  const AxisPass& pass = tiling.passes[0];
  const TileRule<true, 1> rule(tiling, tile);
  const Offsets offsets(pass.places);
  const uint32_t lane_pitch = tile.spacing * tiling.groups.pitch.source;
  const uint32_t item_pitch = held(pass.item_pitch);
  const uint32_t tap_pitch = held(pass.tap_pitch);
  const bool is_uniform = tiling.uniform_terms > 0;
  Sum<T> share = share_of<T>(greater(tiling.uniform_terms, 1));
  for_each_place(pass, [&](int number) {
    const Taps taps = rule.taps_of(offsets.slice_of(number));
    const T* window = in_lane(box, offsets.of(number) + taps.first * item_pitch, 1);
    int across = 1;
    if (!is_uniform) {
      const Extent place = place_at(pass.places, number);
      across = terms_along<true>(tiling, tile, 2, place[2]) *
               terms_along<true>(tiling, tile, 3, place[3]);
    }
    Shares sums{};
#pragma unroll 1
    for (int t = 0; t < taps.count; ++t, window = in_lane(window, tap_pitch, 1)) {
      T values[Shares::kWords];
#pragma unroll
      for (int w = 0; w < Shares::kWords; ++w) values[w] = *in_lane(window, lane_pitch, w);
      if (!is_uniform)
        share = share_of<T>(
            across * terms_along<true>(tiling, tile, 1, taps.first + t * tiling.rules[0].tap_step));
#pragma unroll
      for (int w = 0; w < Shares::kWords; ++w)
        sums.at[w] = fma(static_cast<Sum<T>>(values[w]), share, sums.at[w]);
    }
    store_place(pass, number, sums);
  });
}

template <class T>
__global__ void __launch_bounds__(kMostTileThreads)
    spread_axiswise(const __grid_constant__ AxiswiseTiling tiling, const void* dy, void* dx) {
  const LaneTile& tile = open_tile</*kSpreads=*/true>(tiling, static_cast<const T*>(dy));
  share_out_slices(tiling, tile, settled_global(static_cast<const T*>(dy) + tile.source));
  const Results<Average<T>> cells({tile.target, tile.spacing * tiling.groups.pitch.target, 0}, dx);
  run_later_passes<Average<T>, true>(
      tiling, tile, [&](int /*number*/, uint32_t offset, const auto& sums) {
        cells.store(offset, [&](int w) { return static_cast<T>(sums.at[w]); });
      });
}

}  // namespace

std::optional<Launch> prepare_axiswise_gradient(const PoolProblem& problem, pyops_device device) {
  const auto [kernel, form] = visit_float(problem.dtype, []<class T>(T) {
    return std::pair{&spread_axiswise<Native<T>>, LaneStates<Average<Native<T>>>::kForm};
  });
  const std::optional<AxiswiseTiling> planned =
      tile_axiswise(problem, {.form = form, .spreads = true}, limits_of(device));
  if (!planned) return std::nullopt;
  const AxiswiseTiling& tiling = *planned;
  allow_shared_bytes(kernel, tiling.shared_bytes, device);
  return Launch{[tiling, kernel = kernel](const Call& call) {
    launch(kernel, {tiling.blocks, tiling.threads, tiling.shared_bytes}, call.stream, tiling,
           call.data[0], call.data[1]);
  }};
}

}  // namespace pyops::cuda
