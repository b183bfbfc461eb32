// Drawing from a counted mask: a search for the group, one for the tile, and then the bit.
// A team of lanes finds each of a few picks, which keeps the chain of dependent loads short. Many
// picks get a thread each.
#include <climits>
#include <limits>

#include "common/shuffle.h"
#include "cuda/dependent_launch.cuh"
#include "cuda/fast_divide.h"
#include "cuda/sample/mask_flags.cuh"
#include "cuda/sample/steps.h"

namespace pyops::cuda {
namespace {

// Such a block fits beside those that count.
constexpr int kMostThreads = 128;
constexpr int kResidentBlocks = 8;
constexpr int kFullTeam = MaskTiling::kTileWords;
constexpr int kGroupsPerThread = MaskTiling::kMostGroups / kMostThreads;
// Beyond this, blocks take several turns and so sum the groups less often.
constexpr int kMostBlocksPerEntry = 2048;
constexpr int kMostPicksOfTeams = 6000;
// More blocks don't fit beside a long count. Started early, they would crowd onto the first
// multiprocessors to finish it.
constexpr int kMostEarlyBlocks = 200;
constexpr int64_t kLongCountBytes = 60 << 20;

// How many lanes of this team pass true.
template <int kTeam>
__device__ __forceinline__ int count_in_team(bool predicate) {
  return __popc(__ballot_sync(kAllLanes, predicate) >> (threadIdx.x % kWarpSize / kTeam * kTeam) &
                ((1U << kTeam) - 1));
}

// Each thread sums `each` groups, and leaves their start for others to read after a barrier. Gives
// the entry's total. With a start for every group, blocks would be too large to start early.
__device__ __forceinline__ int64_t sum_groups(const uint32_t* counts, int groups, int each,
                                              int64_t* starts) {
  __shared__ int64_t warp_sums[kMostThreads / kWarpSize];
  const int first = threadIdx.x * each;
  const int count = lesser(groups - first, each);
  int64_t sum = 0;
#pragma unroll
  for (int i = 0; i < kGroupsPerThread; ++i) sum += i < count ? counts[first + i] : 0;
  const int64_t running = running_sum<kWarpSize>(sum);
  if (threadIdx.x % kWarpSize == kWarpSize - 1) warp_sums[threadIdx.x / kWarpSize] = running;
  __syncthreads();
  int64_t total = 0;
#pragma unroll
  for (unsigned warp = 0; warp < kMostThreads / kWarpSize; ++warp) {
    if (warp == threadIdx.x / kWarpSize) starts[threadIdx.x] = total + running - sum;
    if (warp < blockDim.x / kWarpSize) total += warp_sums[warp];
  }
  return total;
}

// Which of up to eight groups holds the rank, which is left counting from its start.
__device__ __forceinline__ int step_over(const uint32_t* counts, int groups, int64_t& rank) {
  uint32_t loaded[kGroupsPerThread - 1];
#pragma unroll
  for (int i = 0; i < kGroupsPerThread - 1; ++i) loaded[i] = i + 1 < groups ? counts[i] : 0;
  int group = 0;
#pragma unroll
  for (int i = 0; i < kGroupsPerThread - 1; ++i) {
    if (i + 1 >= groups || rank < loaded[i]) break;
    rank -= loaded[i];
    ++group;
  }
  return group;
}

// The last of `length` starts that is at most `rank`, which is left counting from there. The first
// is taken for 0. Every team of the warp must pass the same `longest`.
template <int kTeam, class T>
__device__ __forceinline__ int search(const T* starts, int length, uint32_t longest, T& rank) {
  constexpr int kProbesPerLane = kTeam > 1 ? 4 : 1;
  const int member = threadIdx.x % kTeam;
  int place = 0;
  T start = 0;
#pragma unroll 1
  for (uint32_t spacing = longest; spacing > 1;) {
    spacing = ceil_div<uint32_t>(spacing, kTeam * kProbesPerLane + 1);
    const int first = place + (member * kProbesPerLane + 1) * spacing;
    T probes[kProbesPerLane];
#pragma unroll
    for (int i = 0; i < kProbesPerLane; ++i) {
      const int probed = first + i * spacing;
      probes[i] = probed < length ? starts[probed] : std::numeric_limits<T>::max();
    }
#pragma unroll
    for (int i = 0; i < kProbesPerLane; ++i) {
      if (probes[i] <= rank) {
        place = first + i * spacing;
        start = probes[i];
      }
    }
    if constexpr (kTeam > 1) {
      const int winner =
          threadIdx.x - member + greater(count_in_team<kTeam>(probes[0] <= rank) - 1, 0);
      place = __shfl_sync(kAllLanes, place, winner);
      start = __shfl_sync(kAllLanes, start, winner);
    }
  }
  rank -= start;
  return place;
}

__device__ __forceinline__ uint64_t word_of_bytes(const uint8_t* bytes, int64_t size,
                                                  int64_t word) {
  uint32_t flags[MaskTiling::kWordBits / kFlagsPerLoad];
  load_flags(bytes, size, word * MaskTiling::kWordBits, kFlagsPerLoad, flags);
  return uint64_t{flags[2] | flags[3] << 16} << 32 | flags[0] | flags[1] << 16;
}

struct Find {
  int64_t position;
  bool is_mine;  // true in one lane of the team
};

// The true element of this rank in a tile. A lone thread needs the bits.
template <int kTeam>
__device__ __forceinline__ Find find_in_tile(const MaskTiling& tiling, const MaskData& mask,
                                             int64_t tile, int rank) {
  int64_t word = tile * MaskTiling::kTileWords + threadIdx.x % kTeam;
  uint64_t bits = 0;
  bool is_mine = true;
  if constexpr (kTeam == 1) {
    uint64_t loaded[MaskTiling::kTileWords];
#pragma unroll
    for (int i = 0; i < MaskTiling::kTileWords; ++i)
      loaded[i] = word + i < tiling.words ? mask.bits[word + i] : 0;
    int left = rank;
    int chosen = 0;
#pragma unroll
    for (int i = 0; i < MaskTiling::kTileWords; ++i) {
      if (left >= 0) {
        bits = loaded[i];
        rank = left;
        chosen = i;
      }
      left -= __popcll(loaded[i]);
    }
    word += chosen;
  } else {
    if (mask.bits != nullptr) {
      bits = word < tiling.words ? mask.bits[word] : 0;
    } else {
      bits = word_of_bytes(mask.bytes, tiling.size, word);
    }
    const int own = __popcll(bits);
    rank -= running_sum<kTeam>(own) - own;
    is_mine = static_cast<int>(threadIdx.x % kTeam) == count_in_team<kTeam>(rank >= 0) - 1;
  }
  return {word * MaskTiling::kWordBits + select_bit(bits, rank), is_mine};
}

template <int kTeam>
__global__ void __launch_bounds__(kMostThreads, kResidentBlocks)
    pick_in_teams(const MaskTiling tiling, const MaskData all, const __grid_constant__ Draw draw,
                  const FastDivisor blocks_per_entry, int groups_each) {
  __shared__ int64_t starts[kMostThreads];
  const int teams = blockDim.x / kTeam;
  const int summers = settled(ceil_div(tiling.groups, groups_each));
  uint32_t first_entry = blockIdx.x;
  const uint32_t block = blocks_per_entry.take_digit(first_entry);
#pragma unroll 1
  for (int64_t entry = first_entry; entry < tiling.entries;
       entry += blocks_per_entry.divide(gridDim.x)) {
    MaskData mask = all.of_entry(tiling, entry);
    mask.counts = settled_global(mask.counts);
    // A seed in an array may be the previous kernel's result.
    if (draw.seed_array != nullptr) wait_for_previous_kernel();
    PhiloxBlock key = shuffle_key(draw.seed(), entry);
#pragma unroll
    for (uint32_t& word : key.words) word = settled(word);
    wait_for_previous_kernel();
    const int64_t total = sum_groups(mask.counts, tiling.groups, groups_each, starts);
    const Shuffle shuffle(key, greater<int64_t>(total, 1));
    __syncthreads();
#pragma unroll 1
    for (int64_t first = block * teams; first < draw.format.count;
         first += blocks_per_entry.divisor() * teams) {
      const int64_t pick = first + threadIdx.x / kTeam;
      Find find{0, threadIdx.x % kTeam == 0};
      // Teams without a pick go along, since the whole warp votes.
      if (first < total) {
        int64_t rank = pick < total ? shuffle(pick) : 0;
        int group = search<kTeam>(starts, summers, summers, rank) * groups_each;
        group += step_over(mask.counts + group, lesser(tiling.groups - group, groups_each), rank);
        const Range<int64_t> tiles = tiling.tiles_of(group);
        // Even with wrong counts, it must stay below what stands for a missing tile.
        uint32_t in_group = rank & INT32_MAX;
        const int tile = search<kTeam>(mask.counts + tiling.groups + tiles.begin,
                                       static_cast<int>(tiles.end - tiles.begin),
                                       static_cast<uint32_t>(tiling.group_tiles), in_group);
        find = find_in_tile<kTeam>(tiling, mask, tiles.begin + tile, static_cast<int>(in_group));
      }
      if (find.is_mine && pick < draw.format.count)
        draw.write(entry, pick, pick < total ? find.position : Draw::kNothing);
    }
    __syncthreads();
  }
}

}  // namespace

bool picks_need_bits(const SampleProblem& problem) {
  // Then the bits are no larger than the tiles that the picks would read again.
  return ceil_div<int64_t>(problem.tiling.tiles, CHAR_BIT) <= problem.format.count;
}

void pick_from_mask(const MaskTiling& tiling, const MaskData& mask, const Draw& draw,
                    const Call& call, bool can_start_early) {
  const bool are_many = tiling.entries * draw.format.count > kMostPicksOfTeams;
  const int team = are_many && mask.bits != nullptr ? 1 : kFullTeam;
  const int64_t wanted =
      greater<int64_t>(draw.format.count * team, ceil_div(tiling.groups, kGroupsPerThread));
  const int threads =
      static_cast<int>(lesser<int64_t>(round_up<int64_t>(wanted, kWarpSize), kMostThreads));
  const int blocks_per_entry = static_cast<int>(
      lesser<int64_t>(ceil_div<int64_t>(draw.format.count, threads / team), kMostBlocksPerEntry));
  const int64_t entries_at_once = lesser<int64_t>(tiling.entries, INT32_MAX / kMostBlocksPerEntry);
  const int64_t blocks = entries_at_once * blocks_per_entry;
  const bool would_crowd = team == kFullTeam && blocks > kMostEarlyBlocks &&
                           mask.bytes != nullptr && tiling.entries * tiling.size >= kLongCountBytes;
  const Grid grid{blocks, threads, 0, can_start_early && !would_crowd};
  launch(team == 1 ? pick_in_teams<1> : pick_in_teams<kFullTeam>, grid, call.stream, tiling, mask,
         draw, FastDivisor(blocks_per_entry), greater(ceil_div(tiling.groups, threads), 1));
}

}  // namespace pyops::cuda
