// For windows that overlap little. A block notes each window's cell in shared memory, and compares
// it with the notes of its rivals: the neighbours that can name the same. Cells stay in x, so those
// that no window names cost nothing.
#pragma once

#include "cuda/dependent_launch.cuh"
#include "cuda/pool/place/index_finder.cuh"
#include "cuda/pool/place/notes.cuh"
#include "cuda/pool/place/runs.cuh"
#include "cuda/pool/place/shared_address.cuh"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

// The ranks of a batch's windows, which number their notes.
class BatchRanks {
 public:
  __device__ __forceinline__ BatchRanks(const PlacePlan& plan, const WindowBatch& batch)
      : batch_(batch),
        first_(settled(dot(batch.first, plan.rank_pitch))),
        step_(plan.step_in_rank) {}

  __device__ __forceinline__ int operator[](int n) const {
    return first_ + batch_.steps_to(n) * step_;
  }

 private:
  const WindowBatch& batch_;
  int first_;
  int step_;
};

// After a stray, any two windows of a plane are rivals. Their ranks are a multiple of this apart.
__device__ __forceinline__ int ranks_per_pixel(const PlacePlan& plan) {
  return static_cast<int>(plan.rank_digits[kInnerAxis].divisor());
}

__device__ __forceinline__ int ranks_per_slice(const PlacePlan& plan) {
  return plan.rank_pitch[kOuterAxis];
}

// Whether any later window of its plane has the same note.
__device__ __forceinline__ bool is_beaten_by_any(const PlacePlan& plan, int rank) {
  const Note* notes = shared_at<Note>(0);
  const int end = lesser(rank + ranks_per_slice(plan), plan.ranks);
#pragma unroll 1
  for (int other = rank + ranks_per_pixel(plan); other < end; other += ranks_per_pixel(plan)) {
    if (notes[other] == notes[rank]) return true;
  }
  return false;
}

// The unpool gradient, for the windows that name cells of a tile of x.
__global__ void __launch_bounds__(kMostPlaceThreads, 2)
    take_unless_beaten(const __grid_constant__ PlacePlan plan,
                       const __grid_constant__ PlaceOperands data) {
  const BlockTile found = tile_of_block(plan);
  const BlockTile& tile = parked(plan, found);
  wait_for_previous_kernel();
  IndexFinder<false> finder(plan, data, found);
  clear_shared(plan);
  finder.get_ready();
  Note* notes = shared_at<Note>(0);
  for_each_batch(plan, tile.windows, [&](const WindowBatch& batch) {
    if (batch.count == 0) return;
    const BatchRanks ranks(plan, batch);
    uint32_t misses = finder.find(batch, [&](int n, bool is_ours, uint32_t place) {
      notes[ranks[n]] = note_of(is_ours, place);
    });
#pragma unroll 1
    for (; misses != 0; misses &= misses - 1) {
      with_unsigned(plan.bytes, [&]<class T>(T zero) {
        static_cast<T*>(data.destination)[tile.in_y + batch.offset(__ffs(misses) - 1)] = zero;
      });
    }
  });
  const bool met_stray = finder.finish();

  for_each_batch(plan, tile.windows, [&](const WindowBatch& batch) {
    if (batch.count == 0) return;
    const BatchRanks ranks(plan, batch);
    PerWindow<SharedAddress<const Note>> own;
    PerWindow<Note> unbeaten;
    uint32_t takers = 0;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      own[n] = SharedAddress<const Note>(notes + ranks[n]);
      unbeaten[n] = own[n][0];
      if (unbeaten[n] != 0) takers |= 1U << n;
    }
#pragma unroll 1
    for (int r = 0; r < plan.rival_count; ++r) {
#pragma unroll
      for (int n = 0; n < kPlaceBatch; ++n) {
        if (own[n][plan.rivals[r]] == unbeaten[n]) unbeaten[n] = 0;
      }
    }
    if (met_stray) {
#pragma unroll
      for (int n = 0; n < kPlaceBatch; ++n) {
        if (is_beaten_by_any(plan, ranks[n])) unbeaten[n] = 0;
      }
    }
    take_noted(plan, data, tile, batch, unbeaten, takers & batch.members());
  });
}

