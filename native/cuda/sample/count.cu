// The one pass over a mask: counting its tiles, or packing its columns.
#include "cuda/dependent_launch.cuh"
#include "cuda/fast_divide.h"
#include "cuda/sample/mask_flags.cuh"
#include "cuda/sample/steps.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 128;
// A warp reads a tile with one load, and has this many in flight.
constexpr int kTileBatch = 8;
constexpr int kMostWarps = 16;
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
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 2)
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

// Each thread packs as many neighbouring columns as a Lanes has bytes.
template <class Lanes>
__global__ void __launch_bounds__(kThreads)
    pack_column_words(const Columns columns, const uint8_t* bytes, uint64_t* words) {
  constexpr int kColumns = sizeof(Lanes);
  constexpr int kRowBatch = 16;
  for (int64_t job = global_thread() * kColumns; job < columns.word_count();
       job += global_threads() * kColumns) {
    const int64_t row = job / columns.inner;
    const int64_t outer = row / columns.words();
    const int64_t first = (row - outer * columns.words()) * MaskTiling::kWordBits;
    const int present =
        static_cast<int>(lesser<int64_t>(columns.length - first, MaskTiling::kWordBits));
    const uint8_t* from = bytes + (outer * columns.length + first - row) * columns.inner + job;
    uint64_t packed[kColumns] = {};
#pragma unroll 1
    for (int batch = 0; batch < present; batch += kRowBatch) {
      uint32_t loaded[kRowBatch];
#pragma unroll
      for (int i = 0; i < kRowBatch; ++i, from += columns.inner) {
        loaded[i] = batch + i < present ? *reinterpret_cast<const Lanes*>(from) : 0;
      }
      uint32_t octets[kRowBatch / 8] = {};
#pragma unroll
      for (int i = 0; i < kRowBatch; ++i) octets[i / 8] |= nonzero_tops(loaded[i]) >> (7 - i % 8);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const uint32_t sixteen = __byte_perm(octets[0], octets[1], 0x40 + 0x11 * c) & 0xffffU;
        packed[c] |= uint64_t{sixteen} << batch;
      }
    }
#pragma unroll
    for (int c = 0; c < kColumns; ++c) words[job + c] = packed[c];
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
  const bool wide = (reinterpret_cast<uintptr_t>(bytes) | columns.inner) % sizeof(uint32_t) == 0;
  launch(wide ? pack_column_words<uint32_t> : pack_column_words<uint8_t>,
         strided_grid(columns.word_count() / (wide ? sizeof(uint32_t) : 1), kThreads), call.stream,
         columns, bytes, words);
}

}  // namespace pyops::cuda
