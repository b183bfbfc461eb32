// Drawing from a counted mask. A team of lanes finds each pick, to keep the chain of dependent
// loads short: the group in shared memory, the tile by a wide search, then the bit.
#include "common/shuffle.h"
#include "cuda/dependent_launch.cuh"
#include "cuda/fast_divide.h"
#include "cuda/sample/mask_flags.cuh"
#include "cuda/sample/steps.h"

namespace pyops::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kTeam = MaskTiling::kTileWords;
constexpr int kProbesPerLane = 4;
constexpr int kProbes = kTeam * kProbesPerLane;
constexpr int kGroupsPerThread = MaskTiling::kMostGroups / kMostThreads;
// Beyond this, blocks take several turns and so sum the groups less often.
constexpr int kMostBlocksPerEntry = 2048;

// The sum over this lane and those before it, within each `kWidth` lanes.
template <int kWidth, class T>
__device__ __forceinline__ T running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWidth; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (static_cast<int>(threadIdx.x % kWidth) >= distance) value += earlier;
  }
  return value;
}

// One bit for each lane of this team.
__device__ __forceinline__ uint32_t team_ballot(bool predicate) {
  return __ballot_sync(kAllLanes, predicate) >> (threadIdx.x % kWarpSize / kTeam * kTeam) &
         ((1U << kTeam) - 1);
}

// Fills `starts` with the true elements before each group, and gives the entry's total.
__device__ __forceinline__ int64_t sum_groups(const uint32_t* counts, int groups, int64_t* starts) {
  __shared__ int64_t warp_sums[kMostThreads / kWarpSize];
  const int first = threadIdx.x * kGroupsPerThread;
  uint32_t loaded[kGroupsPerThread];
  int64_t sum = 0;
#pragma unroll
  for (int i = 0; i < kGroupsPerThread; ++i) {
    loaded[i] = first + i < groups ? counts[first + i] : 0;
    sum += loaded[i];
  }
  const int64_t running = running_sum<kWarpSize>(sum);
  if (threadIdx.x % kWarpSize == kWarpSize - 1) warp_sums[threadIdx.x / kWarpSize] = running;
  __syncthreads();
  int64_t start = running - sum;
  int64_t total = 0;
#pragma unroll
  for (unsigned warp = 0; warp < kMostThreads / kWarpSize; ++warp) {
    if (warp == threadIdx.x / kWarpSize) start += total;
    if (warp < blockDim.x / kWarpSize) total += warp_sums[warp];
  }
#pragma unroll
  for (int i = 0; i < kGroupsPerThread; ++i) {
    if (first + i < groups) starts[first + i] = start;
    start += loaded[i];
  }
  __syncthreads();
  return total;
}

struct Found {
  int place;
  int64_t start;
};

// The last of `length` places whose `start_of` is at most `rank`, given that the first one's is 0.
// Every team of the warp must pass the same `longest`.
template <class StartOf>
__device__ __forceinline__ Found search(int length, int longest, int64_t rank,
                                        const StartOf& start_of) {
  const int member = threadIdx.x % kTeam;
  int spacing = 1;
  while (spacing * kProbes < longest) spacing *= kProbes;
  Found found{0, 0};
#pragma unroll 1
  for (; spacing > 0; spacing /= kProbes) {
    int64_t starts[kProbesPerLane];
#pragma unroll
    for (int i = 0; i < kProbesPerLane; ++i) {
      const int place = found.place + (member * kProbesPerLane + i) * spacing;
      starts[i] = place < length ? start_of(place) : INT64_MAX;
    }
    Found own = found;
#pragma unroll
    for (int i = 0; i < kProbesPerLane; ++i) {
      if (starts[i] <= rank)
        own = {found.place + (member * kProbesPerLane + i) * spacing, starts[i]};
    }
    const int winner =
        threadIdx.x - member + greater(__popc(team_ballot(starts[0] <= rank)) - 1, 0);
    found = {__shfl_sync(kAllLanes, own.place, winner), __shfl_sync(kAllLanes, own.start, winner)};
  }
  return found;
}

