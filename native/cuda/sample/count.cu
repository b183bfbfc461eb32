// Counts the tiles of a mask, from its bytes or its bits.
#include "cuda/chunks.cuh"
#include "cuda/dependent_launch.cuh"
#include "cuda/fast_divide.h"
#include "cuda/occupancy.cuh"
#include "cuda/sample/mask_flags.cuh"
#include "cuda/sample/steps.h"

namespace pyops::cuda {
namespace {

// Small blocks with few registers leave room for the picks to start early.
constexpr int kMostWarps = 4;
constexpr int kMostThreads = kMostWarps * kWarpSize;
constexpr int kResidentBlocks = 9;
// That a lane has in flight.
constexpr int kLoads = 8;

__device__ __forceinline__ uint32_t warp_sum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kAllLanes, value);
#else
  for (int half = kWarpSize / 2; half > 0; half /= 2)
    value += __shfl_xor_sync(kAllLanes, value, half);
  return value;
#endif
}

// The true elements of a warp's tiles.
struct Tally {
  uint32_t before;  // the tile that has this lane's number
  uint32_t total;
};

// A warp reads a tile with one load. It also writes the bits, if they are wanted.
struct ByteTiles {
  static constexpr int kTiles = kLoads;
  static constexpr int kChunks = kTiles * kWarpSize;
  static_assert(kWarpSize * kFlagsPerLoad == MaskTiling::kTile);

  static __device__ __forceinline__ Tally count(const MaskTiling& tiling, const MaskData& mask,
                                                int64_t first_tile, int lane) {
    const int64_t first = first_tile * MaskTiling::kTile;
    const auto left =
        static_cast<int>(lesser<int64_t>(tiling.size - first, kChunks * kFlagsPerLoad));
    uint32_t flags[kTiles + 1];
    load_tiles(mask.bytes + first, left, lane, flags);
    if (mask.bits != nullptr) {
      auto* pieces = reinterpret_cast<uint16_t*>(mask.bits + first_tile * MaskTiling::kTileWords);
      const int count = round_up(left, MaskTiling::kWordBits) / kFlagsPerLoad;
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        if (i * kWarpSize + lane < count) pieces[i * kWarpSize + lane] = flags[i];
      }
    }
    Tally tally{};
#pragma unroll
    for (int i = 0; i < kTiles; i += 2) {
      const uint32_t pair = warp_sum(__popc(flags[i]) | __popc(flags[i + 1]) << 16);
      if (lane == i) tally.before = tally.total;
      tally.total += pair & 0xffffU;
      if (lane == i + 1) tally.before = tally.total;
      tally.total += pair >> 16;
    }
    return tally;
  }

 private:
  // Gives a lane its sixteen elements of each tile. Those from `size` on are false.
  static __device__ __forceinline__ void load_tiles(const uint8_t* bytes, int size, int lane,
                                                    uint32_t (&flags)[kTiles + 1]) {
    const int skew = misalignment(bytes, kFlagsPerLoad);
    const uint8_t* aligned = bytes - skew;
    const int end = skew + size;
    const int last_chunk = end / kFlagsPerLoad;
    // The chunks at either end may reach outside, so half of the warp reads each, a byte a lane.
    const int edge = lane < kFlagsPerLoad ? lane : (last_chunk - 1) * kFlagsPerLoad + lane;
    const bool has_edges = skew != 0 || last_chunk < kChunks;
    const uint8_t edge_byte = has_edges && edge >= skew && edge < end ? aligned[edge] : 0;
    uint4 chunks[kTiles] = {};
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      if (i * kWarpSize + lane < last_chunk && (i > 0 || lane > 0 || skew == 0))
        chunks[i] = load_once(reinterpret_cast<const uint4*>(aligned) + lane + i * kWarpSize);
    }
#pragma unroll
    for (int i = 0; i < kTiles; ++i) flags[i] = flags_of(chunks[i]);
    if (!has_edges) return;
    const uint32_t edges = __ballot_sync(kAllLanes, edge_byte != 0);
    flags[kTiles] = 0;
    if (lane == 0) flags[0] |= edges & 0xffffU;
#pragma unroll
    for (int i = 0; i <= kTiles; ++i) {
      if (i * kWarpSize + lane == last_chunk) flags[i] = edges >> kFlagsPerLoad;
    }
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const uint32_t next =
          __shfl_sync(kAllLanes, lane == 0 ? flags[i + 1] : flags[i], (lane + 1) % kWarpSize);
      flags[i] = (flags[i] | next << kFlagsPerLoad) >> skew & 0xffffU;
    }
  }
};

