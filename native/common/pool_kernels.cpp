#include "common/pool_kernels.h"

#include <array>

#include "common/dtype.h"
#include "common/idle_axes.h"

namespace pyops {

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

namespace {

PreparePool gradient_from_input(const PoolTraversals& traversals) {
  if (!traversals.forward || !traversals.scatter) return traversals.gradient_from_input;
  return [traversals](const PoolProblem& problem, pyops_device device) {
    if (traversals.gradient_from_input) {
      Prepared fused = traversals.gradient_from_input(problem, device);
      if (std::holds_alternative<Launch>(fused)) return fused;
    }
    return find_maxima_then_scatter(traversals, problem, device);
  };
}

// Refuses what an operator's name doesn't already rule out.
PreparePool limited_to(PoolAbilities abilities, const PreparePool& prepare) {
  return [abilities, prepare](const PoolProblem& problem, pyops_device device) -> Prepared {
    if (problem.adaptive() && (abilities & kAdaptiveWindows) == 0) {
      return Refusal{"the windows differ in size or spacing"};
    }
    if (problem.reduction == Reduction::kAverage && !contains(kFloats, problem.dtype) &&
        (abilities & kIntegerAverages) == 0) {
      return Refusal{"it averages only floats"};
    }
    // The CPU's tiles gain nothing from fewer axes.
    return prepare(device == PYOPS_CPU ? problem : without_idle_axes(problem), device);
  };
}

}  // namespace

void add_pool_kernels(KernelList& list, const char* variant, const PoolTraversals& traversals) {
  const auto add = [&](const PreparePool& prepare, std::initializer_list<const char*> names,
                       PoolAbilities needed = 0) {
    if (!prepare || (traversals.abilities & needed) != needed) return;
    for (const char* name : names) {
      list.add<PoolProblem>(name, variant, limited_to(traversals.abilities, prepare));
    }
  };
  const PreparePool& forward = traversals.forward;
  // The other variants find values alone in any order.
  if (std::string_view(variant) != kFortranVariant) {
    add(forward, {"max_pool", "adaptive_max_pool"}, kMaxima);
    add(forward, {"min_pool"}, kMinima);
  }
  add(forward, {"max_pool_with_argmax", "adaptive_max_pool_with_argmax"}, kMaxima | kPositions);
  add(forward, {"min_pool_with_argmin"}, kMinima | kPositions);
  add(forward, {"avg_pool", "adaptive_avg_pool"}, kAverages);
  add(forward, {"lp_pool"}, kLpNorms);
  add(traversals.scatter, {"max_pool_grad_with_argmax", "adaptive_max_pool_grad_with_argmax"});
  add(gradient_from_input(traversals), {"max_pool_grad"});
  add(traversals.average_gradient, {"avg_pool_grad", "adaptive_avg_pool_grad"});
  add(traversals.lp_gradient, {"lp_pool_grad"});
  add(traversals.unpool, {"max_unpool"});
  add(traversals.unpool_gradient, {"max_unpool_grad"});
  add(traversals.take, {"take_at_index"});
}

}  // namespace pyops
