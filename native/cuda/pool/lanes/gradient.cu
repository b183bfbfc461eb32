// The average's gradient, one axis at a time.
#include "cuda/pool/lanes/lanes.h"
#include "cuda/pool/lanes/slide_walk.cuh"

namespace pyops::cuda {
namespace {

template <class T>
struct Shares : Average<T> {
  static __device__ Sum<T> share_of(int terms) {
    if constexpr (std::is_same_v<T, double>) return 1.0 / terms;
    return __fdividef(1.0F, static_cast<float>(terms));
  }

  // Added to zero, as in every sum of shares.
  static __device__ Sum<T> shared(T dy, Sum<T> share) {
    return fma(static_cast<Sum<T>>(dy), share, Sum<T>{});
  }
};

template <class T>
__global__ void __launch_bounds__(LaneStates<Shares<T>>::kThreads)
    spread_axiswise(const __grid_constant__ SlidePlan plan, const void* dy, void* dx) {
  SlideWalk<Shares<T>, /*kSpreads=*/true> walk(plan, static_cast<const T*>(dy));
  const Results<Shares<T>> cells(walk.targets(), dx);
  walk.reduce(Shares<T>{}, [&](int /*number*/, uint32_t offset, const auto& sums) {
    cells.store(offset, [&](int w) { return static_cast<T>(sums.at[w]); });
  });
}

}  // namespace

std::optional<Launch> prepare_axiswise_gradient(const PoolProblem& problem, pyops_device device) {
  const auto [kernel, form] = visit_float(problem.dtype, []<class T>(T) {
    return std::pair{&spread_axiswise<Native<T>>, LaneStates<Shares<Native<T>>>::kForm};
  });
  const std::optional<SlidePlan> plan =
      plan_slide(problem, {.form = form, .spreads = true}, limits_of(device));
  if (!plan) return std::nullopt;
  allow_shared_bytes(kernel, plan->shared_bytes, device);
  return Launch{[plan = *plan, kernel = kernel](const Call& call) {
    launch(kernel, {plan.blocks, plan.threads, plan.shared_bytes}, call.stream,
           for_addresses(plan, call.data[0], call.data[1], nullptr), call.data[0], call.data[1]);
  }};
}

}  // namespace pyops::cuda
