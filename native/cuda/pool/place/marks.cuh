// The unpool gradient where a tile of x would be mostly halo. Blocks take tiles of y instead, and
// rule out the windows that lose within them. The others claim their cells, and a second launch
// settles the claims through a mark for each cell. Any index in the plane is as good as any other.
#pragma once

#include "cuda/pool/place/rivals.cuh"

namespace pyops::cuda {

inline constexpr int kSettlingThreads = 128;

struct alignas(8) Claim {
  uint32_t cell;  // its position in x
  uint32_t rank;  // of the window, in all of y
};

// No part needs clearing, and only what is claimed is touched.
struct MarkSpace {
  __device__ MarkSpace(const PlacePlan& plan, void* workspace)
      : claims(static_cast<Claim*>(workspace)),
        counts(reinterpret_cast<uint32_t*>(claims + int64_t{gridDim.x} * plan.ranks)),
        marks(counts + gridDim.x) {}

  static int64_t bytes(const PlacePlan& plan) {
    return plan.grid.count() * (plan.ranks * int64_t{sizeof(Claim)} + int64_t{sizeof(uint32_t)}) +
           plan.x_elements * int64_t{sizeof(uint32_t)};
  }

  Claim* claims;     // each tile has room for all its windows
  uint32_t* counts;  // of each tile's claims
  uint32_t* marks;   // the rank of a claim to each cell
};

__global__ void __launch_bounds__(kMostPlaceThreads, 2)
    claim_cells(const __grid_constant__ PlacePlan plan,
                const __grid_constant__ PlaceOperands data) {
  // It is odd, so no two places have one hash: a slot, and bits that tell its places apart.
  constexpr uint32_t kMixer = 0x9e3779b1;
  const auto slot_of = [](Note note) {
    return shared_at<uint32_t>(0) + (note * kMixer >> (32 - kSlotBits));
  };
  const auto entry_of = [](Note note, int rank) { return note * (kMixer << kSlotBits) + rank; };

  const BlockTile tile = windows_of_block(plan);
  const WindowBatch batch(plan, tile.windows, threadIdx.x);
  const BatchRanks ranks(plan, batch);
  auto* count = shared_at<uint32_t>(plan.parts.loaded);
  wait_for_previous_kernel();
  let_next_kernel_start();
  IndexFinder<false> finder(plan, data, tile);
  clear_shared(plan);
  if (threadIdx.x == 0) *count = 0;
  finder.get_ready();
  PerWindow<Note> notes{};
  if (batch.count > 0) {
    finder.find(batch, [&](int n, bool is_ours, uint32_t place) {
      notes[n] = settled(note_of(is_ours && n < batch.count, place));
    });
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (notes[n] != 0) atomicMax(slot_of(notes[n]), entry_of(notes[n], ranks[n]));
    }
  }
  __syncthreads();

  // A window whose slot went to another cell doesn't learn of its rivals, and claims too.
  uint32_t claimed = 0;
#pragma unroll
  for (int n = 0; n < kPlaceBatch; ++n) {
    const uint32_t difference = *slot_of(notes[n]) ^ entry_of(notes[n], ranks[n]);
    if (difference != 0 && difference >> kSlotBits == 0) notes[n] = 0;
    claimed += notes[n] != 0;
  }
  take_noted(plan, data, tile, batch, notes, batch.members());

  const MarkSpace space(plan, data.workspace);
  if (claimed > 0) {
    Claim* claim = space.claims + int64_t{blockIdx.x} * plan.ranks + atomicAdd(count, claimed);
    const uint32_t first =
        dot(tile.windows.origin, plan.mark_pitch) + dot(batch.first, plan.mark_pitch);
    const uint32_t step = dot(plan.windows.step, plan.mark_pitch);
#pragma unroll
    for (int n = 0; n < kPlaceBatch; ++n) {
      if (notes[n] == 0) continue;
      const Claim own{static_cast<uint32_t>(tile.in_x) + notes[n] - 1, first + n * step};
      *claim++ = own;
      // Other blocks may store theirs at the same time, and any one will do.
      static_cast<volatile uint32_t*>(space.marks)[own.cell] = own.rank;
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) space.counts[blockIdx.x] = *count;
}

// A mark starts as any of the claims to its cell. Whenever two meet there, the lower has lost.
__global__ void settle_claims(const __grid_constant__ PlacePlan plan,
                              const __grid_constant__ PlaceOperands data) {
  const MarkSpace space(plan, data.workspace);
  const Claim* claims = space.claims + int64_t{blockIdx.x} * plan.ranks;
  wait_for_previous_kernel();
  const uint32_t count = space.counts[blockIdx.x];
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    const Claim claim = claims[i];
    const uint32_t other = atomicMax(space.marks + claim.cell, claim.rank);
    if (other == claim.rank) continue;
    uint32_t loser = lesser(other, claim.rank);
    if (plan.index.renumbering.is_needed()) loser = offset_of_rank(plan, loser, plan.y_stride);
    with_unsigned(plan.bytes,
                  [&]<class T>(T zero) { static_cast<T*>(data.destination)[loser] = zero; });
  }
}

}  // namespace pyops::cuda
