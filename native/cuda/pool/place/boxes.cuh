// How a box in shared memory takes the windows' values, for each kind of clash.
//
// All threads call `take` together. Afterwards `finish` turns what cells hold into their elements.
#pragma once

#include "cuda/pool/place/batch.cuh"
#include "cuda/pool/reducers.cuh"

namespace pyops::cuda {

template <class T, class TheHeld, Clash kTheClash>
struct BasicBox {
  using Element = T;
  using Held = TheHeld;
  static constexpr Clash kClash = kTheClash;
  static_assert(sizeof(Held) == held_bytes(kClash, sizeof(T)));

  // In bytes. Windows that name no cell of the box get a spare one, which saves a branch.
  [[nodiscard]] __device__ __forceinline__ int address_of(bool is_ours, uint32_t place) const {
    const uint32_t own = (skew + place) * uint32_t{sizeof(Held)};
    return settled<int>(is_ours ? own : plan.parts.spares + threadIdx.x * uint32_t{sizeof(Held)});
  }

  // Calls `put(n, cell, value)` for each window.
  template <class Finder, class Put>
  __device__ __forceinline__ void put_values(const WindowBatch& batch, Finder& finder,
                                             const Put& put) const {
    if (batch.count == 0) return;
    const PerWindow<T> values = batch.load(y);
    finder.find(batch, [&](int n, bool is_ours, uint32_t place) {
      put(n, shared_at<Held>(address_of(is_ours, place)), values[n]);
    });
  }

  [[nodiscard]] __device__ __forceinline__ Held* cells() const { return shared_at<Held>(0) + skew; }

  template <int N>
  [[nodiscard]] __device__ __forceinline__ Pack<T, N> finish(const Pack<Held, N>& held) const {
    Pack<T, N> elements;
#pragma unroll
    for (int n = 0; n < N; ++n) elements.at[n] = static_cast<T>(held.at[n]);
    return elements;
  }

  const PlacePlan& plan;
  int skew;    // of the first cell, in cells
  const T* y;  // of the tile's first window
};

template <class T>
struct DisjointBox : BasicBox<T, T, Clash::kImpossible> {
  template <class Finder>
  __device__ __forceinline__ void take(const WindowBatch& batch, Finder& finder) const {
    this->put_values(batch, finder, [](int /*n*/, T* cell, T value) { *cell = value; });
  }
};

template <class T>
using AtomicSum = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

__device__ __forceinline__ void add_to_shared(uint32_t* sum, uint32_t value) {
  atomicAdd(sum, value);
}

// In halves, since a 64-bit atomic on shared memory is a loop that retries at every clash.
__device__ __forceinline__ void add_to_shared(uint64_t* sum, uint64_t value) {
  auto* halves = reinterpret_cast<uint32_t*>(sum);
  const auto low = static_cast<uint32_t>(value);
  const uint32_t carry = atomicAdd(halves, low) + low < low;
  atomicAdd(halves + 1, static_cast<uint32_t>(value >> 32) + carry);
}

// They wrap, so any order gives the same sum.
template <class T>
struct IntegerSumBox : BasicBox<T, AtomicSum<T>, Clash::kAddsIntegers> {
  template <class Finder>
  __device__ __forceinline__ void take(const WindowBatch& batch, Finder& finder) const {
    this->put_values(batch, finder, [&](int n, AtomicSum<T>* cell, AtomicSum<T> value) {
      add_to_shared(cell, n < batch.count ? value : 0);
    });
  }
};

// Windows of one phase share no cell, so they add together, and the phases take turns.
template <class T>
struct FloatSumBox : BasicBox<T, Sum<T>, Clash::kAddsFloats> {
  template <class Finder>
  __device__ __forceinline__ void take(const WindowBatch& batch, Finder& finder) const {
    const PlacePlan& plan = this->plan;
    PerWindow<T> values{};
    PerWindow<int> addresses{};
    int own_phase = -1;
    if (batch.count > 0) {
      values = batch.load(this->y);
      own_phase = settled(phase_of(batch));
      finder.find(batch, [&](int n, bool is_ours, uint32_t place) {
        addresses[n] = this->address_of(is_ours, place);
      });
    }
#pragma unroll 1
    for (int phase = 0; phase < plan.phase_count; ++phase) {
      if (phase == own_phase) add(addresses, values);
      __syncthreads();
    }
  }