// The first window to name a cell stores what becomes of all that name it.
template <class T>
__device__ __forceinline__ void store_noted(const PlacePlan& plan, bool met_stray, T* x) {
  const Note* notes = shared_at<Note>(0);
  const T* values = shared_at<T>(plan.parts.loaded);
#pragma unroll 1
  for (int rank = threadIdx.x; rank < plan.ranks; rank += blockDim.x) {
    const Note note = notes[rank];
    if (note == 0) continue;
    bool is_first = true;
    T last = values[rank];
    Sum<T> sum = Sum<T>{} + static_cast<Sum<T>>(last);
    const auto meet = [&](int apart) {
      // The note after the last is empty.
      const auto has_same_note = [&](uint32_t other) {
        return notes[lesser<uint32_t>(other, plan.ranks)] == note;
      };
      is_first = is_first & !has_same_note(rank - apart);
      if (has_same_note(rank + apart)) {
        last = values[rank + apart];
        sum += static_cast<Sum<T>>(last);
      }
    };
    if (met_stray) {
#pragma unroll 1
      for (int apart = ranks_per_pixel(plan); apart < ranks_per_slice(plan);
           apart += ranks_per_pixel(plan))
        meet(apart);
    } else {
#pragma unroll 4
      for (int r = 0; r < plan.rival_count; ++r) meet(plan.rivals[r]);
    }
    if (is_first) x[note - 1] = plan.adds ? static_cast<T>(sum) : last;
  }
}

// A block writes zeros over a tile of x, and then its few values. They meet in the L2 cache.
__global__ void __launch_bounds__(kMostPlaceThreads, 2)
    patch_zeros(const __grid_constant__ PlacePlan plan,
                const __grid_constant__ PlaceOperands data) {
  const BlockTile found = tile_of_block(plan);
  const BlockTile& tile = parked(plan, found);
  const void* y = static_cast<const char*>(data.y) + found.in_y * plan.bytes;
  wait_for_previous_kernel();
  IndexFinder<false> finder(plan, data, found);
  prefetch_windows(plan, found.windows, y, plan.bytes);
  clear_shared(plan);
  finder.get_ready();
  for_each_batch(plan, tile.windows, [&](const WindowBatch& batch) {
    if (batch.count == 0) return;
    const BatchRanks ranks(plan, batch);
    PerWindow<uint64_t> values;
    with_unsigned(plan.bytes,
                  [&]<class T>(T) { values = batch.load<T, uint64_t>(static_cast<const T*>(y)); });
    const PerWindow<uint32_t> indices = finder.load(batch);
    with_unsigned(plan.bytes, [&]<class T>(T) {
#pragma unroll
      for (int n = 0; n < kPlaceBatch; ++n)
        shared_at<T>(plan.parts.loaded)[ranks[n]] = static_cast<T>(values[n]);
    });
    finder.find(batch, indices, [&](int n, bool is_ours, uint32_t place) {
      shared_at<Note>(0)[ranks[n]] = note_of(is_ours, place);
    });
  });
  void* x = static_cast<char*>(data.destination) + tile.in_x * plan.bytes;
  with_unsigned(plan.bytes, [&]<class T>(T) {
    clear_runs(plan.stored, tile.cells.extent, static_cast<T*>(x));
  });
  const bool met_stray = finder.finish();
  const auto store = [&]<class T>(T) { store_noted(plan, met_stray, static_cast<T*>(x)); };
  if (plan.dtype == PYOPS_FLOAT32) return store(float{});
  if (plan.dtype == PYOPS_FLOAT16) return store(__half{});
  if (plan.dtype == PYOPS_BFLOAT16) return store(__nv_bfloat16{});
  if (plan.dtype == PYOPS_FLOAT64) return store(double{});
  with_unsigned(plan.bytes, store);
}

}  // namespace pyops::cuda
