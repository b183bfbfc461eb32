// The CPU's list of sampling kernels, and the plain ones.
#include "cpu/sample.h"

#include "common/sample_plain.h"
#include "cpu/copy/copy.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace pyops::cpu {
namespace {

template <class Body>
void for_each_job(const Call& call, int64_t jobs, int64_t bytes, const Body& body) {
  parallel_for(call.threads, jobs, bytes, [&](int64_t begin, int64_t end) {
    for (int64_t job = begin; job < end; ++job) body(job);
  });
}

void count_plainly(const MaskTiling& tiling, const MaskData& mask, const Call& call) {
  for_each_job(call, tiling.entries * tiling.groups, tiling.entries * tiling.size,
               [&](int64_t job) { count_one_group(tiling, mask, job); });
}

void pack_columns_plainly(const Columns& columns, const uint8_t* bytes, uint64_t* words,
                          const Call& call) {
  for_each_job(call, columns.word_count(), columns.word_count() * MaskTiling::kWordBits,
               [&](int64_t job) { words[job] = column_word(columns, bytes, job); });
}

void total(const MaskTiling& tiling, const uint32_t* counts, int64_t* true_count,
           const Call& call) {
  for_each_job(call, tiling.entries, tiling.entries * int64_t{sizeof(int64_t)},
               [&](int64_t entry) { true_count[entry] = true_count_of(tiling, counts, entry); });
}

void pick_plainly(const MaskTiling& tiling, const MaskData& mask, const Draw& draw,
                  const Call& call) {
  const int64_t rows = tiling.entries * draw.format.count;
  for_each_job(call, rows, rows * MaskTiling::kTile,
               [&](int64_t row) { pick_one(tiling, mask, draw, row); });
}

}  // namespace

void add_sampling_kernels(KernelList& list) {
  const SampleSteps plain{count_plainly, pack_columns_plainly, total, pick_plainly,
                          prepare_plain_copy};
  for_each_simd_level([&]<SimdLevel kLevel>() {
    add_sample_kernels(list, name_of(kLevel), [plain](pyops_device) -> FoundSampleSteps {
      if (const std::optional<Refusal> refusal = refusal_of(kLevel)) return *refusal;
      SampleSteps steps = plain;
      steps.prepare_copy = if_supported(kLevel, prepare_tuned_copy<kLevel>);
      tune_sample_steps<kLevel>(steps);
      return steps;
    });
  });
  add_sample_kernels(list, "reference", [plain](pyops_device) { return SampleSteps(plain); });
}

}  // namespace pyops::cpu