__device__ __forceinline__ uint64_t load_word(const MaskTiling& tiling, const MaskData& mask,
                                              int64_t word) {
  if (word >= tiling.words) return 0;
  if (mask.bytes == nullptr) return mask.bits[word];
  uint32_t flags[MaskTiling::kWordBits / kFlagsPerLoad];
  load_flags(mask.bytes, tiling.size, word * MaskTiling::kWordBits, kFlagsPerLoad, flags);
  return uint64_t{flags[2] | flags[3] << 16} << 32 | flags[0] | flags[1] << 16;
}

__global__ void __launch_bounds__(kMostThreads, 3)
    pick_in_teams(const MaskTiling tiling, const MaskData all, const __grid_constant__ Draw draw,
                  const FastDivisor blocks_per_entry) {
  auto* starts = shared_at<int64_t>(0);
  const int member = threadIdx.x % kTeam;
  const int teams = blockDim.x / kTeam;
  uint32_t first_entry = blockIdx.x;
  const uint32_t block = blocks_per_entry.take_digit(first_entry);
  wait_for_previous_kernel();
  const uint64_t seed = draw.seed();
  for (int64_t entry = first_entry; entry < tiling.entries;
       entry += blocks_per_entry.divide(gridDim.x)) {
    const MaskData mask = all.of_entry(tiling, entry);
    const PhiloxBlock key = shuffle_key(seed, entry);
    const int64_t total = sum_groups(mask.counts, tiling.groups, starts);
    const Shuffle shuffle(key, greater<int64_t>(total, 1));
    for (int64_t first = block * teams; first < draw.format.count;
         first += blocks_per_entry.divisor() * teams) {
      const int64_t pick = first + threadIdx.x / kTeam;
      int64_t position = Draw::kNothing;
      int writer = 0;
      // Teams without a pick go along, since the whole warp votes.
      if (first < total) {
        int64_t rank = pick < total ? shuffle(pick) : 0;
        const Found group =
            search(tiling.groups, tiling.groups, rank, [&](int place) { return starts[place]; });
        rank -= group.start;
        const Range<int64_t> tiles = tiling.tiles_of(group.place);
        const uint32_t* before = mask.counts + tiling.groups + tiles.begin;
        const Found tile =
            search(static_cast<int>(tiles.end - tiles.begin), static_cast<int>(tiling.group_tiles),
                   rank, [&](int place) { return int64_t{before[place]}; });
        const int64_t word = (tiles.begin + tile.place) * MaskTiling::kTileWords + member;
        const uint64_t bits = load_word(tiling, mask, word);
        const int own = __popcll(bits);
        const int within = static_cast<int>(rank - tile.start) - (running_sum<kTeam>(own) - own);
        writer = greater(__popc(team_ballot(within >= 0)) - 1, 0);
        if (pick < total) position = word * MaskTiling::kWordBits + select_bit(bits, within);
      }
      if (member == writer && pick < draw.format.count) draw.write(entry, pick, position);
    }
    __syncthreads();
  }
}

}  // namespace

void pick_from_mask(const MaskTiling& tiling, const MaskData& mask, const Draw& draw,
                    const Call& call, bool can_start_early) {
  const int64_t wanted =
      greater<int64_t>(draw.format.count * kTeam, ceil_div(tiling.groups, kGroupsPerThread));
  const int threads =
      static_cast<int>(lesser<int64_t>(round_up<int64_t>(wanted, kWarpSize), kMostThreads));
  const int blocks_per_entry = static_cast<int>(
      lesser<int64_t>(ceil_div<int64_t>(draw.format.count, threads / kTeam), kMostBlocksPerEntry));
  const int64_t entries_at_once = lesser<int64_t>(tiling.entries, INT32_MAX / kMostBlocksPerEntry);
  const Grid grid{entries_at_once * blocks_per_entry, threads,
                  tiling.groups * static_cast<int>(sizeof(int64_t)), can_start_early};
  launch(pick_in_teams, grid, call.stream, tiling, mask, draw, FastDivisor(blocks_per_entry));
}

}  // namespace pyops::cuda
