// Each window reads the cell that its index names.
#pragma once

#include "cuda/box.cuh"
#include "cuda/dependent_launch.cuh"
#include "cuda/pool/place/index_finder.cuh"
#include "cuda/pool/place/runs.cuh"

namespace pyops::cuda {

// A block fills a tile of y.
template <class T>
__global__ void __launch_bounds__(kMostPlaceThreads, 2)
    take_values(const __grid_constant__ PlacePlan plan,
                const __grid_constant__ PlaceOperands data) {
  constexpr uint32_t kNowhere = UINT32_MAX;
  const Tile windows = plan.grid.tile_of(blockIdx.x);
  Tile planes = windows;
#pragma unroll
  for (int a = 1; a <= kSpatialAxes; ++a) {
    planes.origin[a] = 0;
    planes.extent[a] = plan.axis[a - 1].input;
  }
  const BlockTile tile{planes, windows, position_of(planes, plan.x_stride),
                       position_of(windows, plan.y_stride)};
  const T* x = settled_global(static_cast<const T*>(data.x) + tile.in_x);
  T* y = settled_global(static_cast<T*>(data.destination) + tile.in_y);
  wait_for_previous_kernel();
  IndexFinder<false> finder(plan, data, tile);
  for_each_batch(plan, windows, [&](const WindowBatch& batch) {
    if (batch.count == 0) return;
    PerWindow<uint32_t> places;
    finder.find(batch, [&](int n, bool is_ours, uint32_t place) {
      places[n] = settled(is_ours ? place : kNowhere);
    });
    PerWindow<T> values{};
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (places[n] != kNowhere) values[n] = x[places[n]];
    }
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (n < batch.count) y[batch.offset(n)] = values[n];
    }
  });
  if (data.stray_flags != nullptr) finder.finish();
}

// A block finds the last writers of a tile of x, and then serves the windows that name its cells.
template <class T>
__global__ void __launch_bounds__(kMostPlaceThreads, 2)
    take_for_last_writers(const __grid_constant__ PlacePlan plan,
                          const __grid_constant__ PlaceOperands data) {
  using Places = Pack<uint16_t, kPlaceBatch>;
  constexpr uint16_t kNotOurs = UINT16_MAX;
  const BlockTile tile = tile_of_block(plan);
  T* y = settled_global(static_cast<T*>(data.destination) + tile.in_y);
  wait_for_previous_kernel();
  IndexFinder<false> finder(plan, data, tile);
  const T* x =
      start_loading_runs(plan.loaded, tile.cells.extent, static_cast<const T*>(data.x) + tile.in_x,
                         shared_at<T>(plan.x_offset));
  clear_shared(plan);
  finder.get_ready();

  auto* writers = shared_at<uint32_t>(0);
  auto* noted_places = shared_at<Places>(plan.notes_offset);
  auto* noted_firsts = reinterpret_cast<uint2*>(noted_places + plan.windows.count);
  const uint32_t spare = plan.spares_offset / sizeof(uint32_t) + threadIdx.x;
  int note = threadIdx.x;
  for_each_batch(plan, tile.windows, [&](const WindowBatch& batch) {
    if (batch.count == 0) return;
    Places places;
    const uint32_t rank = settled(dot(batch.first, plan.rank_pitch));
    uint32_t misses = finder.find(batch, [&](int n, bool is_ours, uint32_t place) {
      atomicMax(writers + (is_ours ? place : spare), rank + batch.steps_to(n) * plan.step_in_rank);
      places.at[n] = is_ours & (n < batch.count) ? static_cast<uint16_t>(place) : kNotOurs;
    });
#pragma unroll 1
    for (; misses != 0; misses &= misses - 1) y[batch.offset(__ffs(misses) - 1)] = T{};
    store_pack(noted_places + note, places);
    noted_firsts[note] = {batch.offset(0), rank};
    note += blockDim.x;
  });
  finish_chunk_copies();
  finder.finish();

#pragma unroll 1
  for (int i = threadIdx.x; i < note; i += blockDim.x) {
    const Places places = load_pack<uint16_t, kPlaceBatch>(noted_places + i);
    const auto [first, rank] = noted_firsts[i];
    PerWindow<T> values;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      const uint32_t place = places.at[n] == kNotOurs ? 0 : places.at[n];
      const T value = x[place];
      values[n] = writers[place] == rank + n * plan.step_in_rank ? value : T{};
    }
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (places.at[n] != kNotOurs) y[first + n * plan.step_in_y] = values[n];
    }
  }
}

}  // namespace pyops::cuda
