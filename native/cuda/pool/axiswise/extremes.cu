// Maxima and minima, and their positions, one axis at a time.
#include "cuda/pool/axiswise/forward.cuh"
#include "cuda/pool/axiswise/maxima.cuh"

namespace pyops::cuda {
namespace {

template <class Reducer>
__device__ __forceinline__ void find_values_and_indices(const AxiswiseTiling& tiling,
                                                        const LaneTile& tile,
                                                        const Reducer& reducer, const char* box,
                                                        const ForwardOperands& data) {
  constexpr int kLanes = LaneStates<Reducer>::kForm.lanes;
  const Results<Reducer> values(tiling, tile, data.y);
  char* indices = settled_global(static_cast<char*>(data.index) + tile.target * tiling.index.bytes);
  const uint32_t pitch = (tile.spacing * tiling.groups.target_pitch * tiling.index.bytes);
  const uint32_t cells_per_lane = (tile.spacing * tiling.groups.index_pitch);
  reduce_tiles(tiling, tile, reducer, box,
               [&](int number, uint32_t offset, const LaneStates<Reducer>& states) {
                 if (data.y != nullptr)
                   values.store(offset, [&](int w) { return reducer.value(states.at[w]); });
                 char* first = settled_global(
                     indices + uint64_t{offset} * static_cast<uint32_t>(tiling.index.bytes));
                 uint32_t found[kLanes];
#pragma unroll
                 for (int lane = 0; lane < kLanes; ++lane)
                   found[lane] =
                       Reducer::code(states.at[lane / Reducer::kPerWord], lane % Reducer::kPerWord);
                 const auto store = [&]<class Index>(Index) {
#pragma unroll
                   for (int lane = 0; lane < kLanes; ++lane)
                     *in_lane(reinterpret_cast<Index*>(first), pitch, lane) =
                         static_cast<Index>(found[lane]);
                 };
                 if (tiling.index.bytes == 1) return store(uint8_t{});
                 if (tiling.index.bytes == 2) return store(uint16_t{});
                 const Extent place = place_at(tiling.passes[2].places, number);
                 uint32_t start = 0;
#pragma unroll
                 for (int a = 0; a < kSpatialAxes; ++a)
                   start += tiling.rules[a].start_of(tile.origin[a + 1] + place[a + 1]) *
                            tiling.index.per_cell[a];
#pragma unroll
                 for (int lane = 0; lane < kLanes; ++lane, start += cells_per_lane) {
                   const uint32_t code = found[lane];
                   found[lane] = start + code * tiling.index.step[2] +
                                 code / tiling.index.codes_after[1] * tiling.index.step[1] +
                                 code / tiling.index.codes_after[0] * tiling.index.step[0];
                 }
                 tiling.index.bytes == 4 ? store(uint32_t{}) : store(uint64_t{});
               });
}

template <class Reducer>
__global__ void __launch_bounds__(kMostAxiswiseThreads)
    select_axiswise(const __grid_constant__ AxiswiseTiling tiling, const IntegerOrder order,
                    const ForwardOperands data) {
  Reducer reducer{};
  reducer.arguments.order = order;
  in_tile<Reducer>(tiling, data.x, [&](const LaneTile& tile, const char* box) {
    if constexpr (Reducer::kHasCodes) {
      find_values_and_indices(tiling, tile, reducer, box, data);
    } else {
      const Results<Reducer> values(tiling, tile, data.y);
      reduce_tiles(tiling, tile, reducer, box,
                   [&](int /*number*/, uint32_t offset, const LaneStates<Reducer>& states) {
                     values.store(offset, [&](int w) { return reducer.value(states.at[w]); });
                   });
    }
  });
}

template <class T, bool kLeast>
std::optional<Launch> prepare_extremes(const PoolProblem& problem, pyops_device device) {
  const auto with = [&]<class Reducer>(Reducer) {
    return prepare_passes<Reducer>(select_axiswise<Reducer>, order_of(problem), problem, device);
  };
  const bool has_index = problem.index_bytes > 0;
  if constexpr (kIsHalf<T>) {
    return has_index ? with(AnyOrderHalfArgMax<T, kLeast>{})
                     : with(HalfMax<T, typename HalfPairs<T>::Pair, kLeast>{});
  } else if constexpr (sizeof(T) <= 2) {
    return has_index ? with(KeyArgMax<T>{}) : with(PairMax<T>{});
  } else {
    return has_index ? with(AnyOrderArgMax<T, kLeast>{}) : with(Max<T, kLeast>{});
  }
}

}  // namespace

std::optional<Launch> prepare_axiswise_extremes(const PoolProblem& problem, pyops_device device) {
  return visit_summable(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    if constexpr (!std::is_integral_v<T>) {
      if (problem.reduction == Reduction::kMin) return prepare_extremes<T, true>(problem, device);
    }
    return prepare_extremes<T, false>(problem, device);
  });
}

}  // namespace pyops::cuda
