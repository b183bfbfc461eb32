#include "common/sample_kernels.h"

#include <array>

namespace pyops {
namespace {

// `mask_operands` come before the seed and the results.
Draw draw_of(const SampleProblem& problem, const Call& call, int mask_operands) {
  void* const* operand = call.data + mask_operands;
  const void* seed_array = problem.has_seed_array ? *operand++ : nullptr;
  return {problem.format, call.seed, static_cast<const uint64_t*>(seed_array), operand[0],
          static_cast<uint8_t*>(operand[1])};
}

int64_t counts_bytes(const MaskTiling& tiling) {
  return tiling.entries * tiling.counts() * int64_t{sizeof(uint32_t)};
}

Launch draw_from_columns(const SampleSteps& steps, const SampleProblem& problem,
                         pyops_device device) {
  const Launch reorder = std::get<Launch>(steps.prepare_copy(problem.words_to_rows, device));
  const int64_t bits_bytes =
      round_up(problem.columns->word_count() * int64_t{sizeof(uint64_t)}, kWorkspaceAlignment);
  const auto run = [steps, problem, reorder, bits_bytes](const Call& call) {
    auto* workspace = static_cast<char*>(call.workspace);
    const std::array<void*, 2> columns_and_rows{workspace, workspace + bits_bytes};
    const MaskData mask{nullptr, static_cast<uint64_t*>(columns_and_rows[1]),
                        reinterpret_cast<uint32_t*>(workspace + 2 * bits_bytes)};
    steps.pack_columns(*problem.columns, static_cast<const uint8_t*>(call.data[0]),
                       static_cast<uint64_t*>(columns_and_rows[0]), call);
    Call copy = call;
    copy.data = columns_and_rows.data();
    reorder.run(copy);
    steps.count(problem.tiling, mask, call);
    steps.pick(problem.tiling, mask, draw_of(problem, call, 1), call);
  };
  return {run, 2 * bits_bytes + counts_bytes(problem.tiling)};
}

Launch draw_from_bytes(const SampleSteps& steps, const SampleProblem& problem,
                       pyops_device device) {
  if (problem.columns) return draw_from_columns(steps, problem, device);
  const auto run = [steps, problem](const Call& call) {
    const MaskData mask{static_cast<const uint8_t*>(call.data[0]), nullptr,
                        static_cast<uint32_t*>(call.workspace)};
    if (problem.tiling.size > 0) steps.count(problem.tiling, mask, call);
    steps.pick(problem.tiling, mask, draw_of(problem, call, 1), call);
  };
  return {run, counts_bytes(problem.tiling)};
}

Launch pack(const SampleSteps& steps, const SampleProblem& problem, pyops_device /*device*/) {
  return {[steps, tiling = problem.tiling](const Call& call) {
    const MaskData mask{static_cast<const uint8_t*>(call.data[0]),
                        static_cast<uint64_t*>(call.data[1]), static_cast<uint32_t*>(call.data[2])};
    if (tiling.size > 0) steps.count(tiling, mask, call);
    steps.total(tiling, mask.counts, static_cast<int64_t*>(call.data[3]), call);
  }};
}

Launch draw_from_bits(const SampleSteps& steps, const SampleProblem& problem,
                      pyops_device /*device*/) {
  return {[steps, problem](const Call& call) {
    const MaskData mask{nullptr, static_cast<uint64_t*>(call.data[0]),
                        static_cast<uint32_t*>(call.data[1])};
    steps.pick(problem.tiling, mask, draw_of(problem, call, 2), call);
  }};
}

}  // namespace

void add_sample_kernels(KernelList& list, const char* variant, const FindSampleSteps& find_steps) {
  const auto add = [&](const char* name, decltype(&pack) compose) {
    list.add<SampleProblem>(name, variant,
                            [=](const SampleProblem& problem, pyops_device device) -> Prepared {
                              const auto steps = find_steps(device);
                              if (const auto* refusal = std::get_if<Refusal>(&steps))
                                return *refusal;
                              return compose(std::get<SampleSteps>(steps), problem, device);
                            });
  };
  add("random_choice_with_mask", draw_from_bytes);
  add("pack_mask", pack);
  add("random_choice_with_packed_mask", draw_from_bits);
}

}  // namespace pyops