  // Starts again with a thread to a plane, which takes strays too. The box has whole planes.
  template <class Finder>
  __device__ __forceinline__ void add_plainly(const Extent& windows, const Finder& finder) const {
    const PlacePlan& plan = this->plan;
    clear_shared(plan);
    __syncthreads();
#pragma unroll 1
    for (int plane = threadIdx.x; plane < windows[kOuterAxis] * windows[kInnerAxis];
         plane += blockDim.x) {
      const Extent first{plane / windows[kInnerAxis], 0, 0, 0, plane % windows[kInnerAxis]};
      Sum<T>* sums = this->cells() + dot(first, plan.pitch);
      uint32_t offset = dot(first, plan.y_pitch);
#pragma unroll 1
      for (int left = windows[1] * windows[2] * windows[3]; left > 0; --left) {
        const uint64_t cell = finder.cell_named_at(offset);
        if (cell < plan.index.limit)
          sums[cell * plan.pitch[kSpatialAxes]] += static_cast<Sum<T>>(this->y[offset]);
        offset += static_cast<uint32_t>(plan.y_stride[kSpatialAxes]);
      }
    }
    __syncthreads();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int phase_of(const WindowBatch& batch) const {
    uint32_t phase = 0;
#pragma unroll
    for (int a = 1; a <= kSpatialAxes; ++a) {
      const FastDivisor& phases = this->plan.phases[a];
      uint32_t window = batch.first[a];
      phase = phase * phases.divisor() + phases.take_digit(window);
    }
    return static_cast<int>(phase);
  }

  // All are read before any is written, so a repeated window counts once.
  __device__ __forceinline__ void add(const PerWindow<int>& addresses,
                                      const PerWindow<T>& values) const {
    PerWindow<Sum<T>> sums;
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) sums[n] = *shared_at<Sum<T>>(addresses[n]);
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n)
      *shared_at<Sum<T>>(addresses[n]) = sums[n] + static_cast<Sum<T>>(values[n]);
  }
};

// A cell holds one more than the rank of its last writer.
template <class T>
struct LastWriterBox : BasicBox<T, uint32_t, Clash::kLastWins> {
  template <class Finder>
  __device__ __forceinline__ void take(const WindowBatch& batch, Finder& finder) const {
    if (batch.count == 0) return;
    const PlacePlan& plan = this->plan;
    const uint32_t first = settled(dot(batch.first, plan.rank_pitch) + 1);
    const auto writer = [&](int n) { return first + batch.steps_to(n) * plan.step_in_rank; };
    PerWindow<T> values{};
    if (plan.stages_values) values = batch.load(this->y);
    const PerWindow<uint32_t> indices = finder.load(batch);
    if (plan.stages_values) {
#pragma unroll
      for (int n = 0; n < kPlaceBatch; ++n) staged()[writer(n)] = values[n];
    }
    finder.find(batch, indices, [&](int n, bool is_ours, uint32_t place) {
      atomicMax(shared_at<uint32_t>(this->address_of(is_ours, place)), writer(n));
    });
  }

  template <int N>
  [[nodiscard]] __device__ __forceinline__ Pack<T, N> finish(
      const Pack<uint32_t, N>& writers) const {
    Pack<T, N> values{};
    if (this->plan.stages_values) {
#pragma unroll
      for (int n = 0; n < N; ++n) {
        if (writers.at[n] != 0) values.at[n] = staged()[writers.at[n]];
      }
      return values;
    }
    Pack<uint32_t, N> offsets;
#pragma unroll
    for (int n = 0; n < N; ++n) offsets.at[n] = writers.at[n] - 1;
    if (this->plan.index.renumbering.is_needed()) {
#pragma unroll
      for (uint32_t& offset : offsets.at)
        offset = offset_of_rank(this->plan, offset, this->plan.y_pitch);
    }
#pragma unroll
    for (int n = 0; n < N; ++n) {
      if (writers.at[n] != 0) values.at[n] = this->y[offsets.at[n]];
    }
    return values;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ T* staged() const {
    return shared_at<T>(this->plan.parts.loaded);
  }
};

// A cell holds the value itself, under its writer's rank.
template <class T>
  requires(sizeof(T) <= kPackedBytes)
struct LastWriterBox<T> : BasicBox<T, uint32_t, Clash::kLastWins> {
  template <class Finder>
  __device__ __forceinline__ void take(const WindowBatch& batch, Finder& finder) const {
    const uint32_t first = settled(dot(batch.first, this->plan.rank_pitch));
    this->put_values(batch, finder, [&](int n, uint32_t* cell, T value) {
      atomicMax(cell,
                (first + batch.steps_to(n) * this->plan.step_in_rank) * kPackedNumbers + value);
    });
  }
};

}  // namespace pyops::cuda
