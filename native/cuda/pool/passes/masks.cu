// Dilation and erosion of bool masks on one bit per element, so that the passes between the first
// and the last stay in the L2 cache. An erosion is the dilation of the complement.
#include "cuda/flat_fill.cuh"
#include "cuda/pool/passes/separable.h"
#include "cuda/sample/mask_flags.cuh"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsPerThread = 4;
constexpr int kWordBits = 32;
// The taps whose cells, for a word of windows, fit in 64 bits.
constexpr int kTapsPerStep = kWordBits + 1;
constexpr int kLongestRowWindow = 1 << 14;
// Reads of bits may run this far past the last.
constexpr int kSlackBytes = 16;

__global__ void __launch_bounds__(kThreads)
    pack_bits(const uint8_t* mask, int64_t count, uint32_t complement, uint16_t* bits) {
  const int64_t first = int64_t{blockIdx.x} * kLoadsPerThread * kThreads + threadIdx.x;
  uint32_t flags[kLoadsPerThread];
  load_flags(mask, count, first * kFlagsPerLoad, kThreads * kFlagsPerLoad, flags);
#pragma unroll
  for (int n = 0; n < kLoadsPerThread; ++n) {
    const int64_t position = first + n * kThreads;
    if (position * kFlagsPerLoad < count)
      bits[position] = static_cast<uint16_t>(flags[n] ^ complement);
  }
}

__device__ __forceinline__ uint32_t word_from(const uint32_t* words, uint32_t bit) {
  words += bit / kWordBits;
  return static_cast<uint32_t>((uint64_t{words[1]} << kWordBits | words[0]) >> bit % kWordBits);
}

// Reads rows that follow each other bit by bit, and writes rows of whole words.
__global__ void __launch_bounds__(kThreads)
    dilate_rows(const uint32_t* bits, const SmallAxis axis, const FastDivisor row_words, int words,
                uint32_t* dilated) {
  const int position = blockIdx.x * kThreads + threadIdx.x;
  if (position >= words) return;
  uint32_t row = position;
  int start = row_words.take_digit(row) * kWordBits - axis.pad_before;
  uint32_t found = 0;
#pragma unroll 1
  for (int taps = axis.kernel; taps > 0 && start < axis.input;
       taps -= kTapsPerStep, start += kTapsPerStep) {
    const int first = greater(start, 0);
    if (first - start >= 2 * kWordBits) continue;
    const uint32_t bit = row * axis.input + first;
    uint64_t cells = uint64_t{word_from(bits + 1, bit)} << kWordBits | word_from(bits, bit);
    cells &= UINT64_MAX >> greater(2 * kWordBits - (axis.input - first), 0);
    cells <<= first - start;
    const int wanted = lesser(taps, kTapsPerStep);
#pragma unroll 1
    for (int joined = 1; joined < wanted; joined *= 2)
      cells |= cells >> lesser(joined, wanted - joined);
    found |= static_cast<uint32_t>(cells);
  }
  dilated[position] = found;
}

// Rows are at least a chunk long, so a chunk meets at most two.
__global__ void __launch_bounds__(kFillThreads)
    unpack_bits(const uint32_t* __restrict__ bits, const FastDivisor width, int row_words,
                int count, uint32_t complement, uint8_t* __restrict__ mask) {
  const auto bits_at = [&](uint32_t row) {
    const uint32_t cell = width.take_digit(row);
    const uint32_t* words = bits + row * row_words;
    uint32_t found = word_from(words, cell);
    const uint32_t left = width.divisor() - cell;
    if (left < kChunkBytes) found = (found & ((1U << left) - 1)) | words[row_words] << left;
    return found ^ complement;
  };
  fill_flat(
      mask, count, [&](int element) { return static_cast<uint8_t>(bits_at(element) & 1U); },
      [&](int element) {
        const uint32_t found = bits_at(element);
        Pack<uint32_t, 4> bytes;
#pragma unroll
        // The product has a copy of each of four bits at the bottom of a byte.
        for (int i = 0; i < 4; ++i)
          bytes.at[i] = (found >> 4 * i & 0xfU) * 0x00204081U & 0x01010101U;
        return bytes;
      });
}

}  // namespace

std::vector<Stage> plan_mask_stages(const PoolProblem& problem, const SmallProblem& small,
                                    const DeviceLimits& limits) {
  const SmallAxis axis = small.axis[2];
  const int64_t inputs = problem.input_count();
  int64_t rows = inputs / axis.input;
  const int row_words = ceil_div(axis.output, kWordBits);
  if (problem.dtype != PYOPS_BOOL || problem.inner > 1 || axis.output < kChunkBytes ||
      axis.kernel > kLongestRowWindow ||
      greater(greater(inputs, rows * row_words), problem.output_count()) > kLongestFill) {
    return {};
  }
  const uint32_t complement = problem.reduction == Reduction::kMin ? UINT32_MAX : 0;
  const auto words = static_cast<int>(rows * row_words);
  const auto pack = [=](void* stream, const void* mask, void* bits) {
    const auto blocks = ceil_div<int64_t>(inputs, kThreads * kLoadsPerThread * kFlagsPerLoad);
    launch(pack_bits, {blocks, kThreads}, stream, static_cast<const uint8_t*>(mask), inputs,
           complement, static_cast<uint16_t*>(bits));
  };
  const auto along_rows = [=, by_words = FastDivisor(row_words)](void* stream, const void* bits,
                                                                 void* dilated) {
    launch(dilate_rows, {ceil_div(words, kThreads), kThreads}, stream,
           static_cast<const uint32_t*>(bits), axis, by_words, words,
           static_cast<uint32_t*>(dilated));
  };
  std::vector<Stage> stages{{pack, inputs / 8},
                            {along_rows, int64_t{words} * int{sizeof(uint32_t)}}};
  int64_t inner = row_words;
  for (int a = kSpatialAxes - 2; a >= 0; --a) {
    rows /= small.axis[a].input;
    const Lines lines{rows, small.axis[a], inner};
    if (lines.changes()) stages.push_back(plan_union_of_bits(problem, lines, limits));
    inner *= small.axis[a].output;
  }
  for (Stage& stage : stages) stage.result_bytes += kSlackBytes;
  const auto outputs = static_cast<int>(problem.output_count());
  const auto unpack = [=, width = FastDivisor(axis.output)](void* stream, const void* bits,
                                                            void* mask) {
    launch(unpack_bits, fill_grid<uint8_t>(outputs), stream, static_cast<const uint32_t*>(bits),
           width, row_words, outputs, complement, static_cast<uint8_t*>(mask));
  };
  stages.push_back({unpack, outputs});
  return stages;
}

}  // namespace pyops::cuda