// Eight lanes read a tile with one load.
struct BitTiles {
  static constexpr int kTiles = kWarpSize;
  static_assert(kLoads == MaskTiling::kTileWords);

  static __device__ __forceinline__ Tally count(const MaskTiling& tiling, const MaskData& mask,
                                                int64_t first_tile, int lane) {
    const int member = lane % kLoads;
    const int64_t first = (first_tile + lane - member) * kLoads + member;
    const auto left = static_cast<int>(lesser<int64_t>(tiling.words - first, kLoads * kLoads));
    uint64_t words[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      words[i] = i * kLoads < left ? mask.bits[first + i * kLoads] : 0;
    uint32_t own = 0;
#pragma unroll
    for (int i = 0; i < kLoads; i += 2) {
      uint32_t pair = __popcll(words[i]) | __popcll(words[i + 1]) << 16;
#pragma unroll
      for (int half = kLoads / 2; half > 0; half /= 2)
        pair += __shfl_xor_sync(kAllLanes, pair, half);
      if (member / 2 == i / 2) own = pair >> member % 2 * 16 & 0xffffU;
    }
    return {running_sum<kWarpSize>(own) - own, warp_sum(own)};
  }
};

// A block for each group.
template <class Tiles>
__global__ void __launch_bounds__(kMostThreads, blocks_that_fit(kMostThreads, kResidentBlocks))
    count_groups(const MaskTiling tiling, const MaskData all, const FastDivisor groups,
                 int64_t first_entry) {
  static_assert(MaskTiling::kLeastGroupTiles % Tiles::kTiles == 0);
  // Turns alternate between two sets, so that one barrier a turn is enough.
  __shared__ uint32_t warp_sums[2][kMostWarps];
  let_next_kernel_start();
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;
  uint32_t entry = blockIdx.x;
  const uint32_t group = groups.take_digit(entry);
  const MaskData mask = all.of_entry(tiling, first_entry + entry);
  const Range<int64_t> tiles = tiling.tiles_of(group);
  const auto count = static_cast<int>(tiles.end - tiles.begin);
  uint32_t* before = mask.counts + tiling.groups + tiles.begin;
  if (std::is_same_v<Tiles, BitTiles>) wait_for_previous_kernel();
  uint32_t seen = 0;
  int set = 0;
  for (int turn = 0; turn < count; turn += warps * Tiles::kTiles, set ^= 1) {
    const int tile = turn + warp * Tiles::kTiles;
    const Tally tally =
        tile < count ? Tiles::count(tiling, mask, tiles.begin + tile, lane) : Tally{};
    if (lane == 0) warp_sums[set][warp] = tally.total;
    __syncthreads();
    const uint32_t others = lane < warps ? warp_sums[set][lane] : 0;
    const uint32_t start = seen + warp_sum(lane < warp ? others : 0);
    seen += warp_sum(others);
    if (lane < Tiles::kTiles && tile + lane < count) before[tile + lane] = start + tally.before;
  }
  if (threadIdx.x == 0) mask.counts[group] = seen;
}

template <class Tiles>
void count_with(const MaskTiling& tiling, const MaskData& mask, const Call& call,
                bool starts_early) {
  const auto batches = ceil_div<int64_t>(lesser(tiling.group_tiles, tiling.tiles), Tiles::kTiles);
  const int64_t warps = ceil_div(batches, ceil_div<int64_t>(batches, kMostWarps));
  constexpr int64_t kEntriesPerLaunch = INT32_MAX / MaskTiling::kMostGroups;
  for (int64_t first = 0; first < tiling.entries; first += kEntriesPerLaunch) {
    launch(count_groups<Tiles>,
           {lesser(tiling.entries - first, kEntriesPerLaunch) * tiling.groups,
            static_cast<int>(warps) * kWarpSize, 0, starts_early},
           call.stream, tiling, mask, FastDivisor(tiling.groups), first);
  }
}

}  // namespace

void count_mask(const MaskTiling& tiling, const MaskData& mask, const Call& call,
                bool can_start_early) {
  if (mask.bytes != nullptr) return count_with<ByteTiles>(tiling, mask, call, false);
  count_with<BitTiles>(tiling, mask, call, can_start_early);
}

}  // namespace pyops::cuda
