// The max gradient from x in one launch, for any fixed window.
#include "cuda/pool/place/fill.cuh"
#include "cuda/pool/place/maximum_finder.cuh"
#include "cuda/pool/place/place.h"

namespace pyops::cuda {
namespace {

PlaceKernel kernel_of(pyops_dtype dtype, Clash clash) {
  return visit_summable(dtype, [&]<class Stored>(Stored) -> PlaceKernel {
    using T = Native<Stored>;
    if (clash == Clash::kImpossible) return fill_cells<MaximumFinder<T>, DisjointBox<BitsOf<T>>>;
    return fill_cells<MaximumFinder<T>,
                      std::conditional_t<std::is_integral_v<T>, IntegerSumBox<T>, FloatSumBox<T>>>;
  });
}

}  // namespace

Prepared prepare_searched_gradient(const PoolProblem& whole, pyops_device device) {
  const DeviceLimits& limits = limits_of(device);
  const std::variant<PlacePlan, Refusal> planned =
      plan_place(whole, PlaceJob::kAddFromInput, IndexOrder::kRowMajor, limits);
  if (const auto* refusal = std::get_if<Refusal>(&planned)) return *refusal;
  const PlacePlan& plan = std::get<PlacePlan>(planned);
  const PlaceKernel kernel = kernel_of(whole.dtype, plan.clash);
  allow_shared_bytes(kernel, plan.shared_bytes, device);
  const Grid grid{plan.grid.count(), plan.threads, plan.shared_bytes, limits.can_start_early};
  return Launch{[=](const Call& call) {
    launch(kernel, grid, call.stream, plan,
           PlaceOperands{call.data[0], call.data[1], nullptr, call.data[2], nullptr, call.fault});
  }};
}

}  // namespace pyops::cuda
