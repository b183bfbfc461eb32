// The Lp gradient by tiles, each of which sums its windows' powers and spreads their slopes.
#include <vector>

#include "cuda/pool/norms/passes.cuh"
#include "cuda/pool/norms/plain_powers.cuh"
#include "cuda/pool/norms/scaled.cuh"
#include "cuda/pool/norms/tiled.h"
#include "cuda/pool/wide.h"

namespace pyops::cuda {
namespace {

// Calls `visit(place)` for this thread's share of a box.
template <class Visit>
__device__ __forceinline__ void for_each_place(const ClippedBox& box, const Visit& visit) {
  int count = 1;
  for (const int size : box.extent) count *= greater(size, 0);
#pragma unroll 1
  for (int number = threadIdx.x; number < count; number += kLineThreads) {
    Extent place = box.origin;
    uint32_t rest = number;
#pragma unroll
    for (int a = kInnerAxis; a > 0; --a) {
      place[a] += rest % box.extent[a];
      rest /= box.extent[a];
    }
    place[kOuterAxis] += rest;
    visit(place);
  }
}

template <class T>
__device__ __noinline__ void redo_tile(const NormTiling& tiling, double p, const T* x, const T* dy,
                                       T* dx) {
  const ScaledGradient<T> scaled(tiling.problem, p, x, dy);
  const Extent tile = tile_place(tiling.tiles);
  const ClippedBox windows(tiling.windows, tile);
  const auto slope_at = [&](const Extent& window) -> Slope<Sum<T>>& {
    int number = 0;
#pragma unroll
    for (int a = 0; a < kBoxAxes; ++a)
      number = number * windows.extent[a] + window[a] - windows.origin[a];
    return shared_at<Slope<Sum<T>>>(0)[number];
  };
  for_each_place(windows,
                 [&](const Extent& window) { slope_at(window) = scaled.slope_of(window); });
  __syncthreads();
  for_each_place(ClippedBox(tiling.owned, tile),
                 [&](const Extent& cell) { scaled.write(dx, cell, slope_at); });
}

template <class T>
struct TileOperands {
  const T* x;
  const T* dy;
  T* dx;
  Sum<T>* slopes;  // between a launch that only sums and one that only spreads
};

template <class T, class Power>
__global__ void __launch_bounds__(kLineThreads, kLineBlocksPerMultiprocessor)
    lp_gradient_of_tile(const __grid_constant__ NormTiling tiling, const Power power,
                        const TileOperands<T> data) {
  using Real = Sum<T>;
  // Where p is 1, dy itself is spread.
  using Spread = std::conditional_t<Power::kSums, Real, T>;
  const bool sums = Power::kSums && tiling.summing.count > 0;
  const bool spreads = !Power::kSums || tiling.spreading.count > 0;
  const Extent tile = tile_place(tiling.tiles);
  T* const cells = start_load(tiling.cells, position_of_box(tiling.cells, tile), data.x);
  const int64_t first_window = position_of_box(tiling.windows, tile);
  T* windows = nullptr;
  Spread* slopes;
  if constexpr (std::is_same_v<Spread, T>) {
    const T* source = data.dy;
    if constexpr (Power::kSums) source = sums ? data.dy : data.slopes;
    slopes = windows = start_load(tiling.windows, first_window, source);
  } else if (sums) {
    windows = start_load(tiling.windows, first_window, data.dy);
    slopes = shared_at<Real>(tiling.slopes_room);
    if (!spreads) slopes += skew_of(data.slopes, first_window);
  } else {
    slopes = start_load(tiling.windows, first_window, data.slopes);
  }
  table_taps(tiling, tile);
  wait_for_boxes();
  const int place = along(tile, tiling.line_axis);
  // No window reaches from one outer slice into the next.
  if (tiling.line_axis != kOuterAxis &&
      (sums ? clear_overhang(tiling, tiling.windows, place, windows) |
                  clear_overhang(tiling, tiling.cells, place, cells)
            : clear_overhang(tiling, tiling.windows, place, slopes)))
    __syncthreads();

  if constexpr (Power::kSums) {
    if (sums) {
      run_chain<Real>(
          tiling.summing, cells, [&](Real sum, Real value) { return power.plus(sum, value); },
          [&](Lines<Real>& results, int offset, const LineOffsets& lines) {
#pragma unroll
            for (int line = 0; line < kLines; ++line)
              results[line] = power.slope(results[line], in_line(windows + offset, lines, line));
            store_lines(slopes + offset, tiling.slope_lines, results);
          });
    }
    if (!spreads) {
      store_box(tiling.windows, ClippedBox(tiling.windows, tile), slopes, data.slopes);
      return;
    }
  }
  T* const owned = cells + tiling.owned_offset;
  run_chain<Real>(tiling.spreading, slopes, std::plus<Real>{},
                  [&](Lines<Real>& results, int offset, const LineOffsets& lines) {
#pragma unroll
                    for (int line = 0; line < kLines; ++line) {
                      const Real value = in_line(owned + offset, lines, line);
                      results[line] = value == 0 ? 0 : power.gradient(results[line], value);
                    }
                    store_lines(owned + offset, lines, results);
                  });
  const bool is_finite = store_box(tiling.owned, ClippedBox(tiling.owned, tile), owned, data.dx);
  if constexpr (Power::kSums) {
    if (__syncthreads_or(!is_finite)) redo_tile(tiling, power.p(), data.x, data.dy, data.dx);
  }
}

// One launch, or two where the windows over a tile would reach too far beyond it.
std::vector<NormTiling> plan_launches(const PoolProblem& problem, const DeviceLimits& limits) {
  const auto plan = [&](bool sums, bool spreads) {
    return tile_norms(problem, {sums, spreads}, limits);
  };
  const std::optional<NormTiling> fused = plan(problem.p != 1, true);
  if (problem.p != 1 && overlap_of(problem) > 1) {
    const std::optional<NormTiling> summing = plan(true, false);
    const std::optional<NormTiling> spreading = plan(false, true);
    if (summing && spreading && (!fused || summing->cost + spreading->cost < fused->cost))
      return {*summing, *spreading};
  }
  if (fused) return {*fused};
  return {};
}

}  // namespace

std::optional<Launch> lp_gradient_in_tiles(const PoolProblem& problem, pyops_device device) {
  const std::vector<NormTiling> tilings = plan_launches(problem, limits_of(device));
  if (tilings.empty()) return std::nullopt;
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    return visit_plain_power<T>(problem.p, [&]<class Power>(const Power& power) {
      const auto kernel = lp_gradient_of_tile<T, Power>;
      for (const NormTiling& tiling : tilings)
        allow_shared_bytes(kernel, tiling.shared_bytes, device);
      const auto run = [=](const Call& call) {
        const TileOperands<T> data{
            static_cast<const T*>(call.data[0]), static_cast<const T*>(call.data[1]),
            static_cast<T*>(call.data[2]), static_cast<Sum<T>*>(call.workspace)};
        for (const NormTiling& tiling : tilings) {
          launch(kernel, {tiling.blocks, kLineThreads, tiling.shared_bytes}, call.stream, tiling,
                 power, data);
        }
      };
      return Launch{run, tilings.size() > 1 ? problem.output_count() * int{sizeof(Sum<T>)} : 0};
    });
  });
}

}  // namespace pyops::cuda
