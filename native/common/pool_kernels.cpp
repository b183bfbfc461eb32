#include "common/pool_kernels.h"

#include <array>

namespace pyops {
namespace {

Prepared find_maxima_then_scatter(const PoolTraversals& traversals, PoolProblem problem,
                                  pyops_device device) {
  problem.index_bytes = problem.compact_index_bytes();
  if (problem.index_bytes == 0) problem.index_bytes = sizeof(int64_t);
  Prepared forward = traversals.forward(problem, device);
  if (std::holds_alternative<Refusal>(forward)) return forward;
  Prepared scatter = traversals.scatter(problem, device);
  if (std::holds_alternative<Refusal>(scatter)) return scatter;

  const Launch& find = std::get<Launch>(forward);
  const Launch& add = std::get<Launch>(scatter);
  const int64_t scratch_bytes =
      round_up(greater(find.workspace_bytes, add.workspace_bytes), kWorkspaceAlignment);
  const auto run = [find, add, scratch_bytes](const Call& call) {
    void* index = static_cast<char*>(call.workspace) + scratch_bytes;
    const std::array<void*, 3> find_data{call.data[0], nullptr, index};
    const std::array<void*, 3> add_data{call.data[1], index, call.data[2]};
    Call step = call;
    step.data = find_data.data();
    find.run(step);
    step.data = add_data.data();
    add.run(step);
  };
  return Launch{run, scratch_bytes + problem.output_count() * problem.index_bytes};
}

}  // namespace

void add_pool_kernels(KernelList& list, const char* variant, const PoolTraversals& traversals) {
  for (const char* name : {"max_pool", "max_pool_with_argmax", "avg_pool"}) {
    list.add<PoolProblem>(name, variant, traversals.forward);
  }
  list.add<PoolProblem>("max_pool_grad_with_argmax", variant, traversals.scatter);
  list.add<PoolProblem>("max_pool_grad", variant, [traversals](const PoolProblem& problem, pyops_device device) {
    if (traversals.gradient_from_input) {
      Prepared fused = traversals.gradient_from_input(problem, device);
      if (std::holds_alternative<Launch>(fused)) return fused;
    }
    return find_maxima_then_scatter(traversals, problem, device);
  });
}

}  // namespace pyops
