// A block fills a tile of x in shared memory: a finder says where each window's value goes, and a
// box takes it.
#pragma once

#include "cuda/dependent_launch.cuh"
#include "cuda/pool/place/boxes.cuh"
#include "cuda/pool/place/runs.cuh"

namespace pyops::cuda {

template <class Finder, class Box>
__global__ void __launch_bounds__(kMostPlaceThreads, 2)
    fill_cells(const __grid_constant__ PlacePlan plan, const __grid_constant__ PlaceOperands data) {
  using T = typename Box::Element;
  constexpr int kLanes = stored_lanes(Box::kClash, sizeof(T));
  const auto x_of = [&](const BlockTile& tile) {
    return static_cast<T*>(data.destination) + tile.in_x;
  };
  const BlockTile found = tile_of_block(plan);
  const BlockTile& tile = parked(plan, found);
  const T* y = settled_global(static_cast<const T*>(data.y) + found.in_y);
  wait_for_previous_kernel();
  Finder finder(plan, data, found);
  prefetch_windows(plan, found.windows, y, sizeof(T));
  clear_shared(plan);
  const int skew = (misalignment(x_of(found), kLanes) - finder.first_cell()) & (kLanes - 1);
  const Box box{{plan, skew, y}};
  finder.get_ready();
  for_each_batch(plan, tile.windows, [&](const WindowBatch& batch) { box.take(batch, finder); });
  if constexpr (Finder::kFollowsIndex && Box::kClash == Clash::kAddsFloats) {
    if (finder.finish()) box.add_plainly(tile.windows.extent, finder);
  } else {
    finder.finish();
  }
  store_runs<kLanes>(plan.stored, tile.cells.extent, box.cells() + finder.first_cell(), x_of(tile),
                     [&](const auto& held) { return box.finish(held); });
}

}  // namespace pyops::cuda
