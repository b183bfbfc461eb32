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

int64_t bits_bytes(const MaskTiling& tiling) {
  return round_up(tiling.entries * tiling.words * int64_t{sizeof(uint64_t)}, kWorkspaceAlignment);
}

// The counts follow the bits, which may have no room.
MaskData in_workspace(const Call& call, const void* bytes, int64_t room_for_bits) {
  return {static_cast<const uint8_t*>(bytes),
          room_for_bits > 0 ? static_cast<uint64_t*>(call.workspace) : nullptr,
          reinterpret_cast<uint32_t*>(static_cast<char*>(call.workspace) + room_for_bits)};
}

Launch draw_from_columns(const SampleSteps& steps, const SampleProblem& problem,
                         pyops_device device) {
  std::optional<Launch> reorder;
  if (steps.prepare_copy)
    reorder = std::get<Launch>(steps.prepare_copy(problem.words_to_rows, device));
  const int64_t columns_offset = reorder ? bits_bytes(problem.tiling) : 0;
  const int64_t room = columns_offset + bits_bytes(problem.tiling);
  const auto run = [steps, problem, reorder, columns_offset, room](const Call& call) {
    const MaskData mask = in_workspace(call, nullptr, room);
    const std::array<void*, 2> columns_and_rows{static_cast<char*>(call.workspace) + columns_offset,
                                                mask.bits};
    steps.pack_columns(*problem.columns, static_cast<const uint8_t*>(call.data[0]),
                       static_cast<uint64_t*>(columns_and_rows[0]), call);
    if (reorder) {
      Call copy = call;
      copy.data = columns_and_rows.data();
      reorder->run(copy);
    }
    steps.count(problem.tiling, mask, call);
    steps.pick(problem.tiling, mask, draw_of(problem, call, 1), call);
  };
  return {run, room + counts_bytes(problem.tiling)};
}

Launch draw_from_bytes(const SampleSteps& steps, const SampleProblem& problem,
                       pyops_device device) {
  if (problem.columns) return draw_from_columns(steps, problem, device);
  const bool keeps_bits = steps.picks_need_bits != nullptr && steps.picks_need_bits(problem);
  const int64_t room = keeps_bits ? bits_bytes(problem.tiling) : 0;
  const auto run = [steps, problem, room](const Call& call) {
    const MaskData mask = in_workspace(call, call.data[0], room);
    if (problem.tiling.size > 0) steps.count(problem.tiling, mask, call);
    steps.pick(problem.tiling, mask, draw_of(problem, call, 1), call);
  };
  return {run, room + counts_bytes(problem.tiling)};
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
