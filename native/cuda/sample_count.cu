// The one pass over a mask: counting its tiles, or packing its columns.
#include "cuda/copy_tiling.h"
#include "cuda/dependent_launch.cuh"
#include "cuda/mask_flags.cuh"
#include "cuda/sample.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 128;
// A warp reads a tile with one load, and has this many in flight.
constexpr int kTileBatch = MaskTiling::kLeastGroupTiles;
static_assert(kWarpSize * kFlagsPerLoad == MaskTiling::kTile);

// A warp for each group. The bits are handled as pieces of sixteen, one for each lane.
template <bool kFromBytes>
__global__ void __launch_bounds__(kThreads, 8)
    count_groups(const MaskTiling tiling, const MaskData all) {
  let_next_kernel_start();
  const int lane = threadIdx.x % kWarpSize;
  const int64_t piece_count = tiling.words * (MaskTiling::kWordBits / kFlagsPerLoad);
  for (int64_t job = global_thread() / kWarpSize; job < tiling.entries * tiling.groups;
       job += global_threads() / kWarpSize) {
    const int64_t entry = job / tiling.groups;
    const int64_t group = job - entry * tiling.groups;
    const MaskData mask = all.of_entry(tiling, entry);
    auto* pieces = reinterpret_cast<uint16_t*>(mask.bits);
    const Range<int64_t> tiles = tiling.tiles_of(group);
    uint32_t seen = 0;
    for (int64_t tile = tiles.begin; tile < tiles.end; tile += kTileBatch) {
      const int64_t first = tile * kWarpSize + lane;
      uint32_t flags[kTileBatch] = {};
      if (kFromBytes) {
        load_flags(mask.bytes, tiling.size, first * kFlagsPerLoad, MaskTiling::kTile, flags);
      }
      if (pieces != nullptr) {
#pragma unroll
        for (int i = 0; i < kTileBatch; ++i) {
          const int64_t piece = first + i * kWarpSize;
          if (piece < piece_count && kFromBytes) pieces[piece] = flags[i];
          if (piece < piece_count && !kFromBytes) flags[i] = pieces[piece];
        }
      }
      uint32_t before = 0;  // of the tile that has this lane's number
#pragma unroll
      for (int i = 0; i < kTileBatch; i += 2) {
        uint32_t pair = __popc(flags[i]) | __popc(flags[i + 1]) << 16;
#pragma unroll
        for (int half = kWarpSize / 2; half > 0; half /= 2) {
          pair += __shfl_xor_sync(kAllLanes, pair, half);
        }
        if (lane == i) before = seen;
        seen += pair & 0xffffU;
        if (lane == i + 1) before = seen;
        seen += pair >> 16;
      }
      if (lane < kTileBatch && tile + lane < tiles.end) {
        mask.counts[tiling.groups + tile + lane] = before;
      }
    }
    if (lane == 0) mask.counts[group] = seen;
  }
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
  launch(mask.bytes != nullptr ? count_groups<true> : count_groups<false>,
         strided_grid(tiling.entries * tiling.groups * kWarpSize, kThreads), call.stream, tiling,
         mask);
}

void pack_columns(const Columns& columns, const uint8_t* bytes, uint64_t* words, const Call& call) {
  const bool wide = (reinterpret_cast<uintptr_t>(bytes) | columns.inner) % sizeof(uint32_t) == 0;
  launch(wide ? pack_column_words<uint32_t> : pack_column_words<uint8_t>,
         strided_grid(columns.word_count() / (wide ? sizeof(uint32_t) : 1), kThreads), call.stream,
         columns, bytes, words);
}

}  // namespace pyops::cuda
