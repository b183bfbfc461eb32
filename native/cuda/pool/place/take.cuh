// Each window reads the cell that its index names.
#pragma once

#include "cuda/box.cuh"
#include "cuda/dependent_launch.cuh"
#include "cuda/pool/place/index_finder.cuh"
#include "cuda/pool/place/notes.cuh"
#include "cuda/pool/place/runs.cuh"

namespace pyops::cuda {

// A block fills a tile of y.
__global__ void __launch_bounds__(kMostPlaceThreads, 2)
    take_values(const __grid_constant__ PlacePlan plan,
                const __grid_constant__ PlaceOperands data) {
  const BlockTile tile = windows_of_block(plan);
  wait_for_previous_kernel();
  IndexFinder<false, /*kParks=*/false> finder(plan, data, tile);
  for_each_batch(plan, tile.windows, [&](const WindowBatch& batch) {
    if (batch.count == 0) return;
    PerWindow<Note> notes;
    finder.find(batch, [&](int n, bool is_ours, uint32_t place) {
      notes[n] = settled(note_of(is_ours, place));
    });
    take_noted(plan, data, tile, batch, notes, batch.members());
  });
  if (plan.needs_repair) finder.finish();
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
  const T* x = start_loading_runs(plan.loaded, tile.cells.extent, static_cast<const T*>(data.x),
                                  tile.in_x, shared_at<T>(plan.parts.loaded));
  clear_shared(plan);
  finder.get_ready();

  auto* writers = shared_at<uint32_t>(0);
  auto* noted_places = shared_at<Places>(plan.parts.notes);
  auto* noted_firsts = reinterpret_cast<uint2*>(noted_places + plan.windows.count);
  const uint32_t spare = plan.parts.spares / sizeof(uint32_t) + threadIdx.x;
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
