// Maxima and minima, and their positions, in lanes.
#include "cuda/pool/lanes/maxima.cuh"
#include "cuda/pool/lanes/walks.cuh"

namespace pyops::cuda {
namespace {

template <class Reducer, class Walk>
__device__ __forceinline__ void find_values_and_indices(const LanePlan& plan, Walk& walk,
                                                        const Reducer& reducer,
                                                        const ForwardOperands& data) {
  using States = LaneStates<Reducer>;
  constexpr int kLanes = States::kForm.lanes;
  const IndexForm& form = plan.index;
  const Targets targets = walk.targets();
  const Results<Reducer> values(targets, data.y);
  char* indices = settled_global(static_cast<char*>(data.index) + targets.first * form.bytes);
  const uint32_t pitch = targets.pitch * form.bytes;
  walk.reduce(reducer, [&](int number, uint32_t offset, const States& states) {
    if (data.y != nullptr) values.store(offset, [&](int w) { return reducer.value(states.at[w]); });
    char* first = settled_global(indices + uint64_t{offset} * static_cast<uint32_t>(form.bytes));
    uint32_t found[kLanes];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      found[lane] = Reducer::code(states.at[lane / Reducer::kPerWord], lane % Reducer::kPerWord);
    const auto store = [&]<class Index>(Index) {
      store_lanes<Index>(first, pitch, targets.adjoin, found);
    };
    if (form.bytes == 1) return store(uint8_t{});
    if (form.bytes == 2) return store(uint16_t{});
    uint32_t start = walk.start_of(number);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane, start += targets.index_pitch) {
      const uint32_t code = found[lane];
      found[lane] = start + code * form.step[2] + code / form.codes_after[1] * form.step[1] +
                    code / form.codes_after[0] * form.step[0];
    }
    form.bytes == 4 ? store(uint32_t{}) : store(uint64_t{});
  });
}

template <class Reducer, class Walk>
__global__ void __launch_bounds__(Walk::kResidentThreads)
    select_in_lanes(const __grid_constant__ typename Walk::Plan plan, const IntegerOrder order,
                    const ForwardOperands data) {
  if (Walk::is_idle(plan)) return;
  Reducer reducer{};
  reducer.arguments.order = order;
  Walk walk(plan, static_cast<const typename Reducer::Element*>(data.x));
  if constexpr (Reducer::kHasCodes) {
    find_values_and_indices(plan, walk, reducer, data);
  } else {
    const Results<Reducer> values(walk.targets(), data.y);
    walk.reduce(reducer, [&](int /*number*/, uint32_t offset, const LaneStates<Reducer>& states) {
      values.store(offset, [&](int w) { return reducer.value(states.at[w]); });
    });
  }
}

template <class T, bool kLeast>
std::optional<Launch> prepare_extremes(const PoolProblem& problem, pyops_device device,
                                       IndexOrder order) {
  const auto with = [&]<class Reducer>(Reducer) {
    return prepare_walk<Reducer>(select_in_lanes<Reducer, DirectWalk<Reducer>>,
                                 select_in_lanes<Reducer, SlideWalk<Reducer>>, order_of(problem),
                                 problem, device, {.order = order});
  };
  const bool has_index = problem.index_bytes > 0;
  if constexpr (kIsHalf<T>) {
    return has_index ? with(AnyOrderHalfArgMax<T, kLeast>{})
                     : with(HalfMax<T, typename HalfPairs<T>::Pair, kLeast>{});
  } else if constexpr (sizeof(T) <= 2) {
    if constexpr (sizeof(T) == 1) {
      if (has_index && problem.tap_count() <= BytePairArgMax::kMostTaps)
        return with(BytePairArgMax{});
    }
    return has_index ? with(KeyArgMax<T>{}) : with(PairMax<T>{});
  } else {
    return has_index ? with(AnyOrderArgMax<T, kLeast>{}) : with(Max<T, kLeast>{});
  }
}

}  // namespace

std::optional<Launch> prepare_lane_extremes(const PoolProblem& problem, pyops_device device,
                                            IndexOrder order) {
  return visit_summable(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    if constexpr (!std::is_integral_v<T>) {
      if (problem.reduction == Reduction::kMin)
        return prepare_extremes<T, true>(problem, device, order);
    }
    return prepare_extremes<T, false>(problem, device, order);
  });
}

}  // namespace pyops::cuda
