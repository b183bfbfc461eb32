// The tuned pooling kernels: each traversal with each level's loops.
#include "cpu/kernels.h"

#include "common/pool_kernels.h"
#include "cpu/pool/collect.h"
#include "cpu/pool/fill.h"
#include "cpu/pool/forward.h"
#include "cpu/pool/lp_gradient.h"
#include "cpu/pool/retrace.h"
#include "cpu/pool/scatter.h"
#include "cpu/pool/spread.h"
#include "cpu/pool/take.h"
#include "cpu/pool/weave.h"

namespace pyops::cpu {
namespace {

using namespace pool;

template <SimdLevel kLevel>
Prepared forward(const PoolProblem& problem) {
  if (problem.selects()) return prepare_forward(problem, {extreme_reducer<kLevel>(problem)});
  if (problem.reduction == Reduction::kLp) {
    return prepare_forward(problem, lp_reducers<kLevel>(problem, LpResult::kNorm));
  }
  const std::vector<Reducer> reducers = average_reducers<kLevel>(problem.dtype);
  if (!contains(kFloats, problem.dtype)) return prepare_forward(problem, reducers);
  return prepare_float_average(problem, reducers, average_reducers<kLevel>(PYOPS_FLOAT64).back());
}

template <SimdLevel kLevel, Overlap kOverlap>
Prepared scatter(const PoolProblem& problem) {
  return prepare_scatter(problem, adder_for<kLevel>(problem, kOverlap));
}

template <SimdLevel kLevel, Reading kReading>
Prepared collect(const PoolProblem& problem) {
  return prepare_collect(problem, collector_for<kLevel>(problem, kReading));
}

template <SimdLevel kLevel>
Prepared retrace(const PoolProblem& problem) {
  return prepare_retrace(problem, retracer_for<kLevel>(problem.dtype));
}

template <SimdLevel kLevel>
PlainSpreaders plain_spreaders() {
  const auto of = [](pyops_dtype dtype) {
    PoolProblem averages;
    averages.dtype = dtype;
    averages.reduction = Reduction::kAverage;
    return gradient_spreaders<kLevel>(averages).front();
  };
  return {of(PYOPS_FLOAT32), of(PYOPS_FLOAT64)};
}

template <SimdLevel kLevel>
Prepared average_gradient(const PoolProblem& problem) {
  const std::vector<Spreader> spreaders = gradient_spreaders<kLevel>(problem);
  if (std::optional<Launch> fill = prepare_fill(problem, spreaders.front(), filler<kLevel>()))
    return *std::move(fill);
  return prepare_spread(problem, spreaders, plain_spreaders<kLevel>());
}

template <SimdLevel kLevel>
Prepared lp_gradient(const PoolProblem& problem) {
  return prepare_lp_gradient(
      problem, {lp_reducers<kLevel>(problem, LpResult::kSlope), gradient_spreaders<kLevel>(problem),
                plain_spreaders<kLevel>()});
}

template <SimdLevel kLevel, WovenJob kJob, PrepareTraversal kTraversal>
Prepared woven_if_small(const PoolProblem& problem) {
  if (auto woven = prepare_woven(problem, kJob, kTraversal, find_panel_kernel<kLevel>))
    return *std::move(woven);
  return kTraversal(problem);
}

template <SimdLevel kLevel, IndexOrder kNumbering>
Prepared forward_by_columns(const PoolProblem& problem) {
  Reducer reducer = extreme_reducer<kLevel>(problem);
  reducer.ties = IndexOrder::kColumnMajor;
  reducer.numbering = kNumbering;
  return prepare_forward(problem, {reducer});
}

template <SimdLevel kLevel, Overlap kOverlap>
Prepared scatter_by_columns(const PoolProblem& problem) {
  return prepare_column_major_scatter(problem, adder_for<kLevel>(problem, kOverlap));
}

template <SimdLevel kLevel, Reading kReading>
Prepared collect_by_columns(const PoolProblem& problem) {
  return prepare_column_major_collect(problem, collector_for<kLevel>(problem, kReading));
}

template <SimdLevel kLevel>
void add_fortran_kernels(KernelList& list) {
  const auto add = [&](const PreparePool& prepare, std::initializer_list<const char*> names) {
    for (const char* name : names) list.add<PoolProblem>(name, kFortranVariant, prepare);
  };
  add(if_supported(kLevel, forward_by_columns<kLevel, IndexOrder::kColumnMajor>),
      {"max_pool_with_argmax", "min_pool_with_argmin", "adaptive_max_pool_with_argmax"});
  add(if_supported(kLevel, scatter_by_columns<kLevel, Overlap::kAdds>),
      {"max_pool_grad_with_argmax", "adaptive_max_pool_grad_with_argmax"});
  add(if_supported(kLevel, scatter_by_columns<kLevel, Overlap::kOverwrites>), {"max_unpool"});
  add(if_supported(kLevel, collect_by_columns<kLevel, Reading::kClears>), {"max_unpool_grad"});
  add(if_supported(kLevel, collect_by_columns<kLevel, Reading::kKeeps>), {"take_at_index"});
  // An index that only the next launch sees is numbered as that one expects.
  const PoolTraversals halves{
      .forward = if_supported(kLevel, forward_by_columns<kLevel, IndexOrder::kRowMajor>),
      .scatter = if_supported(kLevel, scatter<kLevel, Overlap::kAdds>)};
  add(std::bind_front(find_maxima_then_scatter, halves), {"max_pool_grad"});
}

}  // namespace

void add_tiled_pool_kernels(KernelList& list) {
  using enum WovenJob;
  for_each_simd_level([&]<SimdLevel kLevel>() {
    if (kLevel == best_simd_level()) add_fortran_kernels<kLevel>(list);
  });
  for_each_simd_level([&]<SimdLevel kLevel>() {
    add_pool_kernels(
        list, name_of(kLevel),
        {.forward = if_supported(kLevel, woven_if_small<kLevel, kForward, forward<kLevel>>),
         .scatter = if_supported(kLevel, scatter<kLevel, Overlap::kAdds>),
         .gradient_from_input = if_supported(kLevel, retrace<kLevel>),
         .average_gradient = if_supported(
             kLevel, woven_if_small<kLevel, kAverageGradient, average_gradient<kLevel>>),
         .lp_gradient =
             if_supported(kLevel, woven_if_small<kLevel, kLpGradient, lp_gradient<kLevel>>),
         .unpool = if_supported(kLevel, scatter<kLevel, Overlap::kOverwrites>),
         .unpool_gradient = if_supported(kLevel, collect<kLevel, Reading::kClears>),
         .take = if_supported(kLevel, collect<kLevel, Reading::kKeeps>),
         .abilities = kAllAbilities});
  });
  add_pool_kernels(list, "scalar",
                   {.unpool_gradient = prepare_unpool_gradient, .take = prepare_take});
}

}  // namespace pyops::cpu
