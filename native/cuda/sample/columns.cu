// Packs a mask whose last axis isn't its fastest into row-major bits.
#include "cuda/chunks.cuh"
#include "cuda/dependent_launch.cuh"
#include "cuda/fast_divide.h"
#include "cuda/sample/mask_flags.cuh"
#include "cuda/sample/steps.h"

namespace pyops::cuda {
namespace {

// A block writes a run of each row, a word for each warp. Short rows stay whole.
constexpr int kUsualWarps = 8;
constexpr int kMostWarps = 16;
constexpr int kLaneColumns = sizeof(uint32_t);
// The last lane only loads what the one before needs of the next word.
constexpr int kWarpColumns = (kWarpSize - 1) * kLaneColumns;
constexpr int kRowBatch = 32;
// Of a warp's words in shared memory. The padding spreads those of a column over the banks.
constexpr int kPitch = kWarpSize * kLaneColumns + 2;

using Words = Pack<uint64_t, kLaneColumns>;

// A warp packs `width` columns of the rows that have a bit in `rows`. It reads aligned words, and
// every fourth row is skewed alike: that is its phase.
__device__ __forceinline__ Words pack_rows(const uint8_t* first, int64_t pitch, int width,
                                           uint64_t rows) {
  const int column = threadIdx.x % kWarpSize * kLaneColumns;
  if (column >= width + kLaneColumns - 1) rows = 0;
  Words packed{};
#pragma unroll 1
  for (int batch = 0; batch < MaskTiling::kWordBits; batch += kRowBatch) {
    const auto wanted = static_cast<uint32_t>(rows >> batch);
    uint32_t loaded[kRowBatch];
#pragma unroll
    for (int phase = 0; phase < kLaneColumns; ++phase) {
      const uint8_t* row = first + (batch + phase) * pitch + column;
      const auto* word = reinterpret_cast<const uint32_t*>(row - misalignment(row, kLaneColumns));
#pragma unroll
      for (int i = phase; i < kRowBatch; i += kLaneColumns, word += pitch)
        loaded[i] = (wanted >> i & 1) != 0 ? *word : 0;
    }
    // Each byte gathers eight rows of a column. Those of a phase are moved to their lane together.
    uint32_t octets[kRowBatch / 8] = {};
#pragma unroll
    for (int phase = 0; phase < kLaneColumns; ++phase) {
      const int skew = misalignment(first + phase * pitch, kLaneColumns);
#pragma unroll
      for (int octet = 0; octet < kRowBatch / 8; ++octet) {
        const uint32_t two = (nonzero_tops(loaded[8 * octet + phase]) >> 4 |
                              nonzero_tops(loaded[8 * octet + phase + 4])) >>
                             (3 - phase);
        octets[octet] |=
            __byte_perm(two, __shfl_down_sync(kAllLanes, two, 1), 0x3210 + 0x1111 * skew);
      }
    }
#pragma unroll
    for (int c = 0; c < kLaneColumns; ++c) {
      const uint32_t bits = __byte_perm(__byte_perm(octets[0], octets[1], 0x40 + 0x11 * c),
                                        __byte_perm(octets[2], octets[3], 0x40 + 0x11 * c), 0x5410);
      packed.at[c] |= uint64_t{bits} << batch;
    }
  }
  return packed;
}

// Each warp of a block packs another word of the same columns, and they write them together.
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 2)
    pack_column_words(const __grid_constant__ Columns columns, const uint8_t* bytes,
                      uint64_t* words, const FastDivisor column_blocks,
                      const FastDivisor word_blocks, const FastDivisor warps) {
  let_next_kernel_start();
  uint32_t outer = blockIdx.x;
  const int64_t first_column = int64_t{column_blocks.take_digit(outer)} * kWarpColumns;
  const int64_t first_word = int64_t{word_blocks.take_digit(outer)} * warps.divisor();
  const auto width = static_cast<int>(lesser<int64_t>(columns.inner - first_column, kWarpColumns));
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int64_t first_row = (first_word + warp) * MaskTiling::kWordBits;
  if (first_row < columns.length) {
    const auto present =
        static_cast<int>(lesser<int64_t>(columns.length - first_row, MaskTiling::kWordBits));
    const int64_t at = (outer * columns.length + first_row) * columns.inner + first_column;
    // The aligned words of the mask's first row and of its last may reach outside.
    const int64_t reach = at + (present - 1) * columns.inner + width + 2 * kLaneColumns;
    uint64_t edges = at == 0 ? 1 : 0;
    if (reach > columns.outer * columns.length * columns.inner)
      edges |= uint64_t{1} << (present - 1);
    Words packed = pack_rows(bytes + at, columns.inner, width,
                             ~uint64_t{0} >> (MaskTiling::kWordBits - present) & ~edges);
#pragma unroll 1
    for (; edges != 0; edges &= edges - 1) {
      const int row = (edges & 1) != 0 ? 0 : present - 1;
#pragma unroll
      for (int c = 0; c < kLaneColumns; ++c) {
        const int column = lesser(lane * kLaneColumns + c, width - 1);
        packed.at[c] |= uint64_t{bytes[at + row * columns.inner + column] != 0} << row;
      }
    }
    store_pack(shared_at<uint64_t>(0) + warp * kPitch + lane * kLaneColumns, packed);
  }
  __syncthreads();
  uint32_t column = threadIdx.x;
  const int word = warps.take_digit(column);
  if (first_word + word >= columns.words()) return;
#pragma unroll 1
  for (; static_cast<int>(column) < width; column += kWarpSize) {
    words[columns.first_word(outer * columns.inner + first_column + column) + first_word + word] =
        shared_at<uint64_t>(0)[word * kPitch + column];
  }
}

}  // namespace

void pack_columns(const Columns& columns, const uint8_t* bytes, uint64_t* words, const Call& call) {
  const auto column_blocks = ceil_div<int64_t>(columns.inner, kWarpColumns);
  const auto word_blocks =
      ceil_div<int64_t>(columns.words(), columns.words() <= kMostWarps ? kMostWarps : kUsualWarps);
  const auto warps = static_cast<int>(ceil_div(columns.words(), word_blocks));
  launch(pack_column_words,
         {columns.outer * word_blocks * column_blocks, warps * kWarpSize,
          warps * kPitch * int{sizeof(uint64_t)}},
         call.stream, columns, bytes, words, FastDivisor(column_blocks), FastDivisor(word_blocks),
         FastDivisor(warps));
}

}  // namespace pyops::cuda
