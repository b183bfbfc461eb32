// The one pass over a mask: counting its tiles, or packing its columns.
#include "cuda/dependent_launch.cuh"
#include "cuda/fast_divide.h"
#include "cuda/sample/mask_flags.cuh"
#include "cuda/sample/steps.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kColumns = sizeof(uint32_t);
// A warp reads a tile with one load, and has this many in flight.
constexpr int kTileBatch = 8;
// Small blocks leave room for the picks to start early.
constexpr int kMostWarps = 4;
static_assert(kWarpSize * kFlagsPerLoad == MaskTiling::kTile);
static_assert(MaskTiling::kLeastGroupTiles % kTileBatch == 0);

__device__ __forceinline__ uint32_t warp_sum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kAllLanes, value);
#else
  for (int half = kWarpSize / 2; half > 0; half /= 2)
    value += __shfl_xor_sync(kAllLanes, value, half);
  return value;
#endif
}

// A block for each group. The bits are handled as pieces of sixteen, one for each lane.
template <bool kFromBytes>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 8)
    count_groups(const MaskTiling tiling, const MaskData all, const FastDivisor groups,
                 int64_t first_entry) {
  // Turns alternate between two sets, so that one barrier a turn is enough.
  __shared__ uint32_t warp_sums[2][kMostWarps];
  let_next_kernel_start();
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;
  uint32_t entry = blockIdx.x;
  const uint32_t group = groups.take_digit(entry);
  const MaskData mask = all.of_entry(tiling, first_entry + entry);
  auto* pieces = reinterpret_cast<uint16_t*>(mask.bits);
  const int64_t piece_count = tiling.words * (MaskTiling::kWordBits / kFlagsPerLoad);
  const Range<int64_t> tiles = tiling.tiles_of(group);
  uint32_t seen = 0;
  int set = 0;
  for (int64_t turn = tiles.begin; turn < tiles.end; turn += warps * kTileBatch, set ^= 1) {
    const int64_t tile = turn + warp * kTileBatch;
    const int64_t first = tile * kWarpSize + lane;
    uint32_t flags[kTileBatch] = {};
    if (kFromBytes && tile < tiles.end) {
      load_flags(mask.bytes, tiling.size, first * kFlagsPerLoad, MaskTiling::kTile, flags);
    }
    if (pieces != nullptr && tile < tiles.end) {
#pragma unroll
      for (int i = 0; i < kTileBatch; ++i) {
        const int64_t piece = first + i * kWarpSize;
        if (piece < piece_count && kFromBytes) pieces[piece] = flags[i];
        if (piece < piece_count && !kFromBytes) flags[i] = pieces[piece];
      }
    }
    uint32_t own = 0;
    uint32_t before = 0;  // of the tile that has this lane's number
#pragma unroll
    for (int i = 0; i < kTileBatch; i += 2) {
      const uint32_t pair = warp_sum(__popc(flags[i]) | __popc(flags[i + 1]) << 16);
      if (lane == i) before = own;
      own += pair & 0xffffU;
      if (lane == i + 1) before = own;
      own += pair >> 16;
    }
    if (lane == 0) warp_sums[set][warp] = own;
    __syncthreads();
    const uint32_t others = lane < warps ? warp_sums[set][lane] : 0;
    before += seen + warp_sum(lane < warp ? others : 0);
    seen += warp_sum(others);
    if (lane < kTileBatch && tile + lane < tiles.end)
      mask.counts[tiling.groups + tile + lane] = before;
  }
  if (threadIdx.x == 0) mask.counts[group] = seen;
}

// Four bytes at any address, from the aligned words that hold them.
__device__ __forceinline__ uint32_t load_four(const uint8_t* bytes) {
  const auto skew = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(bytes) % sizeof(uint32_t));
  const auto* words = reinterpret_cast<const uint32_t*>(bytes - skew);
  return __byte_perm(words[0], words[1], 0x3210 + 0x1111 * skew);
}

// Each thread packs a word of four neighbouring columns.
__global__ void __launch_bounds__(kThreads)
    pack_column_words(const Columns columns, const uint8_t* bytes, uint64_t* words) {
  constexpr int kRowBatch = 16;
  const int64_t row_jobs = ceil_div<int64_t>(columns.inner, kColumns);
  const int64_t size = columns.outer * columns.length * columns.inner;
  for (int64_t job = global_thread(); job < columns.outer * columns.words() * row_jobs;
       job += global_threads()) {
    const int64_t row = job / row_jobs;
    const int64_t column = (job - row * row_jobs) * kColumns;
    const int64_t outer = row / columns.words();
    const int64_t first = (row - outer * columns.words()) * MaskTiling::kWordBits;
    const int present =
        static_cast<int>(lesser<int64_t>(columns.length - first, MaskTiling::kWordBits));
    int64_t at = (outer * columns.length + first) * columns.inner + column;
    uint64_t packed[kColumns] = {};
#pragma unroll 1
    for (int batch = 0; batch < present; batch += kRowBatch, at += kRowBatch * columns.inner) {
      const int rows = lesser(present - batch, kRowBatch);
      uint32_t loaded[kRowBatch] = {};
      if (at >= kColumns && at + (rows - 1) * columns.inner + 2 * kColumns <= size) {
#pragma unroll
        for (int i = 0; i < kRowBatch; ++i)
          loaded[i] = load_four(bytes + at + lesser(i, rows - 1) * columns.inner);
      } else {
        // Aligned words would reach outside the mask.
#pragma unroll
        for (int i = 0; i < kRowBatch * kColumns; ++i) {
          const int64_t place = lesser(at + i / kColumns * columns.inner + i % kColumns, size - 1);
          loaded[i / kColumns] |= uint32_t{bytes[place]} << i % kColumns * 8;
        }
      }
      uint32_t octets[kRowBatch / 8] = {};
#pragma unroll
      for (int i = 0; i < kRowBatch; ++i) octets[i / 8] |= nonzero_tops(loaded[i]) >> (7 - i % 8);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const uint32_t sixteen = __byte_perm(octets[0], octets[1], 0x40 + 0x11 * c);
        packed[c] |= uint64_t{sixteen & ((1U << rows) - 1)} << batch;
      }
    }
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      if (column + c < columns.inner) words[row * columns.inner + column + c] = packed[c];
    }
  }
}

}  // namespace

void count_mask(const MaskTiling& tiling, const MaskData& mask, const Call& call) {
  const int64_t batches = ceil_div<int64_t>(lesser(tiling.group_tiles, tiling.tiles), kTileBatch);
  const int64_t warps = ceil_div(batches, ceil_div<int64_t>(batches, kMostWarps));
  constexpr int64_t kEntriesPerLaunch = INT32_MAX / MaskTiling::kMostGroups;
  for (int64_t first = 0; first < tiling.entries; first += kEntriesPerLaunch) {
    launch(mask.bytes != nullptr ? count_groups<true> : count_groups<false>,
           {lesser(tiling.entries - first, kEntriesPerLaunch) * tiling.groups,
            static_cast<int>(warps) * kWarpSize},
           call.stream, tiling, mask, FastDivisor(tiling.groups), first);
  }
}

void pack_columns(const Columns& columns, const uint8_t* bytes, uint64_t* words, const Call& call) {
  const int64_t jobs = columns.outer * columns.words() * ceil_div<int64_t>(columns.inner, kColumns);
  launch(pack_column_words, strided_grid(jobs, kThreads), call.stream, columns, bytes, words);
}

}  // namespace pyops::cuda
