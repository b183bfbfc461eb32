// The GPU's list of sampling kernels, and the plain ones.
#include "common/sample_plain.h"
#include "cuda/copy/copy.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"
#include "cuda/runtime.h"
#include "cuda/sample/steps.h"

namespace pyops::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void count_groups_plainly(const MaskTiling tiling, const MaskData mask) {
  for (int64_t job = global_thread(); job < tiling.entries * tiling.groups;
       job += global_threads()) {
    count_one_group(tiling, mask, job);
  }
}

__global__ void pack_words_plainly(const Columns columns, const uint8_t* bytes, uint64_t* words) {
  for (int64_t job = global_thread(); job < columns.word_count(); job += global_threads()) {
    words[job] = column_word(columns, bytes, job);
  }
}

// A warp for each entry.
__global__ void sum_groups(const MaskTiling tiling, const uint32_t* counts, int64_t* true_count) {
  const int lane = threadIdx.x % kWarpSize;
  for (int64_t entry = global_thread() / kWarpSize; entry < tiling.entries;
       entry += global_threads() / kWarpSize) {
    int64_t sum = 0;
    for (int group = lane; group < tiling.groups; group += kWarpSize) {
      sum += counts[entry * tiling.counts() + group];
    }
    for (int half = kWarpSize / 2; half > 0; half /= 2)
      sum += __shfl_xor_sync(kAllLanes, sum, half);
    if (lane == 0) true_count[entry] = sum;
  }
}

__global__ void pick_rows_plainly(const MaskTiling tiling, const MaskData mask, const Draw draw) {
  for (int64_t row = global_thread(); row < tiling.entries * draw.format.count;
       row += global_threads()) {
    pick_one(tiling, mask, draw, row);
  }
}

void count_plainly(const MaskTiling& tiling, const MaskData& mask, const Call& call) {
  launch(count_groups_plainly, strided_grid(tiling.entries * tiling.groups, kThreads), call.stream,
         tiling, mask);
}

void pack_columns_plainly(const Columns& columns, const uint8_t* bytes, uint64_t* words,
                          const Call& call) {
  launch(pack_words_plainly, strided_grid(columns.word_count(), kThreads), call.stream, columns,
         bytes, words);
}

void total(const MaskTiling& tiling, const uint32_t* counts, int64_t* true_count,
           const Call& call) {
  launch(sum_groups, strided_grid(tiling.entries * kWarpSize, kThreads), call.stream, tiling,
         counts, true_count);
}

void pick_plainly(const MaskTiling& tiling, const MaskData& mask, const Draw& draw,
                  const Call& call) {
  launch(pick_rows_plainly, strided_grid(tiling.entries * draw.format.count, kThreads), call.stream,
         tiling, mask, draw);
}

template <bool kCanStartEarly>
SampleSteps tuned_steps() {
  return {
      .count = [](const MaskTiling& tiling, const MaskData& mask,
                  const Call& call) { count_mask(tiling, mask, call, kCanStartEarly); },
      .pack_columns = pack_columns,
      .total = total,
      .pick = [](const MaskTiling& tiling, const MaskData& mask, const Draw& draw,
                 const Call& call) { pick_from_mask(tiling, mask, draw, call, kCanStartEarly); },
      .prepare_copy = nullptr,
      .picks_need_bits = picks_need_bits};
}

}  // namespace

void add_sampling_kernels(KernelList& list) {
  add_sample_kernels(list, "cooperative", [](pyops_device device) {
    return limits_of(device).can_start_early ? tuned_steps<true>() : tuned_steps<false>();
  });
  add_sample_kernels(list, "reference", [](pyops_device) {
    return SampleSteps{count_plainly, pack_columns_plainly, total, pick_plainly,
                       prepare_plain_copy};
  });
}

}  // namespace pyops::cuda
