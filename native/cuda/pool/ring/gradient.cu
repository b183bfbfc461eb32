// The average's gradient through a ring: the kernel, and its launch.
#include "cuda/pool/ring/march.cuh"
#include "cuda/pool/ring/ring.h"
#include "cuda/pool/ring/tables.cuh"

namespace pyops::cuda {
namespace {

// The block copies so many rows from shared memory to dx. The sectors at a run's ends take
// one store each: part of a sector costs as much as several whole ones.
template <class T>
__device__ __forceinline__ void flush(const RingPlan& plan, T* staged, int rows, T* dx) {
  constexpr int kChunk = kPerChunk<T>;
  constexpr int kSector = kSectorBytes / sizeof(T);
  const RingOutlet& outlet = plan.outlet;
  uint32_t team = threadIdx.x;
  const int member = outlet.team.take_digit(team);
  if (static_cast<int>(team) >= outlet.teams) return;
  const int length = outlet.length * (outlet.joins_rows ? rows : 1);
  const int runs = outlet.runs.divisor() * (outlet.joins_rows ? lesser(rows, 1) : rows);
#pragma unroll 1
  for (int number = team; number < runs; number += outlet.teams) {
    uint32_t row = number;
    const uint32_t run = outlet.runs.take_digit(row);
    const SharedAddress from(staged + (row * outlet.row_pitch + run * outlet.run_pitch));
    T* const to = settled_global(dx + (row * plan.march.row_step + run * outlet.run_stride));
    const int head = lesser(-misalignment(to, kSector) & (kSector - 1), length);
    const int tail = head + ((length - head) & -kSector);
    if (member < head) to[member] = from[member];
    if (tail + member < length) to[tail + member] = from[tail + member];
#pragma unroll 1
    for (int i = head + member * kChunk; i < tail; i += outlet.team.divisor() * kChunk)
      store_pack(to + i, load_pack<T, kChunk>(&from[i]));
  }
}

template <class T, int kFormNumber, bool kStages>
__global__ void __launch_bounds__(kMostRingThreads,
                                  kRingForms[kFormNumber].resident_threads(sizeof(T)) /
                                      kMostRingThreads)
    spread_through_ring(const __grid_constant__ RingPlan plan, const T* dy, T* dx) {
  using Real = Sum<T>;
  constexpr RingForm kForm = kRingForms[kFormNumber];
  constexpr int kSteps = kPerChunk<Real>;
  const RingOrigin origin = table_section<Real>(plan);
  table_steps<Real>(plan, origin);
  __syncthreads();
  const int steps = origin.steps;
  RingSources<T, kForm.sources> sources(plan);
  sources.load(dy, 0);
  std::conditional_t<kStages, SharedAddress<char>, uint32_t> targets[kRingColumns];
  Ring<Real, kForm.depth> ring(plan, [&](int n, const Extent& place) {
    if constexpr (kStages) {
      targets[n] = SharedAddress(shared_at<char>(plan.outlet.room + dot(place, plan.cells.pitch)));
    } else {
      targets[n] = settled(dot(place, plan.cells.stride));
    }
  });
  int room = 0;
#pragma unroll 1
  for (int step = 0; step < steps; step += kSteps) {
    sources.put(room);
    __syncthreads();
    if (step + kSteps < steps) sources.load(dy, step + kSteps);
    const auto march = [&](const auto& store, const auto& end_row) {
      ring.march(room, step, [&](uint32_t row, uint32_t end, const Real* sums) {
        T rounded[kRingColumns];
#pragma unroll
        for (int n = 0; n < kRingColumns; ++n) rounded[n] = static_cast<T>(sums[n]);
#pragma unroll 1
        do {
#pragma unroll
          for (int n = 0; n < kRingColumns; ++n) store(row, targets[n], rounded[n]);
          end_row();
          row += plan.march.row_step;
        } while (row != end);
      });
    };
    if constexpr (kStages) {
      const int first_writing = lesser(greater(step, plan.bands.filling_steps), step + kSteps - 1);
      T* const first = dx + shared_at<RingStep<Real>>(plan.step_table)[first_writing].begin;
      const int skew = misalignment(first, kPerChunk<T>);
      int filled = skew * sizeof(T);
      int rows = 0;
      march([&](uint32_t /*row*/, SharedAddress<char> column,
                T value) { reinterpret_cast<T&>(column[filled]) = value; },
            [&] {
              filled += plan.outlet.row_pitch * sizeof(T);
              ++rows;
            });
      __syncthreads();
      flush(plan, shared_at<T>(plan.outlet.room) + skew, rows, first);
    } else {
      march([&](uint32_t row, uint32_t offset, T value) { dx[row + offset] = value; }, [] {});
      // With two rooms in turn, one barrier is enough.
      room ^= plan.second_room;
    }
  }
}

// Calls `visit` with the form as a type.
template <int kFrom = 0, class Visit>
auto visit_ring_form(int form, const Visit& visit) {
  if constexpr (kFrom + 1 < kRingForms.size()) {
    if (form > kFrom) return visit_ring_form<kFrom + 1>(form, visit);
  }
  return visit(std::integral_constant<int, kFrom>{});
}

}  // namespace

std::optional<Launch> spread_by_ring(const PoolProblem& problem, double most_cost,
                                     pyops_device device) {
  // Offsets take 32 bits, so a huge array goes in equal parts. The last moves back to fit.
  constexpr int64_t kPartElements = 1 << 30;
  const int64_t input_slice = problem.input_plane() * problem.inner;
  const int64_t output_slice = problem.output_plane() * problem.inner;
  const int64_t most_slices =
      greater<int64_t>(kPartElements / greater(input_slice, output_slice), 1);
  PoolProblem part = problem;
  part.outer = ceil_div(problem.outer, ceil_div(problem.outer, most_slices));
  const std::optional<RingPlan> planned = plan_ring(part, most_cost, limits_of(device));
  if (!planned) return std::nullopt;
  const RingPlan& plan = *planned;
  return visit_float(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    const auto kernel = visit_ring_form(plan.form, [&](auto form) {
      return plan.outlet.room > 0 ? spread_through_ring<T, form, true>
                                  : spread_through_ring<T, form, false>;
    });
    allow_shared_bytes(kernel, plan.shared_bytes, device);
    return Launch{[=, outer = problem.outer](const Call& call) {
      for (int64_t done = 0; done < outer; done += plan.outer) {
        const int64_t first = lesser(done, outer - plan.outer);
        launch(kernel, {plan.blocks, plan.threads, plan.shared_bytes}, call.stream, plan,
               static_cast<const T*>(call.data[0]) + first * output_slice,
               static_cast<T*>(call.data[1]) + first * input_slice);
      }
    }};
  });
}

}  // namespace pyops::cuda
