// Maxima, minima and averages, one axis at a time.
#include "cuda/pool/axiswise/passes.cuh"
#include "cuda/pool/columns/writers.cuh"
#include "cuda/pool/sum_reducers.cuh"

namespace pyops::cuda {
namespace {

using Loaded = LoadedTile</*kSpreads=*/false>;

template <class Reducer, class Open>
__device__ __forceinline__ void reduce_tile(const AxiswiseTiling& tiling, const Loaded& tile,
                                            const Reducer& reducer, const Open& open_results) {
  const auto read = [&](int offset, int code) {
    return reducer.lift(*shared_at<typename Reducer::Word>(offset), code);
  };
  if (tiling.pass_count == 1)
    return run_pass<Reducer>(tiling.passes[0], tile, tile.skew, read, open_results);
  run_pass<Reducer>(tiling.passes[0], tile, tile.skew, read,
                    open_buffer<typename Reducer::State>());
  run_later_passes<Reducer>(tiling, tile, open_results);
}

template <class Reducer>
__device__ __forceinline__ void find_values_and_indices(const AxiswiseTiling& tiling,
                                                        const Loaded& tile, const Reducer& reducer,
                                                        const ForwardOperands& data) {
  const int walked = tiling.passes[tiling.pass_count - 1].walked;
  const uint32_t per_step = settled(tiling.index_per_window[walked]);
  auto* y = static_cast<typename Reducer::Word*>(data.y);
  if (y != nullptr) y = settled_global(y + tile.position);
  char* index = settled_global(static_cast<char*>(data.index) + tile.position * tiling.index_bytes);
  reduce_tile(tiling, tile, reducer, [&](const Extent& place) {
    // The plane index of code 0, at the start of the walked axis.
    uint32_t first = tiling.first_index;
#pragma unroll
    for (int b = 1; b <= kSpatialAxes; ++b) {
      first += (tile.origin[b] + (b == walked ? 0 : place[b])) * tiling.index_per_window[b];
      if (tiling.rules[b - 1].axis.adaptive) first += tile.box[b] * tiling.index_per_code[b - 1];
    }
    return [&, first](int at, int target, typename Reducer::State state) {
      if (y != nullptr) y[target] = reducer.value(state);
      uint32_t code = Reducer::code(state, 0);
      const auto store = [&]<class Index>(Index value) {
        reinterpret_cast<Index*>(index)[target] = value;
      };
      if (tiling.index_bytes == 1) return store(static_cast<uint8_t>(code));
      if (tiling.index_bytes == 2) return store(static_cast<uint16_t>(code));
      uint32_t cell = first + at * per_step;
      cell += tiling.code_sizes[1].take_digit(code) * tiling.index_per_code[2];
      cell += tiling.code_sizes[0].take_digit(code) * tiling.index_per_code[1];
      cell += code * tiling.index_per_code[0];
      tiling.index_bytes == 4 ? store(cell) : store(uint64_t{cell});
    };
  });
}

// If a sum isn't finite, the block goes again with smaller terms and replaces just those results.
template <class Reducer>
__device__ __forceinline__ void find_averages(const AxiswiseTiling& tiling, const Loaded& tile,
                                              Reducer reducer, typename Reducer::Word* y) {
#pragma unroll 1
  for (bool rescuing = false;; rescuing = true) {
    typename Reducer::State spoiled = 0;  // NaN once a sum isn't finite
    reduce_tile(tiling, tile, reducer, [&](const Extent& place) {
      const ColumnDivisors divisors(tiling, tiling.passes[tiling.pass_count - 1].walked,
                                    tile.origin, place,
                                    [](int terms) { return Reducer::divisor(terms); });
      return [&, divisors](int at, int target, typename Reducer::State sum) {
        const auto divisor = divisors.at(at);
        auto average = Reducer::value(sum, divisor);
        if constexpr (Reducer::kCanOverflow) {
          spoiled += sum * 0;
          if (rescuing) average = reducer.rescued(y[target], sum, divisor);
        }
        y[target] = average;
      };
    });
    if (!Reducer::kCanOverflow || rescuing || __syncthreads_or(spoiled != 0) == 0) return;
    reducer.arguments.scale = kSafeScale;
  }
}

template <class Reducer>
__global__ void __launch_bounds__(kMostAxiswiseThreads, 4)
    pool_axiswise(const __grid_constant__ AxiswiseTiling tiling, const ReducerArguments arguments,
                  const ForwardOperands data) {
  using Word = typename Reducer::Word;
  const Loaded tile(tiling, static_cast<const Word*>(data.x));
  Reducer reducer{};
  reducer.arguments = arguments;
  if constexpr (Reducer::kHasCodes) {
    find_values_and_indices(tiling, tile, reducer, data);
  } else {
    Word* y = settled_global(static_cast<Word*>(data.y) + tile.position);
    if constexpr (Reducer::kDivides) {
      find_averages(tiling, tile, reducer, y);
    } else {
      reduce_tile(tiling, tile, reducer, [&](const Extent& /*place*/) {
        return [&](int /*at*/, int target, typename Reducer::State state) {
          y[target] = reducer.value(state);
        };
      });
    }
  }
}

struct Choice {
  void (*kernel)(AxiswiseTiling, ReducerArguments, ForwardOperands);
  int state_bytes;
};

template <class Reducer>
Choice choice_with() {
  return {pool_axiswise<Reducer>, sizeof(typename Reducer::State)};
}

template <class T, bool kLeast>
Choice choose_extreme(bool has_index) {
  if constexpr (kIsHalf<T>) {
    return has_index ? choice_with<HalfArgMax<T, kLeast>>() : choice_with<HalfMax<T, T, kLeast>>();
  } else {
    return has_index ? choice_with<ArgMax<T, kLeast>>() : choice_with<Max<T, kLeast>>();
  }
}

Choice choose(const PoolProblem& problem) {
  return visit_summable(problem.dtype, [&]<class Stored>(Stored) {
    using T = Native<Stored>;
    const bool has_index = problem.index_bytes > 0;
    if constexpr (std::is_integral_v<T>) {
      if (problem.selects()) return choose_extreme<T, false>(has_index);
      if constexpr (sizeof(T) <= 2) {
        if (problem.tap_count() <= most_terms_of_short_average(sizeof(T)))
          return choice_with<ShortIntegerAverage<T>>();
      }
      return choice_with<IntegerAverage<T>>();
    } else {
      if (!problem.selects()) return choice_with<Average<T>>();
      return problem.reduction == Reduction::kMin ? choose_extreme<T, true>(has_index)
                                                  : choose_extreme<T, false>(has_index);
    }
  });
}

}  // namespace

std::optional<Launch> prepare_axiswise_forward(const PoolProblem& problem, pyops_device device) {
  const auto [kernel, state_bytes] = choose(problem);
  const std::optional<AxiswiseTiling> planned =
      tile_axiswise(problem, /*spreads=*/false, state_bytes, limits_of(device));
  if (!planned) return std::nullopt;
  const AxiswiseTiling& tiling = *planned;
  allow_shared_bytes(kernel, tiling.shared_bytes, device);
  return Launch{[tiling, kernel = kernel, order = order_of(problem)](const Call& call) {
    launch(kernel, {tiling.blocks, tiling.threads, tiling.shared_bytes}, call.stream, tiling,
           ReducerArguments{.order = order},
           ForwardOperands{call.data[0], call.data[1],
                           tiling.index_bytes > 0 ? call.data[2] : nullptr});
  }};
}

}  // namespace pyops::cuda
